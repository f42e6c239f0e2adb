//! The memory of one run of a model: its atomics, its mappings, and the records in its slots.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::wire::spool::{MIN_PAGE_BYTES, slot};
use loom::sync::atomic::AtomicU64;

pub const SLOTS: usize = 2;
pub const FILE_BYTES: usize = MIN_PAGE_BYTES + SLOTS * slot::BYTES;
/// Loom's atomics must exist before the threads that share them.
const WORDS: usize = 90;

/// The start of a slot's section, which a lane writes with plain stores.
pub struct Record {
    address: usize,
    written: Cell<u32>,
    /// For the collector, which must never race with those stores.
    cell: loom::cell::UnsafeCell<()>,
    /// For a follower, which may.
    copy: AtomicU64,
}

#[derive(Default)]
struct Memory {
    words: Vec<Rc<AtomicU64>>,
    addresses: Vec<usize>,
    records: Vec<Rc<Record>>,
    file: usize,
    allocations: Vec<(*mut u8, Layout)>,
    /// What the program has given back. The collector has mappings of its own.
    unmapped: Vec<Range<usize>>,
}

// Loom runs all of a model's threads on one of ours.
thread_local!(static MEMORY: RefCell<Memory> = RefCell::default());
loom::thread_local!(static IS_PROGRAM: Cell<bool> = Cell::new(false));

/// Begins a run, and frees the last one's memory.
pub fn reset() {
    for (start, layout) in MEMORY.take().allocations {
        // SAFETY: it came from `allocate`, and its run is over.
        unsafe { dealloc(start, layout) };
    }
    let file = allocate(FILE_BYTES);
    let record = |address| {
        let (cell, copy) = (loom::cell::UnsafeCell::new(()), AtomicU64::new(0));
        Rc::new(Record { address, written: Cell::new(0), cell, copy })
    };
    let starts = (0..SLOTS).map(|index| file + offset_of(index) as usize);
    let records =
        starts.flat_map(|it| [it + slot::DEFINITIONS, it + slot::EVENTS]).map(record).collect();
    let words = (0..WORDS).map(|_| Rc::new(AtomicU64::new(0))).collect();
    MEMORY.with_borrow_mut(|it| (it.file, it.records, it.words) = (file, records, words));
}

pub fn offset_of(slot: usize) -> u64 {
    (MIN_PAGE_BYTES + slot * slot::BYTES) as u64
}

pub fn allocate(bytes: usize) -> usize {
    let layout = Layout::from_size_align(bytes.max(1), 64).unwrap();
    // SAFETY: the size is not 0.
    let start = unsafe { alloc_zeroed(layout) };
    MEMORY.with_borrow_mut(|it| it.allocations.push((start, layout)));
    start as usize
}

pub fn file() -> usize {
    MEMORY.with_borrow(|it| it.file)
}

pub fn become_program() {
    IS_PROGRAM.with(|it| it.set(true));
}

fn is_program() -> bool {
    file() != 0 && !std::thread::panicking() && IS_PROGRAM.with(Cell::get)
}

pub fn note_mapping(range: Range<usize>, is_mapped: bool) {
    if is_program() {
        MEMORY.with_borrow_mut(|it| match is_mapped {
            true => it.unmapped.retain(|gone| *gone != range),
            false => it.unmapped.push(range),
        });
    }
}

pub fn word(address: usize) -> Rc<AtomicU64> {
    let is_program = is_program();
    MEMORY.with_borrow_mut(|it| {
        let is_unmapped = it.unmapped.iter().any(|range| range.contains(&address));
        assert!(!(is_program && is_unmapped), "the program used memory that it had unmapped");
        let index = it.addresses.iter().position(|&known| known == address).unwrap_or_else(|| {
            it.addresses.push(address);
            it.addresses.len() - 1
        });
        it.words[index].clone()
    })
}

/// Tells loom of the plain stores since the last call. Threads switch only at atomics, and each of
/// those calls this first, so they are the calling thread's.
pub fn note_plain_writes() {
    let is_changed = |record: &&Rc<Record>| record.latest() != record.written.get();
    while let Some(record) = MEMORY.with_borrow(|it| it.records.iter().find(is_changed).cloned()) {
        record.written.set(record.latest());
        record.cell.with_mut(|_| ());
        record.copy.store(record.latest().into(), Relaxed);
    }
}

pub fn record(address: usize) -> Rc<Record> {
    MEMORY.with_borrow(|it| it.records.iter().find(|it| it.address == address).unwrap().clone())
}

impl Record {
    /// Its first four bytes.
    pub fn latest(&self) -> u32 {
        // SAFETY: it lies in the file, and is aligned.
        unsafe { (self.address as *const u32).read_volatile() }
    }

    pub fn read(&self) -> u32 {
        self.cell.with(|_| self.latest())
    }

    pub fn read_racing(&self) -> u32 {
        self.copy.load(Relaxed) as u32
    }
}
