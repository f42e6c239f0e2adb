//! Stores the blocks that a span frees, in groups by their age in spans.
//!
//! Group 0 holds those born in the same span, and group `g` those born up to `2^g - 1` spans
//! earlier. So the blocks that outlive one span can be read without most of the others.

use serde::{Deserialize, Serialize};

use super::columns::Column;
use super::model::{Instant, Lifetime, Origin, Span};
use super::series::{Delta, Reason};
use super::store::{Blob, Store};
use crate::Result;

/// In the order in which they were freed.
#[derive(Serialize, Deserialize)]
struct AgeGroup {
    site: Column,
    size: Column,
    died_event: Column,
    born_ns: Column,
    /// The origin, thread, padding, address, first event and last time.
    rest: [Column; 6],
}

impl AgeGroup {
    fn of(blocks: &[&Lifetime]) -> Self {
        let column = |field: fn(&Lifetime) -> u64| Column::pack(blocks.iter().map(|it| field(it)));
        Self {
            site: column(|it| it.site.into()),
            size: column(|it| it.size),
            died_event: column(|it| it.died.event),
            born_ns: column(|it| it.born.ns),
            rest: [
                column(|it| it.origin as u64),
                column(|it| it.thread.into()),
                column(|it| it.padding.into()),
                column(|it| it.address),
                column(|it| it.born.event),
                column(|it| it.died.ns),
            ],
        }
    }
}

/// Stores the blocks that end in the span which starts at `start_ns`, after the `earlier` ones.
pub fn put(store: &mut Store, blocks: &[Lifetime], earlier: &[Span], start_ns: u64) -> Vec<Blob> {
    let ages = (1..).map(|group| (1usize << group) - 1).take_while(|&age| age <= earlier.len());
    let starts = ages.map(|age| earlier[earlier.len() - age].start.ns);
    let starts: Vec<u64> = [start_ns].into_iter().chain(starts).collect();
    let mut groups = Vec::new();
    for block in blocks {
        let group = starts.iter().filter(|&&start_ns| block.born.ns < start_ns).count();
        if group >= groups.len() {
            groups.resize_with(group + 1, Vec::new);
        }
        groups[group].push(block);
    }
    groups.iter().map(|group| store.put(&AgeGroup::of(group))).collect()
}

/// The change that each of a span's stored blocks makes by ending, with the event, in order.
pub fn endings(store: &Store, span: &Span) -> Result<Vec<(u64, Delta)>> {
    let mut endings = Vec::new();
    for &group in &span.freed_blocks {
        let AgeGroup { site, size, died_event, .. } = store.get(group)?;
        let blocks = died_event.unpack()?.into_iter().zip(site.unpack()?).zip(size.unpack()?);
        let freed = blocks.filter(|&((event, _), _)| event != Instant::NEVER.event);
        endings.extend(
            freed.map(|((at, site), size)| (at, Delta::new(site as u32, Reason::Ended, size))),
        );
    }
    Ok(endings)
}

/// Calls `visit` with the blocks that `span` frees and that were born by `born_by_ns`, which is
/// `age` spans earlier.
pub fn visit(
    store: &Store,
    span: &Span,
    (age, born_by_ns): (usize, u64),
    mut visit: impl FnMut(Lifetime),
) -> Result<()> {
    let youngest = (usize::BITS - age.leading_zeros()) as usize;
    for &group in span.freed_blocks.iter().skip(youngest) {
        let group: AgeGroup = store.get(group)?;
        let born_ns = group.born_ns.unpack()?;
        if born_ns.iter().all(|&ns| ns > born_by_ns) {
            continue;
        }
        let (site, size) = (group.site.unpack()?, group.size.unpack()?);
        let died_event = group.died_event.unpack()?;
        let [origin, thread, padding, address, born_event, died_ns] =
            group.rest.each_ref().map(Column::unpack);
        let (origin, thread, padding) = (origin?, thread?, padding?);
        let (address, born_event, died_ns) = (address?, born_event?, died_ns?);
        for (at, &ns) in born_ns.iter().enumerate().filter(|&(_, &ns)| ns <= born_by_ns) {
            visit(Lifetime {
                site: site[at] as u32,
                origin: Origin::ALL[origin[at] as usize],
                thread: thread[at] as u32,
                padding: padding[at] as u32,
                address: address[at],
                size: size[at],
                born: Instant { event: born_event[at], ns },
                died: Instant { event: died_event[at], ns: died_ns[at] },
            });
        }
    }
    Ok(())
}
