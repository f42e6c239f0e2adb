//! How long a thread waits for an empty slot. It sleeps until it is woken, and never for ever.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use floodmark_format::wire::TickRate;

use super::Slot;
use crate::process::PROCESS;
use crate::recording::JoinedRecording;
use crate::sys;

/// How long to wait without a heartbeat, and so the longest sleep.
const TIMEOUT: Duration = Duration::from_millis(100);
/// The same in a bounded spool, which has little room for slots that threads add themselves.
const BOUNDED_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a first slot when a bounded spool has none left.
const MAX_SHORTAGE: Duration = Duration::from_secs(5);
/// The longest wait of any kind in a bounded spool.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// A sleep counts for no more than this, since the whole job may have been stopped in it.
const MAX_SLEEP: Duration = Duration::from_secs(2);

pub(super) enum WaitOutcome {
    TryAgain,
    CollectorIsGone,
    GiveUp,
}

pub(super) struct SlotWait {
    recording: &'static JoinedRecording,
    beat: u32,
    /// The collector's count of offers, from before the thread last looked for one.
    offers_made: u32,
    waited: Duration,
    silent: Duration,
    slotless: Duration,
}

impl SlotWait {
    pub(super) fn new(recording: &'static JoinedRecording) -> Self {
        let beat = recording.control.heartbeat.load(Relaxed);
        let offers_made = recording.control.offers_made.load(Acquire);
        let [waited, silent, slotless] = [Duration::ZERO; 3];
        Self { recording, beat, offers_made, waited, silent, slotless }
    }

    /// Sleeps until the lane's oldest full slot is drained or, without one, until there is an offer.
    #[inline(never)]
    pub(super) fn sleep(&mut self, full_slot: Option<&Slot>) -> WaitOutcome {
        let control = self.recording.control;
        if self.is_abandoned() {
            control.close();
            return WaitOutcome::TryAgain;
        }
        let stalled_beat = u64::from(self.beat) + 1;
        if PROCESS.stalled_beat.load(Relaxed) == stalled_beat || self.has_timed_out() {
            PROCESS.stalled_beat.store(stalled_beat, Relaxed);
            return WaitOutcome::CollectorIsGone;
        }
        if control.is_bounded() && (self.waited >= MAX_WAIT || self.slotless >= MAX_SHORTAGE) {
            return WaitOutcome::GiveUp;
        }
        let (since, was_compacting) =
            (control.clock.now(), control.awaits_compaction.load(Relaxed));
        control.wake_collector();
        match full_slot {
            Some(slot) => slot.await_draining(TIMEOUT),
            None => sys::wait(&control.offers_made, self.offers_made, TIMEOUT),
        }
        self.offers_made = control.offers_made.load(Acquire);
        let ticks = control.clock.now().saturating_sub(since);
        let nanos = TickRate(control.tick_rate.load(Relaxed)).nanos(ticks);
        let slept = Duration::from_nanos(nanos.max(1)).min(MAX_SLEEP);
        if was_compacting || control.awaits_compaction.load(Relaxed) {
            control.stall_ticks.fetch_add(ticks, Relaxed);
        } else if full_slot.is_none() && control.is_short_of_slots.load(Relaxed) {
            self.slotless = self.slotless.saturating_add(slept);
        }
        let latest = control.heartbeat.load(Relaxed);
        self.silent =
            if latest == self.beat { self.silent.saturating_add(slept) } else { Duration::ZERO };
        (self.beat, self.waited) = (latest, self.waited.saturating_add(slept));
        WaitOutcome::TryAgain
    }

    fn has_timed_out(&self) -> bool {
        self.silent >= TIMEOUT
            && (!self.recording.control.is_bounded()
                || self.silent >= BOUNDED_TIMEOUT
                || self.recording.collector_lives() == Some(false))
    }

    /// A recording that was attached to a running program must not go on for as long as that does.
    fn is_abandoned(&self) -> bool {
        self.recording.control.ends_with_collector.load(Relaxed)
            && !self.recording.collector_lives().unwrap_or(self.silent < TIMEOUT)
    }
}
