//! Shortens a path to what a reader needs: its root, and the lines of the containers along it.

use floodmark_format::{Amount, Frame, NativePath, NativeRoot, StackId};
use floodmark_record::Lane;
use foldhash::HashMap;

use super::marks::{Evidence, Marks, Source};
use super::modules::Module;
use super::paths::{PathId, Root};
use super::snapshot::Snapshot;
use crate::memory::{Fallible, value_for};

/// A site is a container of another's blocks if it has this many times fewer, or fewer than this.
const MIN_ITEMS: u64 = 3;
const MAX_OWNERS: usize = 3;

pub(super) type SiteTotals = HashMap<StackId, Amount>;

/// The ways to some of a site's blocks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Route {
    first: ShortPath,
    /// A second that leads to most of the same blocks, with its origin.
    rival: Option<(ShortPath, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ShortPath {
    root: Root,
    /// Outermost first.
    owners: [Option<StackId>; MAX_OWNERS],
}

pub(super) struct Router<'a> {
    marks: &'a Marks<'a>,
    totals: &'a SiteTotals,
    modules: &'a [Module],
    rivals: HashMap<PathId, Source>,
    routes: HashMap<(PathId, StackId), Route>,
    /// The stacks that name variables, by their roots and origins.
    variables: HashMap<(Root, u64), StackId>,
}

pub(super) fn site_totals(snapshot: &Snapshot) -> Option<SiteTotals> {
    let mut totals = SiteTotals::default();
    for block in snapshot.blocks.iter().filter(|it| !it.is_inherited) {
        *value_for(&mut totals, block.site, Amount::default())? += Amount::block(block.size);
    }
    Some(totals)
}

impl Route {
    pub fn has_variables(self) -> bool {
        matches!(self.first.root, Root::Static | Root::ThreadLocal | Root::Mapping)
    }
}

/// Each step returns `None` without memory.
impl<'a> Router<'a> {
    pub fn new(
        marks: &'a Marks<'a>,
        totals: &'a SiteTotals,
        modules: &'a [Module],
    ) -> Option<Self> {
        let mut counts = HashMap::<PathId, u64>::default();
        let held = marks.snapshot.ids().filter_map(|id| marks.get(id));
        for source in held.filter(|it| it.evidence == Evidence::Held).filter_map(|it| it.source()) {
            *value_for(&mut counts, source.path, 0)? += 1;
        }
        let mut rivals = HashMap::default();
        for (&(first, _), rival) in &marks.rivals {
            if rival.blocks >= MIN_ITEMS && rival.blocks > counts.get(&first)? / 2 {
                rivals.try_add((first, rival.source))?;
            }
        }
        Some(Self {
            marks,
            totals,
            modules,
            rivals,
            routes: HashMap::default(),
            variables: HashMap::default(),
        })
    }

    pub fn route(&mut self, path: PathId, site: StackId) -> Option<Route> {
        if let Some(&route) = self.routes.get(&(path, site)) {
            return Some(route);
        }
        let rival = self.marks.paths.prefixes(path).find_map(|(it, _)| self.rivals.get(&it));
        let rival = rival.and_then(|it| Some((self.shorten(it.path, site)?, it.origin)));
        let route = Route { first: self.shorten(path, site)?, rival };
        self.routes.try_add(((path, site), route)).map(|()| route)
    }

    fn shorten(&self, path: PathId, site: StackId) -> Option<ShortPath> {
        let (paths, root) = (&self.marks.paths, self.marks.paths.root(path)?);
        let count = |site: StackId| self.totals.get(&site).map_or(0, |it| it.blocks);
        let mut sites = Vec::from_iter(paths.prefixes(path).filter_map(|(_, site)| site));
        sites.reverse();
        // A mapping is its path's root.
        let sites = sites.into_iter().skip(usize::from(root == Root::Mapping));
        let others = sites.filter(|&it| it != site && it != StackId::EMPTY);
        let is_container =
            |it: &StackId| count(*it) < MIN_ITEMS || count(*it) * MIN_ITEMS <= count(site);
        let mut containers = others.clone().filter(is_container);
        // A thread has no name in the source, so some line has to say where to look.
        let is_thread = matches!(root, Root::MainStack | Root::OtherStack | Root::ThreadStorage);
        let outermost = containers.next().or(others.clone().next().filter(|_| is_thread));
        let (innermost, middle) = (containers.next_back(), containers.next_back());
        Some(ShortPath { root, owners: [outermost, middle, innermost] })
    }

    /// `origins` are the least and the greatest among the blocks.
    pub fn paths(&mut self, route: Route, origins: [u64; 2]) -> Option<Vec<NativePath>> {
        let rival = route.rival.map(|(path, origin)| (path, [origin; 2]));
        [(route.first, origins)].into_iter().chain(rival).map(|it| self.path(it)).collect()
    }

    fn path(&mut self, (path, [first, last]): (ShortPath, [u64; 2])) -> Option<NativePath> {
        let thread = (first == last).then_some(first as u32);
        let mut names =
            || Some([self.variable(path.root, first)?, self.variable(path.root, last)?]);
        let (root, thread, names) = match path.root {
            Root::Static => (NativeRoot::Static, None, names()?),
            Root::ThreadLocal => (NativeRoot::ThreadLocal, None, names()?),
            Root::ThreadStorage => (NativeRoot::ThreadLocal, thread, Default::default()),
            Root::MainStack | Root::OtherStack => (NativeRoot::Stack, thread, Default::default()),
            Root::Mapping => {
                (NativeRoot::Mapping, None, [first, last].map(|it| StackId(it as u32)))
            }
        };
        Some(NativePath {
            root,
            thread,
            names,
            owners: path.owners.into_iter().flatten().collect(),
        })
    }

    /// Defines a variable as a stack of one frame, so that it is named as any frame is.
    fn variable(&mut self, root: Root, origin: u64) -> Option<StackId> {
        if let Some(&id) = self.variables.get(&(root, origin)) {
            return Some(id);
        }
        let place = match root {
            Root::Static => {
                let module = self.modules.iter().find(|it| it.contains(origin));
                module.and_then(Module::if_loaded).map(|it| (it, origin.wrapping_sub(it.bias)))
            }
            _ => {
                let executable = self.modules.first().and_then(Module::if_loaded);
                executable.map(|it| (it, Frame::THREAD_LOCAL | origin))
            }
        };
        let mut lane = Lane::enter()?;
        let id = place.map_or(StackId::EMPTY, |(module, offset)| lane.lone_frame(&module, offset));
        self.variables.try_add(((root, origin), id)).map(|()| id)
    }
}
