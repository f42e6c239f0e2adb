//! The values that facts and findings share with the `floodmark` crate, which exports them.
//!
//! Fields may be added, and none is renamed or removed. Items hidden from the docs are internal.

mod activity;
mod finding;
#[doc(hidden)]
pub mod names;
mod origin;
mod owners;
mod usage;

pub(crate) use activity::CACHE_LINE_BYTES;
pub use activity::{Accesses, Activity, Lifetimes, Transfer, Transfers};
pub use finding::{Evidence, Finding, Holder, Location, Occasion, Severity};
pub use origin::{Frame, Origin};
pub use owners::{Distribution, Outlived, OwnerStats};
pub use usage::{BlockEvent, BlockEventKind, Pattern, Touch, Usage};

pub use crate::facts::Verdict;
pub use crate::layout::Fragmentation;
