//! One search of Python's objects, from its roots to its records.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodmark_format::{Container, HolderRecord, RootKind, Search, SearchExtent, SearchSubject};
use foldhash::HashSet;

use super::object::{Object, SafePoint};
use super::path::PathId;
use super::walk::Walk;
use crate::memory::Fallible;
use crate::references::TENSOR_BYTES;
use crate::references::sample::{self, MAX_HOLDERS, MIN_HOLDER_BYTES, bytes_of};
use crate::references::schedule::{self, Allowance, Stopwatch};

/// What it takes to walk a library's module, until that has been measured.
const TIME_OF_A_MODULE: Duration = Duration::from_micros(100);
const MAX_NESTED_CODE: usize = 8;
/// Paths that differ only in keys that are not written are merged, so more than will be recorded
/// are written.
const MAX_WRITTEN_PATHS: usize = 4 * MAX_HOLDERS;
const MIN_RISE_BYTES: u64 = 512 << 10;
const GENERATIONS: usize = 3;

/// What one search leaves for the next.
#[derive(Default)]
pub(super) struct History {
    /// The hashes of the names in the main script, whose code is gone by the time of the last search.
    script_names: HashSet<u64>,
    script: usize,
    time_of_a_module: Option<Duration>,
    /// From the last few searches, oldest first.
    readings: [Option<Reading>; 3],
}

/// The bytes in use, and those that the program's own code led to: in all, and of tensors alone,
/// which have less noise.
type Reading = [(u64, u64); 2];

fn hash(name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name)
}

impl History {
    /// Measures the rise from here, as after an import.
    pub fn restart(&mut self) {
        self.readings = [None, None, Some([(schedule::in_use_bytes(), 0), (0, 0)])];
    }

    /// Takes a search's reading, and says whether most of a recent rise is still to be explained.
    fn has_unexplained_rise(&mut self, now: Reading) -> bool {
        let is_unexplained = |[(in_use_then, found_then), (in_use, found)]: [(u64, u64); 2]| {
            let unexplained = in_use.saturating_sub(found);
            let rise = unexplained.saturating_sub(in_use_then.saturating_sub(found_then));
            rise >= MIN_RISE_BYTES.saturating_add(found.saturating_sub(found_then))
        };
        let mut pairs = self.readings.iter().flatten().flat_map(|then| then.iter().zip(now));
        let has_rise = pairs.any(|(&then, now)| is_unexplained([then, now]));
        self.readings.rotate_left(1);
        self.readings[2] = Some(now);
        has_rise
    }

    pub fn note_script(&mut self, at: SafePoint<'_>) -> Option<()> {
        let threads = at.threads();
        let mut codes = threads.first()?.iter().map(|locals| locals.code);
        let script =
            codes.find(|code| code.name().and_then(|it| at.text(it)) == Some("<module>"))?;
        if std::mem::replace(&mut self.script, script.1.address()) != self.script {
            script.visit_literals(MAX_NESTED_CODE, &mut |name| {
                let name = at.text(name).filter(|_| at.is_interned(name));
                name.and_then(|name| self.script_names.try_add(hash(name)));
            });
        }
        Some(())
    }
}

/// Returns what it found, and how long the part took that every search does.
///
/// Libraries take many times longer than the program's own code. `wants_libraries` is told how long,
/// and whether memory is rising that the program's own code does not lead to.
pub(super) fn search(
    at: SafePoint<'_>,
    history: &mut History,
    allowance: Allowance,
    wants_libraries: impl FnOnce(Duration, bool) -> bool,
) -> Option<(Search, Duration)> {
    let in_use_bytes = schedule::in_use_bytes();
    let (start, mut walk) = (Stopwatch::start(), Walk::new(at, allowance)?);
    let libraries = walk.walk_own_code();
    walk.follow_extensions(false);
    let own_time = start.elapsed();

    let is_needed = history.has_unexplained_rise([
        (in_use_bytes, walk.found.bytes()),
        (TENSOR_BYTES.load(Relaxed), walk.found.buffer_bytes()),
    ]);
    let modules = libraries.as_ref().map_or(1, |it| it.len().max(1) as u32);
    let expected = history.time_of_a_module.unwrap_or(TIME_OF_A_MODULE) * modules;
    let libraries = libraries.filter(|_| wants_libraries(expected, is_needed));
    let is_whole = libraries.and_then(|it| walk.walk_libraries(it)).is_some();
    if !is_whole {
        walk.limit(SearchExtent::OwnCode);
    }
    // The oldest generation is mostly the libraries'.
    let generations = if is_whole { GENERATIONS } else { GENERATIONS - 1 };
    walk.follow_extensions(true);
    let cycles = at.youngest_generation().and_then(|head| walk.walk_unreached(head, generations));
    if cycles.is_none() {
        walk.limit(SearchExtent::Sampled);
    }
    walk.follow_extensions(true);

    let mut search = Search::new(SearchSubject::Python, walk.extent);
    let (mut holders, containers) =
        (walk.found.holders(MAX_WRITTEN_PATHS + 1), walk.found.containers());
    let kept = holders.partition_point(|it| bytes_of(&it.1.blocks) >= MIN_HOLDER_BYTES / 8);
    let kept = kept.min(MAX_WRITTEN_PATHS);
    search.omitted_bytes = holders.get(kept).map_or(0, |it| bytes_of(&it.1.blocks));
    holders.truncate(kept);
    let paths = holders.iter().map(|it| it.0).chain(containers.iter().map(|it| it.0));
    let redacted = redacted_names(&mut walk, history, paths)?;

    let mut merged = BTreeMap::<_, HolderRecord>::new();
    for (id, holder) in holders {
        let path = walk.paths.text(at, id, &redacted);
        let cycle = cycles.as_ref().filter(|_| holder.root == RootKind::Cycle);
        let cycle =
            cycle.and_then(|all| walk.paths.prefixes(id).find_map(|it| all.get(&it))).cloned();
        match merged.get_mut(&(path.clone(), holder.reach)) {
            Some(sum) => _ = sum.blocks.try_add_all(holder.blocks),
            None => merged
                .extend([((path.clone(), holder.reach), HolderRecord { path, cycle, ..holder })]),
        }
    }
    sample::add_holders(&mut search, merged.into_values().collect());
    let named =
        |(id, container)| Container { path: walk.paths.text(at, id, &redacted), ..container };
    search.containers = containers.into_iter().map(named).collect();
    if is_whole {
        history.time_of_a_module = Some((start.elapsed() - own_time) / modules);
    }
    Some((search, if is_whole { own_time } else { start.elapsed() }))
}

/// The keys and attributes in these paths that are no literal in the program's code.
fn redacted_names<'a>(
    walk: &mut Walk<'a>,
    history: &History,
    paths: impl Iterator<Item = PathId>,
) -> Option<HashSet<Object<'a>>> {
    let is_in_script =
        |name| walk.at.text(name).is_some_and(|it| history.script_names.contains(&hash(it)));
    let (names, mut redacted) =
        (paths.flat_map(|it| walk.paths.redactable_names(it)), HashSet::default());
    redacted.try_add_all(names.filter(|&name| !is_in_script(name)))?;
    if !redacted.is_empty() {
        walk.note_methods();
    }
    for code in &walk.codes {
        if redacted.is_empty() {
            break;
        }
        code.visit_literals(0, &mut |name| _ = redacted.remove(&name));
    }
    Some(redacted)
}
