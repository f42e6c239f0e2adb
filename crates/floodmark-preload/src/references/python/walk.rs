//! A breadth-first walk over Python's objects, so that the first path to each is the shortest.

use std::time::Instant;

use floodmark_format::{Reach, RootKind, SearchExtent};
use foldhash::HashSet;

use super::autograd::CppClasses;
use super::classes::{Class, Classes, Shape};
use super::fields::{Code, Instance};
use super::found::{Found, Owner};
use super::object::{Object, SafePoint};
use super::path::{PathId, Paths, Step};
use crate::memory::Fallible;
use crate::references::memory::Memory;
use crate::references::schedule::Allowance;
use crate::references::visited::Visited;

/// How many objects pass between two readings of the clock.
const OBJECTS_PER_CHECK: u32 = 512;
const MAX_STEPS_BELOW_ITEM: usize = 4;
const NO_PATH: PathId = PathId(u32::MAX);

/// The position of an entry.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct EntryId(u32);

/// An object that has edges, or a step that several share, such as `<locals>`. A path is worked
/// out only for the few entries that lead to memory.
struct Entry<'a> {
    object: Option<Object<'a>>,
    step: Step<'a>,
    parent: EntryId,
    path: PathId,
    owner: Owner,
}

pub(super) struct Walk<'a> {
    pub at: SafePoint<'a>,
    pub classes: Classes<'a>,
    pub paths: Paths<'a>,
    pub visited: Visited,
    pub memory: Memory,
    pub found: Found<'a>,
    pub extent: SearchExtent,
    /// The code of the functions and frames that were met.
    pub codes: Vec<Code<'a>>,
    /// The tensors whose graphs, and the objects whose native memory, are still to be followed.
    pub tensors: Vec<(EntryId, usize)>,
    pub extensions: Vec<(EntryId, Object<'a>)>,
    pub cpp_classes: CppClasses,
    /// The blocks that pointers in extensions' objects have led to.
    pub inferred: Visited,
    /// While garbage is followed after a partial walk, the tracked objects that are garbage.
    pub garbage: Option<HashSet<Object<'a>>>,
    entries: Vec<Entry<'a>>,
    /// The first entry that has not been expanded.
    next: usize,
    allowance: Allowance,
    own_bytes: usize,
    objects: u32,
}

impl<'a> Walk<'a> {
    pub fn new(at: SafePoint<'a>, allowance: Allowance) -> Option<Self> {
        // Its pages take memory only as they are filled, and it never has to be copied.
        let mut entries = Vec::new();
        entries.try_reserve_exact(allowance.bytes / 2 / size_of::<Entry<'_>>()).ok()?;
        Some(Self {
            own_bytes: floodmark_record::own_bytes(),
            at,
            classes: Classes::default(),
            paths: Paths::new(),
            visited: Visited::default(),
            memory: Memory::new()?,
            found: Found::new(),
            extent: SearchExtent::Whole,
            codes: Vec::new(),
            tensors: Vec::new(),
            extensions: Vec::new(),
            cpp_classes: CppClasses::default(),
            inferred: Visited::default(),
            garbage: None,
            entries,
            next: 0,
            allowance,
            objects: 0,
        })
    }

    /// Notes that the walk has seen no more than this.
    pub fn limit(&mut self, extent: SearchExtent) {
        self.extent = self.extent.max(extent);
    }

    /// Counts one more piece of work, and says whether there is time and memory for it.
    #[inline]
    pub fn has_budget(&mut self) -> bool {
        self.objects += 1;
        if self.objects.is_multiple_of(OBJECTS_PER_CHECK) {
            // The tables may be about to double.
            let table_bytes = floodmark_record::own_bytes().saturating_sub(self.own_bytes);
            let bytes = 2 * table_bytes + size_of_val(&self.entries[..]);
            if Instant::now() > self.allowance.deadline || bytes > self.allowance.bytes {
                self.limit(SearchExtent::StoppedEarly);
            }
        }
        self.extent < SearchExtent::StoppedEarly
    }

    fn push(&mut self, entry: Entry<'a>) -> Option<EntryId> {
        if self.entries.len() == self.entries.capacity() {
            self.limit(SearchExtent::StoppedEarly);
            return None;
        }
        self.entries.extend([entry]);
        Some(EntryId(self.entries.len() as u32 - 1))
    }

    /// An empty path, for others to begin at.
    pub fn root(&mut self, root: RootKind) -> Option<EntryId> {
        let (parent, path, owner) = (EntryId(0), PathId(0), Owner::new(root));
        self.push(Entry { object: None, step: Step::Hidden, parent, path, owner })
    }

    /// A step from `parent` that leads to no object of its own.
    pub fn group(&mut self, parent: EntryId, step: Step<'a>) -> Option<EntryId> {
        let owner = self.owner(parent);
        self.push(Entry { object: None, step, parent, path: NO_PATH, owner })
    }

    /// As [`Walk::group`], by a label.
    pub fn labelled(&mut self, parent: EntryId, label: &'a str) -> Option<EntryId> {
        let step = self.paths.label(label);
        self.group(parent, step)
    }

    pub fn owner(&self, entry: EntryId) -> Owner {
        self.entries.get(entry.0 as usize).map_or(Owner::new(RootKind::Named), |it| it.owner)
    }

    /// Whether an entry is an item of a collection, or lies just below one.
    pub fn is_item(&self, entry: EntryId) -> bool {
        let entry_at = |id: EntryId| self.entries.get(id.0 as usize);
        let above = std::iter::successors(entry_at(entry), |it| entry_at(it.parent));
        above.take(MAX_STEPS_BELOW_ITEM).any(|it| it.step == Step::Item)
    }

    /// Has what is reached through an entry from now on count for this owner.
    pub fn set_owner(&mut self, entry: EntryId, owner: Owner) {
        self.entries.get_mut(entry.0 as usize).into_iter().for_each(|it| it.owner = owner);
    }

    /// Follows one edge, unless its object has been reached already.
    #[inline]
    pub fn add(&mut self, parent: EntryId, step: Step<'a>, object: Object<'a>) -> Option<()> {
        // Garbage may refer to what a library also holds, but not to an object's only reference.
        let is_shared =
            |garbage: &HashSet<_>| object.references() > 1 && !garbage.contains(&object);
        if self.garbage.as_ref().is_some_and(is_shared)
            || !self.visited.insert(object.address())
            || object.references() == 0
        {
            return None;
        }
        let (class, owner) = (self.classes.of(object.kind())?, self.owner(parent));
        let (address, size) = self.instance(object, &class).extent();
        self.found.count_object(owner, object.kind(), size);
        let is_block = Found::is_block(size) && !matches!(class.shape, Shape::Type | Shape::Code);
        let entry = if class.has_edges || is_block {
            self.push(Entry { object: Some(object), step, parent, path: NO_PATH, owner })?
        } else {
            return Some(());
        };
        is_block.then(|| self.add_block(entry, Reach::Direct, (address, size)))?
    }

    pub fn instance<'c>(&self, object: Object<'a>, class: &'c Class<'a>) -> Instance<'a, 'c> {
        Instance { at: self.at, object, class }
    }

    /// Notes a block that an entry alone leads to.
    pub fn add_block(&mut self, entry: EntryId, reach: Reach, block: (usize, usize)) -> Option<()> {
        self.visited.insert(block.0);
        let (path, owner) = (self.path(entry)?, self.owner(entry));
        let added = self.found.add_block((path, owner, reach), block);
        added.or_else(|| self.give_up())
    }

    /// Notes a buffer that several tensors or arrays may share, of which an entry uses some bytes.
    pub fn add_buffer(
        &mut self,
        entry: EntryId,
        reach: Reach,
        block: (usize, usize),
        used_bytes: usize,
    ) -> Option<()> {
        let owner = self.owner(entry);
        if self.found.use_buffer(block.0, owner, used_bytes) {
            return Some(());
        }
        self.add_block(entry, reach, block)?;
        self.found.share_last_block(used_bytes)
    }

    fn give_up<T>(&mut self) -> Option<T> {
        self.limit(SearchExtent::StoppedEarly);
        None
    }

    pub fn path(&mut self, entry: EntryId) -> Option<PathId> {
        let (mut unknown, mut known) = (Vec::new(), entry);
        let mut path = loop {
            let Entry { path, parent, .. } = *self.entries.get(known.0 as usize)?;
            if path != NO_PATH {
                break path;
            }
            unknown.try_add(std::mem::replace(&mut known, parent))?;
        };
        for id in unknown.into_iter().rev() {
            let entry = self.entries.get_mut(id.0 as usize)?;
            let Some(longer) = self.paths.extend(path, entry.step) else { return self.give_up() };
            (path, entry.path) = (longer, longer);
        }
        Some(path)
    }

    /// Expands the entries that are waiting, but not those that they add. Says whether any were.
    pub fn expand_level(&mut self) -> bool {
        let level = self.next..self.entries.len();
        for index in level.clone() {
            self.next = index + 1;
            if let Some(object) = self.entries.get(index).and_then(|entry| entry.object)
                && self.has_budget()
            {
                self.expand(EntryId(index as u32), object);
            }
        }
        !level.is_empty()
    }

    /// Goes on until all that has been reached is expanded, autograd's graphs included.
    pub fn finish(&mut self) {
        while self.expand_level() || self.follow_graphs() {}
    }
}
