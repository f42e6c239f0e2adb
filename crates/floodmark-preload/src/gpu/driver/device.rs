//! Each device's running figures: the program's blocks, the driver's overhead, and any limit.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use floodmark_format::{Coverage, Gauge, MemoryKind, Pool, PoolId};

use super::Driver;
use crate::gpu::call::Call;
use crate::gpu::{events, limit};

/// A steady program is sampled this often, or less if that would take over 1/200 of its time.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const BACKOFF_FACTOR: u32 = 200;

pub(super) struct Device {
    driver: &'static Driver,
    ordinal: i32,
    pub(super) name: String,
    pub(super) pool: PoolId,
    limit: Option<u64>,
    /// The bytes of `pool`'s blocks.
    pub(super) held_bytes: u64,
    /// The bytes of requests that the driver has yet to answer.
    pub(super) requested_bytes: u128,
    /// The part of `held_bytes` that comes from `memory_pools`.
    pub(super) pooled_bytes: u64,
    /// The driver's stream-ordered pools, which keep memory that has been freed.
    pub(super) memory_pools: BTreeSet<u64>,
    /// What the last sample counted beyond the allocations: the context, code and stacks.
    overhead_bytes: u64,
    max_sampled_bytes: u64,
    /// `None` before the first.
    next_sample: Option<Instant>,
}

impl Device {
    pub(super) fn new(driver: &'static Driver, ordinal: i32) -> Self {
        let name = driver.device_name(ordinal);
        let pool = events::pool(driver.api.name, &name, MemoryKind::Device, Coverage::BLOCKS, None);
        let limit = limit::of(&name);
        if let Some(capacity) = driver.total_bytes(ordinal).into_iter().chain(limit).min() {
            events::gauge(Gauge::Capacity, pool, capacity);
        }
        if let Some(model) = driver.model(ordinal) {
            events::property(pool, Pool::MODEL, &model);
        }
        Self {
            driver,
            ordinal,
            name,
            pool,
            limit,
            held_bytes: 0,
            requested_bytes: 0,
            pooled_bytes: 0,
            memory_pools: BTreeSet::new(),
            overhead_bytes: 0,
            max_sampled_bytes: 0,
            next_sample: None,
        }
    }

    /// What the limit leaves, if there is one.
    fn room(&mut self) -> Option<u64> {
        let limit = self.limit?;
        self.sample_if_due();
        Some(limit.saturating_sub(self.held_bytes.saturating_add(self.overhead_bytes)))
    }

    /// Counts a request as under way, unless the limit leaves no room for it.
    pub(super) fn admit(&mut self, size: u64) -> bool {
        let wanted = self.requested_bytes + u128::from(size);
        let fits = self.room().is_none_or(|room| wanted <= room.into());
        if fits {
            self.requested_bytes = wanted;
        }
        fits
    }

    pub(super) fn free_bytes(&mut self) -> Option<u64> {
        self.driver.free_bytes(self.ordinal).into_iter().chain(self.room()).min()
    }

    /// Samples periodically, and whenever the peak has risen by a sixteenth.
    pub(super) fn sample_if_due(&mut self) {
        let has_risen =
            self.held_bytes.saturating_sub(self.max_sampled_bytes) > self.held_bytes / 16;
        if has_risen || Some(Instant::now()) >= self.next_sample {
            self.sample();
        }
    }

    /// Call before a free: samples if the current bytes are a peak that no sample has seen.
    pub(super) fn sample_at_peak(&mut self) {
        if self.held_bytes.saturating_sub(self.max_sampled_bytes) > self.held_bytes / 256 {
            self.sample();
        }
    }

    pub(super) fn mark_peak_sampled(&mut self) {
        self.max_sampled_bytes = self.max_sampled_bytes.max(self.held_bytes);
    }

    pub(super) fn sample(&mut self) {
        // The driver may already have made a block that we have yet to record.
        if self.requested_bytes > 0 {
            return;
        }
        let (driver, start) = (self.driver, Instant::now());
        let pooled: u64 = self.memory_pools.iter().filter_map(|&p| driver.reserved_by(p)).sum();
        let reserved = self.held_bytes.saturating_add(pooled.saturating_sub(self.pooled_bytes));
        let used = driver.bus_id(self.ordinal).and_then(|id| (driver.api.own_use)(&id));
        // A figure below what we hold is another process's, or leaves out this kind of memory.
        if let Some(used) = used.filter(|&used| used >= reserved) {
            self.overhead_bytes = used - reserved;
            events::gauge(Gauge::PoolCache, self.pool, reserved - self.held_bytes);
            events::gauge(Gauge::DeviceUse, self.pool, used);
        }
        self.mark_peak_sampled();
        let pause = SAMPLE_INTERVAL.max(start.elapsed() * BACKOFF_FACTOR);
        self.next_sample = Some(Instant::now() + pause);
    }
}

pub(super) unsafe fn free_and_total(driver: &'static Driver, call: &Call) -> i32 {
    call.after(|| {
        let Some(ordinal) = driver.current_device() else { return };
        let Some(limit) = limit::of(&driver.device_name(ordinal)) else { return };
        (driver.api.prepare)();
        let room = driver.state().device(driver, ordinal).room().unwrap_or(limit);
        // SAFETY: both arguments point to sizes.
        unsafe {
            call.update(0, |free: &mut u64| *free = room.min(*free));
            call.update(1, |total: &mut u64| *total = limit.min(*total));
        }
    })
}

/// For calls that take a place for an answer and then a device. The device's size lies `OFFSET`
/// bytes into the answer.
pub(super) unsafe fn total<const OFFSET: usize>(driver: &Driver, call: &Call) -> i32 {
    let [answer, ordinal, ..] = call.arguments;
    call.after(|| {
        if let Some(limit) = limit::of(&driver.device_name(ordinal as i32)).filter(|_| answer != 0)
        {
            let total = (answer as usize + OFFSET) as *mut u64;
            // SAFETY: the driver has just stored a size there.
            unsafe { total.write(limit.min(total.read())) };
        }
    })
}

pub(super) unsafe fn destroy_pool(driver: &'static Driver, call: &Call) -> i32 {
    for device in driver.state().devices.values_mut() {
        device.memory_pools.remove(&call.arguments[0]);
    }
    call.forward()
}
