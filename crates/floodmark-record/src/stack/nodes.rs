//! Gives each distinct stack an id, and defines it in the recording the first time.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::wire::StackTop;
use floodmark_format::{Definition, StackId};

use super::{LoadedModule, MAX_FRAMES};
use crate::pages::{Zeroed, may_grow_by};
use crate::process::PROCESS;
use crate::spool::Ring;
use crate::{Pages, sys};

const FIRST_ENTRIES: usize = 1024;
/// Half of this is enough for the three walks of one checked call. A larger table takes from the
/// process's budget. One that cannot grow is cleared, and the reader merges the stacks that are
/// then defined twice.
const ALLOWED_ENTRIES: usize = 8 * MAX_FRAMES;
/// 8 MiB.
const MAX_ENTRIES: usize = 1 << 19;
const IDS_PER_RUN: u32 = 64;
/// Stands for the frame that marks a cut.
const CUT: u64 = 1;
const PATH_BYTES: usize = 4096;

/// A stack's id, and a hash of its addresses that says where its callees are in the table.
/// Since hashes need no lookup, the lookups for several new frames overlap.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) id: StackId,
    pub(super) hash: u32,
}

impl Node {
    pub(super) const ROOT: Self = Self { id: StackId::EMPTY, hash: 0 };
}

#[derive(Clone, Copy)]
struct NodeEntry {
    return_address: u64,
    callers: StackId,
    id: StackId,
}

#[derive(Clone, Copy)]
struct KnownModule {
    headers: usize,
    id: u32,
}

// SAFETY: integers.
unsafe impl Zeroed for NodeEntry {}
// SAFETY: integers.
unsafe impl Zeroed for KnownModule {}

pub(super) struct StackTable {
    entries: Pages<NodeEntry>,
    /// How many more entries may be added before the table is to grow.
    room: isize,
    ids: Range<u32>,
    modules: Pages<KnownModule>,
}

/// A small table is filled further, since a program may have hundreds of threads that do little.
fn room_in(entries: usize) -> isize {
    (if entries < ALLOWED_ENTRIES { entries / 4 * 3 } else { entries / 2 }) as isize
}

impl StackTable {
    pub(super) fn new(is_checked: bool) -> Option<Self> {
        let entries = Pages::new(if is_checked { ALLOWED_ENTRIES } else { FIRST_ENTRIES })?;
        let (room, mut modules) = (room_in(entries.len()), Pages::sparse(1024)?);
        modules.note_used(1);
        Some(Self { entries, room, ids: 0..0, modules })
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.room <= 0
    }

    /// Empties the table, and makes it larger if it may be.
    #[cold]
    pub(super) fn grow(&mut self) {
        let (len, added_bytes) = (self.entries.len(), 3 * size_of_val(&*self.entries));
        let wanted = match len < ALLOWED_ENTRIES {
            true => Some(2 * len),
            false => (len < MAX_ENTRIES && may_grow_by(added_bytes)).then_some(4 * len),
        };
        if let Some(larger) = wanted.and_then(Pages::new) {
            self.entries = larger;
        }
        self.forget();
    }

    pub(super) fn forget(&mut self) {
        self.entries.clear();
        self.modules.clear();
        self.room = room_in(self.entries.len());
    }

    pub(super) fn new_id(&mut self) -> StackId {
        StackId(self.ids.next().unwrap_or_else(|| {
            let first = PROCESS.stack_ids.fetch_add(IDS_PER_RUN, Relaxed).wrapping_add(1);
            self.ids = first.wrapping_add(1)..first.wrapping_add(IDS_PER_RUN);
            first
        }))
    }

    #[cold]
    pub(super) fn cut(&mut self, ring: &mut Ring) -> Node {
        self.push(Node::ROOT, CUT, ring)
    }

    pub(super) fn lone_frame(
        &mut self,
        module: &LoadedModule,
        offset: u64,
        ring: &mut Ring,
    ) -> StackId {
        let (id, module) = (self.new_id(), self.module_id(module, ring));
        define_stack(ring, [id, StackId::EMPTY], Some((module, offset)));
        id
    }

    #[inline(always)]
    pub(super) fn push(&mut self, callers: Node, return_address: u64, ring: &mut Ring) -> Node {
        let mixed =
            (return_address ^ (u64::from(callers.hash) << 24)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (mixed >> 32) as u32 ^ callers.hash.rotate_left(5);
        let mut index = hash as usize;
        loop {
            index &= self.entries.len() - 1;
            let Some(&entry) = self.entries.get(index) else { return callers };
            if entry.return_address == return_address && entry.callers == callers.id {
                return Node { id: entry.id, hash };
            }
            if entry.return_address == 0 {
                return Node { id: self.add(index, callers.id, return_address, ring), hash };
            }
            index += 1;
        }
    }

    #[cold]
    fn add(
        &mut self,
        index: usize,
        callers: StackId,
        return_address: u64,
        ring: &mut Ring,
    ) -> StackId {
        // One byte back is inside the call, so it has the call's line and not the next one's.
        let pc = return_address - 1;
        let module = LoadedModule::containing(pc);
        // A hook's frame is left out, as when the function that it wraps calls `malloc`.
        let is_hook = module.is_some_and(|it| it.is_recorder());
        let mut id = callers;
        if !is_hook {
            id = self.new_id();
            let place = module.map(|it| (self.module_id(&it, ring), pc.wrapping_sub(it.bias)));
            let place = place.or((return_address != CUT).then_some((0, pc)));
            if !define_stack(ring, [id, callers], place) {
                return id;
            }
        }
        // One deep walk may overfill a small table, and a probe must always end.
        let has_room = self.room > -(self.entries.len() as isize / 8);
        if let Some(entry) = self.entries.get_mut(index).filter(|_| has_room) {
            *entry = NodeEntry { return_address, callers, id };
            self.room -= 1;
        }
        id
    }

    #[inline(never)]
    fn module_id(&mut self, module: &LoadedModule, ring: &mut Ring) -> u32 {
        let headers = module.headers.as_ptr() as usize;
        let known =
            self.modules.iter_mut().find(|known| known.headers == headers || known.headers == 0);
        if let Some(known) = known.as_ref().filter(|known| known.headers != 0) {
            return known.id;
        }
        let id = PROCESS.module_ids.fetch_add(1, Relaxed) + 1;
        let mut buffer = Pages::<u8>::new(PATH_BYTES);
        let path = buffer.as_mut().and_then(|buffer| absolute_path(module, buffer));
        let path = path.unwrap_or(module.path().to_bytes());
        if ring.define(&Definition::Module { id, path, build_id: module.build_id() })
            && let Some(known) = known
        {
            *known = KnownModule { headers, id };
        }
        id
    }
}

/// Takes a module's id and an offset, or nothing for a cut. Apart, to keep the caller's frame small.
#[inline(never)]
fn define_stack(ring: &mut Ring, [id, callers]: [StackId; 2], place: Option<(u32, u64)>) -> bool {
    let top = place.map_or(StackTop::Cut, |(module, offset)| StackTop::Native { module, offset });
    ring.define(&Definition::Stack { id, callers, top })
}

/// The path of the main program, or of a library that was loaded by a relative one.
#[inline(never)]
fn absolute_path<'a>(module: &LoadedModule, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let name = module.path().to_bytes();
    if name.is_empty() {
        return sys::read_link(c"/proc/self/exe", buffer);
    }
    if name.starts_with(b"/") || !name.contains(&b'/') {
        return None;
    }
    let name = name.strip_prefix(b"./").unwrap_or(name);
    let folder_len = sys::read_link(c"/proc/self/cwd", buffer)?.len();
    let path = buffer.get_mut(..folder_len + 1 + name.len())?;
    path.iter_mut()
        .skip(folder_len)
        .zip(b"/".iter().chain(name))
        .for_each(|(to, &from)| *to = from);
    Some(path)
}
