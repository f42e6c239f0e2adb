//! State for the adapters of frameworks, which never run inside `malloc` and so may lock.

use std::sync::MutexGuard;

use floodmark_format::{Definition, Tag, TagId};
use floodmark_record::{Lane, LaneGuard};
use foldhash::HashMap;

use crate::memory::{Fallible, PerProcess, has_room};

/// Per-process state, which can be locked only together with the thread's lane.
pub(crate) struct AdapterState<T>(PerProcess<T>);

impl<T: Default + Send> AdapterState<T> {
    pub(crate) const fn new() -> Self {
        Self(PerProcess::new())
    }

    /// The value and the thread's lane, unless nothing is being recorded or memory is short.
    pub(crate) fn lock(&self) -> Option<(MutexGuard<'_, T>, LaneGuard)> {
        has_room().then(|| self.lock_to_end())?
    }

    /// As [`AdapterState::lock`], even when memory is short: a recorded block must get its free.
    pub(crate) fn lock_to_end(&self) -> Option<(MutexGuard<'_, T>, LaneGuard)> {
        let lane = Lane::enter()?;
        Some((self.0.lock(), lane))
    }
}

/// Defines each distinct tag once.
#[derive(Default)]
pub(crate) struct TagIds(HashMap<Tag, TagId>);

impl TagIds {
    /// Clears the table at this size: shapes that change with every request would fill memory.
    const MAX_TAGS: usize = 1 << 15;

    pub(crate) fn id(&mut self, lane: &mut Lane, tag: &Tag) -> TagId {
        if let Some(&id) = self.0.get(tag) {
            return id;
        }
        if self.0.len() == Self::MAX_TAGS {
            self.0.drain().for_each(|(_, id)| lane.retire(id));
        }
        let id = lane.new_tag_id();
        lane.define(&Definition::tag(id, tag));
        if self.0.make_room().is_some() {
            self.0.extend([(tag.clone(), id)]);
        }
        id
    }
}
