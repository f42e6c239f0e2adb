//! Brings a history with missing entries to the snapshot's final state.

use std::collections::BTreeMap;

use floodmark_format::{EventKind, PoolId};

use super::entry::{Action, Entry};

/// The events that turn the state after `opening` and `history` into the state `last`.
pub(super) fn closing(
    opening: &[EventKind],
    history: &[Entry],
    last: &[EventKind],
    pool: PoolId,
) -> Vec<EventKind> {
    let mut live = sizes(opening);
    for entry in history {
        match entry.action {
            Action::Alloc => _ = live.insert(entry.address, entry.size),
            Action::Free => _ = live.remove(&entry.address),
            _ => {}
        }
    }
    let wanted = sizes(last);
    let mut events = Vec::new();
    live.retain(|&address, size| {
        let stays = wanted.get(&address) == Some(size);
        events.extend((!stays).then_some(EventKind::Free { pool, address }));
        stays
    });
    events.push(EventKind::Release { pool, address: 0, size: u64::MAX });
    let is_live =
        |kind: &EventKind| matches!(kind, EventKind::Existing(b) if live.contains_key(&b.address));
    events.extend(last.iter().filter(|kind| !is_live(kind)));
    events
}

fn sizes(state: &[EventKind]) -> BTreeMap<u64, u64> {
    let size = |kind: &EventKind| match kind {
        EventKind::Existing(block) => Some((block.address, block.size)),
        _ => None,
    };
    state.iter().filter_map(size).collect()
}
