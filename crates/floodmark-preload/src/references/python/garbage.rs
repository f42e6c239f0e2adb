//! The objects that no variable leads to: garbage in cycles, and what native code holds.
//!
//! As in the collector, an object is held from outside if it has more references than the other
//! unreached objects account for. That is sound for any subset of them.

use floodmark_format::{RootKind, SearchExtent};
use foldhash::{HashMap, HashSet};

use super::classes::Shape;
use super::layout::type_object::IS_HEAP_TYPE;
use super::object::Object;
use super::path::{PathId, Step};
use super::walk::Walk;
use crate::memory::Fallible;

const MAX_UNREACHED: usize = 100_000;
const MAX_CYCLE_TYPES: usize = 6;
const GENERATION_BYTES: usize = 24;

struct Unreached<'a> {
    object: Object<'a>,
    outside_references: usize,
    /// The position of one unreached object that refers to it.
    referrer: Option<u32>,
    is_held: bool,
    /// The search for a cycle that last passed it, counting from 1.
    visited_by: u32,
}

/// The types round each cycle, by the path that the cycle's blocks begin with.
pub(super) type Cycles = HashMap<PathId, String>;

impl<'a> Walk<'a> {
    /// Follows the unreached objects of the youngest few generations, whose first list has its head
    /// at `youngest`.
    pub fn walk_unreached(&mut self, youngest: usize, generations: usize) -> Option<Cycles> {
        let (mut all, mut positions) = (Vec::new(), HashMap::default());
        for head in (youngest..).step_by(GENERATION_BYTES).take(generations) {
            // SAFETY: the heads of the three generations lie in a row.
            for object in unsafe { self.at.generation(head) } {
                self.has_budget().then_some(())?;
                if all.len() == MAX_UNREACHED {
                    self.limit(SearchExtent::Sampled);
                    break;
                } else if object.references() > 0 && !self.visited.contains(object.address()) {
                    positions.try_add((object, all.len()))?;
                    let (outside_references, referrer) = (object.references(), None);
                    all.try_add(Unreached {
                        object,
                        outside_references,
                        referrer,
                        is_held: false,
                        visited_by: 0,
                    })?;
                }
            }
        }
        for from in 0..all.len() {
            self.has_budget().then_some(())?;
            all.get(from)?.object.traverse(|referent| {
                if let Some(to) = positions.get(&referent).and_then(|&at| all.get_mut(at)) {
                    to.outside_references = to.outside_references.saturating_sub(1);
                    to.referrer = to.referrer.or(Some(from as u32));
                }
            });
        }
        let held =
            (0..all.len()).filter(|&at| all.get(at).is_some_and(|it| it.outside_references > 0));
        let mut pending = Vec::of_what_fits(held);

        if self.extent <= SearchExtent::Sampled {
            let held = pending.iter().filter_map(|&at| Some(all.get(at)?.object));
            self.walk_held_outside(&Vec::of_what_fits(held));
        }
        while let Some(at) = pending.pop() {
            let unreached = all.get_mut(at)?;
            if !std::mem::replace(&mut unreached.is_held, true) {
                let (object, mut has_room) = (unreached.object, self.has_budget());
                object.traverse(|referent| {
                    has_room &=
                        positions.get(&referent).is_none_or(|&at| pending.try_add(at).is_some());
                });
                has_room.then_some(())?;
            }
        }
        self.walk_cycles(&mut all)
    }

    /// Follows objects that something other than a variable or an object refers to.
    fn walk_held_outside(&mut self, held: &[Object<'a>]) -> Option<()> {
        // An unfinished expression may be the one, as with the list of a comprehension.
        let by_address = HashMap::of_what_fits(held.iter().map(|&it| (it.address(), it)));
        let root = self.root(RootKind::Named)?;
        for locals in self.at.threads().into_iter().flatten() {
            let function = self.group(root, Step::Name(locals.code.name()?))?;
            let group = self.labelled(function, "<temporary>")?;
            for &object in locals.stack().filter_map(|address| by_address.get(&address)) {
                self.add(group, Step::Hidden, object);
            }
        }
        self.finish();
        // The items that a sample passed over would seem to be native code's.
        (self.extent == SearchExtent::Whole).then_some(())?;
        let root = self.root(RootKind::Native)?;
        let native = self.labelled(root, "<native code>")?;
        for &object in held {
            let step = self.paths.label(object.kind().name());
            self.add(native, step, object);
        }
        self.finish();
        Some(())
    }

    fn walk_cycles(&mut self, all: &mut [Unreached<'a>]) -> Option<Cycles> {
        let (mut cycles, root) = (Cycles::default(), self.root(RootKind::Cycle)?);
        let garbage = self.labelled(root, "<garbage>")?;
        let objects = all.iter().filter(|it| !it.is_held).map(|it| it.object);
        self.garbage = (self.extent != SearchExtent::Whole).then(|| HashSet::of_what_fits(objects));
        for start in 0..all.len() {
            if all.get(start).is_some_and(|it| it.is_held || it.visited_by != 0) {
                continue;
            }
            let Some(mut cycle) = cycle_above(all, start) else { continue };
            // An instance of the program's own class says most.
            let is_instance =
                |it: &Object<'_>| it.kind().has_flag(IS_HEAP_TYPE) && it.as_type().is_none();
            let key = |it: &Object<'a>| (!is_instance(it), it.kind().name());
            let first = cycle.iter().enumerate().min_by_key(|(_, it)| key(it))?.0;
            cycle.rotate_left(first);
            let object = *cycle.first()?;
            let group = self.labelled(garbage, object.kind().name())?;
            self.add(group, Step::Hidden, object);
            let path = self.path(group)?;
            if !cycles.contains_key(&path) {
                cycles.try_add((path, self.describe(&cycle)))?;
            }
        }
        self.finish();
        Some(cycles)
    }

    /// `Context → function → cell → Context`, without the `__dict__` of an instance and the tuple of
    /// a closure.
    fn describe(&mut self, cycle: &[Object<'a>]) -> String {
        let is_shown = |&(&from, &to): &(&Object<'a>, &Object<'a>)| {
            let class = self.classes.of(from.kind());
            class.is_none_or(|class| {
                self.instance(from, &class).dict() != Some(to)
                    && (class.shape, to.kind().name()) != (Shape::Function, "tuple")
            })
        };
        let rest = cycle.iter().zip(cycle.iter().skip(1)).filter(is_shown).map(|(_, to)| to);
        let names = cycle.first().into_iter().chain(rest).map(|it| it.kind().name());
        let mut names = Vec::from_iter(names.take(MAX_CYCLE_TYPES + 1));
        names.iter_mut().skip(MAX_CYCLE_TYPES).for_each(|last| *last = "…");
        names.extend(names.first().copied());
        names.join(" → ")
    }
}

/// The cycle that the referrers of an object lead up to, in the direction of its references, unless
/// an earlier call has returned it.
fn cycle_above<'a>(all: &mut [Unreached<'a>], start: usize) -> Option<Vec<Object<'a>>> {
    let (visited_by, mut at) = (start as u32 + 1, start);
    while all.get(at)?.visited_by == 0 {
        let unreached = all.get_mut(at)?;
        unreached.visited_by = visited_by;
        at = unreached.referrer? as usize;
    }
    let first = all.get(at).filter(|it| it.visited_by == visited_by)?;
    let referrer =
        |it: &&Unreached<'a>| all.get(it.referrer? as usize).filter(|it| it.object != first.object);
    let mut cycle =
        Vec::of_what_fits(std::iter::successors(Some(first), referrer).map(|it| it.object));
    cycle.reverse();
    Some(cycle)
}
