//! Follows pointers from each kind of root in turn, the most trustworthy first.

use std::collections::VecDeque;
use std::ops::Range;

use floodmark_record::sys;

use super::leftovers::CHECKED_BYTES;
use super::marks::{Evidence, Marks, Source};
use super::modules::Module;
use super::paths::Root;
use super::reader::Reader;
use super::regions::WritableRegions;
use super::snapshot::BlockId;
use super::threads::{State, Thread};
use crate::real::real;

/// Large blocks take turns, so that a tensor does not use up the time ahead of a vector.
const TURN_BYTES: u64 = 256 << 10;

/// Where the program's pointers begin.
pub(super) struct Roots {
    pub regions: WritableRegions,
    pub modules: Vec<Module>,
    pub threads: Vec<Thread>,
    /// Where the calling thread's own frames begin, above those of the hook. At teardown there is
    /// none: `main` has returned, and what is left of its frame may be partly overwritten.
    pub caller_sp: Option<u64>,
}

pub(super) struct Scan<'a> {
    pub marks: Marks<'a>,
    pub reader: Reader,
    /// Held blocks that are yet to be read from some offset on.
    tails: VecDeque<(BlockId, u64)>,
}

/// Each step returns `None` when time or memory is used up.
impl<'a> Scan<'a> {
    pub fn new(marks: Marks<'a>, reader: Reader) -> Self {
        Self { marks, reader, tails: VecDeque::new() }
    }

    pub fn run(&mut self, roots: &Roots) -> Option<()> {
        // A stack has passing pointers into most containers, so it gets only what statics leave.
        self.statics(roots)?;
        self.follow_variables()?;
        let living = roots.threads.iter().filter(|it| it.state != State::Finished);
        living.clone().try_for_each(|thread| self.storage(thread, roots.modules.first()))?;
        self.follow_variables()?;
        for thread in living {
            let (frames, _) = roots.frames(thread);
            self.stack(thread, frames)?;
        }
        self.follow_all()?;

        // The hook's frames have the program's registers, among scraps of calls that have returned.
        if let Some(caller) = roots.threads.iter().find(|it| it.is_caller())
            && let (State::Paused(sp), Some(caller_sp)) = (caller.state, roots.caller_sp)
        {
            self.stack(caller, sp..caller_sp)?;
            self.follow_all()?;
        }
        self.mappings()?;
        self.follow_doubtful(roots)
    }

    fn statics(&mut self, roots: &Roots) -> Option<()> {
        let path = self.marks.paths.start(Root::Static)?;
        for module in &roots.modules {
            // An allocator points at the headers of free blocks, which overlap the blocks before.
            let is_allocator = module.contains(real()?.malloc as usize as u64);
            let interior = if is_allocator { Evidence::None } else { Evidence::Interior };
            if !module.contains(Self::statics as *const () as u64) {
                for range in module.statics().flat_map(|range| roots.regions.within(range)) {
                    self.root(range, interior, |origin| Source { path, origin })?;
                }
            }
        }
        Some(())
    }

    fn storage(&mut self, thread: &Thread, executable: Option<&Module>) -> Option<()> {
        let own = executable.and_then(|it| it.storage_of(thread.descriptor));
        let own = own.unwrap_or(thread.descriptor..thread.descriptor);
        let path = self.marks.paths.start(Root::ThreadLocal)?;
        self.root(own.clone(), Evidence::Interior, |at| Source { path, origin: at - own.start })?;

        let (path, all) = (self.marks.paths.start(Root::ThreadStorage)?, thread.storage());
        let dynamic = thread.dynamic_storage(&mut self.reader).unwrap_or_default();
        [all.start..own.start, own.end..all.end, dynamic].into_iter().try_for_each(|range| {
            self.root(range, Evidence::Interior, |_| Source { path, origin: thread.id.into() })
        })
    }

    fn stack(&mut self, thread: &Thread, range: Range<u64>) -> Option<()> {
        let root = if thread.id == sys::pid() { Root::MainStack } else { Root::OtherStack };
        let source = Source { path: self.marks.paths.start(root)?, origin: thread.id.into() };
        self.root(range, Evidence::Interior, |_| source)
    }

    /// A program may find its own mappings by arithmetic, so one that nothing points to is a root.
    fn mappings(&mut self) -> Option<()> {
        let (path, snapshot) = (self.marks.paths.start(Root::Mapping)?, self.marks.snapshot);
        for (id, mapping) in snapshot.ids().zip(&snapshot.blocks).filter(|it| it.1.is_mapping) {
            if self.marks.get(id)?.evidence != Evidence::Held {
                let source = Source { path, origin: mapping.site.0.into() };
                self.marks.offer(id, Some(source), Evidence::Held)?;
            }
        }
        self.follow_all()
    }

    /// `interior` is what a pointer into a block counts as.
    fn root(
        &mut self,
        range: Range<u64>,
        interior: Evidence,
        source: impl Fn(u64) -> Source,
    ) -> Option<()> {
        let marks = &mut self.marks;
        self.reader.scan(range, |address, value| {
            let Some((id, block)) = marks.snapshot.find(value) else {
                return marks.offer_tagged(value);
            };
            let evidence = if value == block.address { Evidence::Held } else { interior };
            marks.offer(id, Some(source(address)), evidence)
        })
    }

    /// A variable that points into a block may own it, as a hash table does. But if it is one of
    /// many that point into an arena, the owner is whatever points to the arena's start.
    fn follow_variables(&mut self) -> Option<()> {
        self.follow_starts()?;
        let interior = self.marks.interior_of_roots()?;
        interior.into_iter().try_for_each(|id| self.marks.accept_interior(id))?;
        self.follow_starts()
    }

    /// Follows the pointers to the starts of blocks, as far as they cannot be leftovers unseen.
    fn follow_starts(&mut self) -> Option<()> {
        while let Some(id) = self.marks.next(Evidence::Held) {
            let is_mapping = self.marks.snapshot.get(id)?.is_mapping;
            self.read(id, 0..if is_mapping { 0 } else { CHECKED_BYTES })?;
        }
        Some(())
    }

    fn follow_all(&mut self) -> Option<()> {
        while self.marks.unheld_blocks > 0 {
            self.follow_starts()?;
            if let Some(id) = self.marks.next(Evidence::Interior) {
                self.marks.accept_interior(id)?;
            } else if let Some((id, offset)) = self.tails.pop_front() {
                self.read(id, offset..offset + TURN_BYTES)?;
            } else if !self.marks.accept_fields()? {
                break;
            }
        }
        // What is left can still show a second path.
        self.follow_starts()
    }

    /// Reads a part of a held block, and leaves the rest for later.
    fn read(&mut self, id: BlockId, part: Range<u64>) -> Option<()> {
        let marks = &mut self.marks;
        let (block, source) = (marks.snapshot.get(id)?, marks.get(id)?.source()?);
        if part.end < block.size {
            self.tails.try_reserve(1).ok()?;
            self.tails.push_back((id, part.end));
        }
        let range = block.address + part.start..block.address + part.end.min(block.size);
        self.reader.scan(range, |address, value| marks.follow(&block, source, address, value))
    }

    fn follow_doubtful(&mut self, roots: &Roots) -> Option<()> {
        let Self { marks, reader, .. } = self;
        for thread in &roots.threads {
            let is_finished = thread.state == State::Finished;
            let range = if is_finished { thread.storage() } else { roots.frames(thread).1 };
            reader.scan(range, |_, value| marks.offer_doubtful(value))?;
        }
        while let Some(id) = marks.next(Evidence::Doubtful) {
            reader.scan(marks.snapshot.get(id)?.range(), |_, value| marks.offer_doubtful(value))?;
        }
        Some(())
    }
}

impl Roots {
    /// The part of a thread's stack that is in use, or else all of it, of which any part may be.
    fn frames(&self, thread: &Thread) -> (Range<u64>, Range<u64>) {
        let stack = thread.stack(&self.regions).unwrap_or_default();
        let sp = match thread.state {
            _ if thread.is_caller() => self.caller_sp,
            State::Paused(sp) | State::Blocked(sp) => Some(sp),
            State::Running | State::Finished => None,
        };
        // A coroutine or a signal handler may be running on another stack.
        match sp.filter(|sp| stack.contains(sp)) {
            Some(sp) => (sp..stack.end, 0..0),
            None => (0..0, stack),
        }
    }
}
