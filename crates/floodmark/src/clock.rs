//! Nanoseconds since the library's first use.
//!
//! `Instant` serves at first. Where the time-stamp counter can be trusted, the first 10 ms
//! calibrate it, and it takes over at less than half the cost.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

static CLOCK: OnceLock<Clock> = OnceLock::new();

enum Clock {
    System(Instant),
    Custom(fn() -> u64),
    Missing,
}

/// Replaces the clock with a function that returns nanoseconds, and tells whether it did.
/// It must come before anything is recorded, and must not call this library.
///
/// `wasm32-unknown-unknown` has no clock of its own, so without this its times are `None`.
///
/// ```
/// assert!(floodmark::set_clock(|| 42));
/// assert_eq!(floodmark::snapshot().time_ns, Some(42));
/// ```
pub fn set_clock(now_ns: fn() -> u64) -> bool {
    CLOCK.set(Clock::Custom(now_ns)).is_ok()
}

#[inline]
pub(crate) fn now_ns() -> Option<u64> {
    counter::now_ns().or_else(slow_now_ns)
}

#[inline(never)]
fn slow_now_ns() -> Option<u64> {
    let has_clock = !cfg!(all(target_family = "wasm", target_os = "unknown"));
    match CLOCK
        .get_or_init(|| if has_clock { Clock::System(Instant::now()) } else { Clock::Missing })
    {
        Clock::System(start) => Some(counter::calibrate(|| nanos(start.elapsed()))),
        Clock::Custom(now_ns) => Some(now_ns()),
        Clock::Missing => None,
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

#[cfg(all(target_arch = "x86_64", target_os = "linux", not(miri)))]
mod counter {
    use std::sync::OnceLock;

    use floodmark_format::wire::TickRate;

    const CALIBRATION_NS: u64 = 10_000_000;
    /// A reading that took more ticks than this was interrupted.
    const CLEAN_TICKS: u64 = 2000;

    #[derive(Clone, Copy)]
    struct Reading {
        tick: u64,
        ns: u64,
    }

    /// `None` where the kernel does not trust the counter.
    static FIRST: OnceLock<Option<Reading>> = OnceLock::new();
    static CALIBRATED: OnceLock<(Reading, TickRate)> = OnceLock::new();

    #[inline]
    fn tick() -> u64 {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        unsafe { std::arch::x86_64::_rdtsc() }
    }

    #[inline]
    pub fn now_ns() -> Option<u64> {
        let (base, rate) = CALIBRATED.get()?;
        Some(base.ns + rate.nanos(tick().saturating_sub(base.tick)))
    }

    /// Returns the system's time, and learns the counter's rate from it.
    pub fn calibrate(system_ns: impl Fn() -> u64) -> u64 {
        if let Some(None) = FIRST.get() {
            return system_ns();
        }
        let (before, ns, after) = (tick(), system_ns(), tick());
        if after.wrapping_sub(before) > CLEAN_TICKS {
            return ns;
        }
        let now = Reading { tick: before, ns };
        if let Some(first) = FIRST.get_or_init(|| is_trusted().then_some(now))
            && ns >= first.ns + CALIBRATION_NS
        {
            let rate = TickRate::measured(now.tick.saturating_sub(first.tick), ns - first.ns);
            CALIBRATED.get_or_init(|| (now, rate));
        }
        ns
    }

    fn is_trusted() -> bool {
        let path = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
        std::fs::read(path).is_ok_and(|name| name == b"tsc\n")
    }
}

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", not(miri))))]
mod counter {
    #[inline]
    pub fn now_ns() -> Option<u64> {
        None
    }

    pub fn calibrate(system_ns: impl Fn() -> u64) -> u64 {
        system_ns()
    }
}
