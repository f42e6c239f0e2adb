//! The paths from roots to blocks, merged over the blocks of one site.

use floodmark_format::StackId;
use foldhash::HashMap;

use crate::memory::Fallible;

/// A longer path ends at this many sites.
const MAX_DEPTH: u32 = 12;
const MAX_PATHS: usize = 1 << 16;

/// The kinds of place that a path begins at. Each block also has an *origin*, which tells which one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Root {
    /// The origin is an address.
    Static,
    /// The origin is an offset among the executable's thread-local variables.
    ThreadLocal,
    /// The origin is a thread's id.
    ThreadStorage,
    /// The origin is a thread's id.
    MainStack,
    /// The origin is a thread's id.
    OtherStack,
    /// The origin is the mapping's site.
    Mapping,
}

/// A root, or a site after a shorter path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PathId(u32);

#[derive(Clone, Copy)]
struct Step {
    root: Root,
    /// The shorter path and the site after it.
    last: Option<(PathId, StackId)>,
    depth: u32,
}

#[derive(Default)]
pub(super) struct Paths {
    steps: Vec<Step>,
    ids: HashMap<(Root, Option<(PathId, StackId)>), PathId>,
}

impl Paths {
    fn intern(&mut self, step: Step) -> Option<PathId> {
        if let Some(&id) = self.ids.get(&(step.root, step.last)) {
            return Some(id);
        }
        let id = PathId(self.steps.len() as u32);
        self.steps.try_add(step)?;
        self.ids.try_add(((step.root, step.last), id)).map(|()| id)
    }

    pub fn start(&mut self, root: Root) -> Option<PathId> {
        self.intern(Step { root, last: None, depth: 0 })
    }

    /// A site that is on the path already leads back to there, as the nodes of a list or tree do.
    pub fn extend(&mut self, path: PathId, site: StackId) -> Option<PathId> {
        if let Some((earlier, _)) = self.prefixes(path).find(|it| it.1 == Some(site)) {
            return Some(earlier);
        }
        let Step { root, depth, .. } = *self.steps.get(path.0 as usize)?;
        if depth == MAX_DEPTH || self.steps.len() >= MAX_PATHS {
            return Some(path);
        }
        self.intern(Step { root, last: Some((path, site)), depth: depth + 1 })
    }

    pub fn root(&self, path: PathId) -> Option<Root> {
        self.steps.get(path.0 as usize).map(|step| step.root)
    }

    /// The path and each shorter one, with its last site.
    pub fn prefixes(&self, path: PathId) -> impl Iterator<Item = (PathId, Option<StackId>)> {
        let last = |path: PathId| self.steps.get(path.0 as usize)?.last;
        let all = std::iter::successors(Some(path), move |&path| last(path).map(|it| it.0));
        all.map(move |path| (path, last(path).map(|it| it.1)))
    }

    /// Whether one of two paths begins with the other.
    pub fn are_nested(&self, a: PathId, b: PathId) -> bool {
        self.prefixes(a).any(|it| it.0 == b) || self.prefixes(b).any(|it| it.0 == a)
    }
}
