//! In place of `torsh_backend::memory_profiler::allocation`, version 0.2.0.

mod allocation;
mod device;
mod kinds;
mod pattern;
mod tracker;

pub use allocation::{
    AllocationSource, AllocationUsageStats, CacheStats, LifetimeEvent, MemoryAllocation,
    PerformanceHint,
};
pub use device::{
    BackendError, BackendResult, Device, DeviceBuilder, DeviceFeature, DeviceInfo, DeviceType,
};
pub use kinds::{
    AccessType, AllocationContext, HintSeverity, LifetimeEventType, MemoryType,
    PerformanceHintType, PressureLevel,
};
pub use pattern::AccessPattern;
pub use tracker::AllocationTracker;
