//! Lets threads add to the journal without taking its lock.
//!
//! A call takes a numbered place with one atomic, and fills it. Whoever next locks the journal
//! first moves the queue into it, in order, and a recording thread does that when enough is waiting.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::{Call, Journal};
use crate::counters::{Lock, Locked};
use crate::{clock, thread};

const PLACES: u64 = 2048;
/// This many calls make the queue due, which leaves room for others while it is written.
const DUE_CALLS: u64 = PLACES / 4;
/// So does a call this long after it was last written.
const DUE_NS: u64 = 100_000_000;

pub(crate) struct SharedJournal {
    journal: Lock<Journal>,
    queue: OnceLock<Queue>,
}

struct Queue {
    /// A place's lock is taken only by the call that has it, and then by the journal.
    places: Box<[Lock<Option<Queued>>]>,
    taken: OwnLine,
    emptied: AtomicU64,
    due_ns: AtomicU64,
    is_due: AtomicBool,
}

#[repr(align(128))]
struct OwnLine(AtomicU64);

struct Queued {
    time_ns: Option<u64>,
    thread: u32,
    /// `None` if its place was given up.
    call: Option<Call>,
}

/// A place in the order of events. A thread may hold only one, and must not lock the journal.
pub(crate) struct Place<'a> {
    access: Access<'a>,
    call: Option<Call>,
}

enum Access<'a> {
    Locked(Locked<'a, Journal>),
    Queued(&'a Queue, u64),
}

impl SharedJournal {
    pub fn new() -> Self {
        Self { journal: Lock::new(Journal::new()), queue: OnceLock::new() }
    }

    /// The journal, with every call in it that had taken a place.
    pub fn lock(&self) -> Locked<'_, Journal> {
        let mut journal = self.journal.lock();
        self.queue.get().inspect(|queue| queue.empty_into(&mut journal));
        journal
    }

    /// From now on calls are queued, unless `floodmark run` must see each on its own thread.
    pub fn start_queue(&self, journal: &Journal) {
        if journal.recorder.is_none() {
            self.queue.get_or_init(Queue::new);
        }
    }

    /// An allocation takes its place after it changes the counters, and a free before. The replay
    /// is then never above the counters, and it meets them when a peak is committed.
    #[inline(never)]
    pub fn place(&self) -> Place<'_> {
        let access = match self.queue.get() {
            None => Access::Locked(self.lock()),
            Some(queue) => loop {
                match queue.take_place() {
                    Some(number) => break Access::Queued(queue, number),
                    None => drop(self.lock()),
                }
            },
        };
        Place { access, call: None }
    }

    /// Empties the queue if that is due and no other thread is at it. Hold no shard.
    #[inline(never)]
    pub fn write_if_due(&self) {
        if let Some(queue) = self.queue.get()
            && queue.is_due.load(Relaxed)
            && let Some(mut journal) = self.journal.try_lock()
        {
            queue.empty_into(&mut journal);
        }
    }
}

impl Queue {
    fn new() -> Self {
        Self {
            places: (0..PLACES).map(|_| Lock::new(None)).collect(),
            taken: OwnLine(AtomicU64::new(0)),
            emptied: AtomicU64::new(0),
            due_ns: AtomicU64::new(0),
            is_due: AtomicBool::new(false),
        }
    }

    fn at(&self, number: u64) -> Locked<'_, Option<Queued>> {
        self.places[(number % PLACES) as usize].lock()
    }

    /// `None` if it is full.
    fn take_place(&self) -> Option<u64> {
        let next = |taken| (taken < self.emptied.load(Acquire) + PLACES).then_some(taken + 1);
        self.taken.0.fetch_update(AcqRel, Relaxed, next).ok()
    }

    fn fill(&self, number: u64, call: Option<Call>) {
        let time_ns = clock::now_ns();
        *self.at(number) = Some(Queued { time_ns, thread: thread::identity().id, call });
        if number % DUE_CALLS == DUE_CALLS - 1 || time_ns >= Some(self.due_ns.load(Relaxed)) {
            self.is_due.store(true, Relaxed);
        }
    }

    fn empty_into(&self, journal: &mut Journal) {
        self.is_due.store(false, Relaxed);
        self.due_ns.store(journal.latest_ns.unwrap_or(0).saturating_add(DUE_NS), Relaxed);
        let (end, mut tries) = (self.taken.0.load(Relaxed), 0u32);
        while journal.dequeued < end {
            let Some(Queued { time_ns, thread, call }) = self.at(journal.dequeued).take() else {
                thread::back_off(tries);
                tries = tries.saturating_add(1);
                continue;
            };
            (journal.dequeued, tries) = (journal.dequeued + 1, 0);
            call.into_iter().for_each(|call| journal.add(time_ns, thread, call));
        }
        self.emptied.store(end, Release);
    }
}

impl Place<'_> {
    #[inline]
    pub fn fill(mut self, call: Call) {
        self.call = Some(call);
    }
}

impl Drop for Place<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        match (&mut self.access, self.call.take()) {
            (Access::Queued(queue, number), call) => queue.fill(*number, call),
            (Access::Locked(journal), Some(call)) => {
                journal.add(clock::now_ns(), thread::identity().id, call);
            }
            (Access::Locked(_), None) => {}
        }
    }
}
