//! Decides which of the blocks that a whole scan did not reach can be called unreachable.
//!
//! Another thread's registers cannot be seen, and nor can the locals of a `main` that has returned.
//! Each may have had the only pointer to a container. So while any is unseen, a site's blocks are
//! called unreachable only if they fall into many separate groups.

use floodmark_format::StackId;
use foldhash::HashSet;

use super::leftovers::is_leftover;
use super::marks::Evidence;
use super::scan::Scan;
use super::snapshot::{BlockId, filled};
use crate::memory::Fallible;

/// This many groups, and one more for each unseen thread, since those may all run the same code.
const MIN_GROUPS: usize = 4;

/// The sites whose unreached blocks are lost. Returns `None` when time or memory is used up.
pub(super) fn sites(scan: &mut Scan<'_>, unseen_threads: usize) -> Option<HashSet<StackId>> {
    let Scan { marks, reader, .. } = scan;
    let snapshot = marks.snapshot;
    let is_unreached =
        |id: &BlockId| marks.get(*id).is_some_and(|it| it.evidence == Evidence::None);
    let unreached =
        snapshot.ids().filter(is_unreached).filter_map(|id| Some((id, snapshot.get(id)?)));
    let mut lost = HashSet::default();
    if unseen_threads == 0 {
        return lost.try_add_all(unreached.map(|(_, block)| block.site)).map(|()| lost);
    }

    let mut groups = Groups(filled(snapshot, 0)?);
    groups.0.iter_mut().zip(0..).for_each(|(parent, id)| *parent = id);
    for (id, block) in unreached.clone() {
        reader.scan(block.range(), |address, value| match snapshot.find(value) {
            Some((target, _)) if is_unreached(&target) && !is_leftover(address, value) => {
                groups.join(id, target)
            }
            _ => Some(()),
        })?;
    }
    let mut members = Vec::new();
    for (id, block) in unreached {
        members.try_add((block.site, groups.find(id)?))?;
    }
    members.sort_unstable();
    for of_site in members.chunk_by(|a, b| a.0 == b.0) {
        let sizes = of_site.chunk_by(|a, b| a.1 == b.1).map(<[_]>::len);
        if sizes.clone().count() >= MIN_GROUPS + unseen_threads && sizes.max()? <= of_site.len() / 2
        {
            lost.try_add(of_site.first()?.0)?;
        }
    }
    Some(lost)
}

/// A union-find forest of blocks that point to one another.
struct Groups(Vec<BlockId>);

impl Groups {
    fn find(&mut self, mut id: BlockId) -> Option<BlockId> {
        loop {
            let parent = *self.0.get(id as usize)?;
            if parent == id {
                return Some(id);
            }
            let grandparent = *self.0.get(parent as usize)?;
            *self.0.get_mut(id as usize)? = grandparent;
            id = grandparent;
        }
    }

    fn join(&mut self, a: BlockId, b: BlockId) -> Option<()> {
        let (a, b) = (self.find(a)?, self.find(b)?);
        self.0.get_mut(a as usize).map(|parent| *parent = b)
    }
}
