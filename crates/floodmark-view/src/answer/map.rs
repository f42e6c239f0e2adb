//! A pool's segments at an instant: their holes, and the blocks that keep them from being freed.

use std::cmp::Reverse;
use std::ops::Range;

use floodmark_diagnosis::layout::{Layout, PlacedBlock, SegmentLayout};
use floodmark_format::{Coverage, StackId, TagId};
use foldhash::HashMap;

use super::QueryContext;
use super::selection::Selection;
use crate::index::Lifetime;
use crate::query::{SegmentOrder, When};
use crate::schema::{AddressMap, Piece, PinningSite, Segment, external};
use crate::{Error, Result};

const USUAL_SEGMENTS: usize = 200;
const MAX_SEGMENTS: usize = 3200;
/// Neighbouring blocks within `1 / RESOLUTION` of a segment are drawn as one piece.
const RESOLUTION: u64 = 500;

fn extent(block: &Lifetime) -> Range<u64> {
    block.address..block.address.saturating_add(block.size).saturating_add(block.padding.into())
}

fn len(range: &Range<u64>) -> u64 {
    range.end - range.start
}

fn sum(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

/// Runs of a segment's blocks, each with its largest.
fn pieces(range: &Range<u64>, blocks: &[Lifetime]) -> Vec<(Range<u64>, usize, Lifetime)> {
    let mut pieces: Vec<(Range<u64>, usize, Lifetime)> = Vec::new();
    for block in blocks {
        let end = extent(block).end.min(range.end);
        match pieces.last_mut() {
            Some((run, count, largest)) if end - run.start < len(range) / RESOLUTION => {
                (run.end, *count) = (end.max(run.end), *count + 1);
                *largest = if block.size > largest.size { *block } else { *largest };
            }
            _ => pieces.push((block.address..end, 1, *block)),
        }
    }
    pieces
}

pub fn map(
    cx: &QueryContext<'_>,
    when: When,
    order: SegmentOrder,
    limit: Option<usize>,
) -> Result<AddressMap> {
    let (&[pool], Selection::After(event)) = (&cx.pool_set.pools[..], cx.selection(when)?) else {
        return Err(Error::NoSuch("address map"));
    };
    let (id, described) = cx.names.pools[pool];
    let reserved = cx.reader.segments((pool, id), event)?;
    let mut blocks = Vec::new();
    cx.live_after(event, |block| blocks.push(*block))?;
    blocks.sort_unstable_by_key(|block| block.address);
    let (mut lines, mut line_of_site) = (HashMap::default(), HashMap::default());
    let place = |block: &Lifetime| {
        let line = *line_of_site.entry(block.site).or_insert_with(|| {
            let site = cx.names.entry(block.site);
            let key = cx.names.attributor.line(StackId(site.stack), TagId(site.tag)).key();
            *lines.entry(key).or_insert(block.site as usize)
        });
        let &Lifetime { address, size, padding, .. } = block;
        PlacedBlock { address, size, padding: padding.into(), line }
    };
    let layout = Layout::measure(&reserved.runs(), blocks.iter().map(place).collect());
    let fragmentation = layout.fragmentation(described.coverage.has(Coverage::PADDING));

    let mut segments = Vec::from_iter(&layout.segments);
    let count = segments.len();
    let empty = segments.iter().filter(|segment| segment.pins.is_empty());
    let cached_bytes: u64 = empty.map(|segment| len(&segment.range)).sum();
    segments.sort_by_key(|it| match order {
        SegmentOrder::Pinned if it.pins.is_empty() => Reverse((0, 0)),
        SegmentOrder::Pinned | SegmentOrder::Free => Reverse((it.free_bytes, len(&it.range))),
        SegmentOrder::Hole => Reverse((it.largest_free_bytes, len(&it.range))),
        SegmentOrder::Size => Reverse((len(&it.range), it.free_bytes)),
        SegmentOrder::Address => Reverse((0, 0)),
    });
    segments.truncate(limit.unwrap_or(USUAL_SEGMENTS).min(MAX_SEGMENTS));
    let pinning = |segments: &[&SegmentLayout]| {
        let pins = layout.worst_pins(segments);
        let (site, bytes) = (pins.first()?.line as u32, sum(pins.iter().map(|pin| pin.size)));
        Some(PinningSite { key: cx.names.widest_key(site), site, bytes })
    };
    let pinned_by = pinning(&layout.pinned());

    let tags: HashMap<_, _> = reserved.iter().map(|part| (part.range.start, part.tag)).collect();
    let (mut listed, mut sites) =
        (Vec::new(), Vec::from_iter(pinned_by.as_ref().map(|pin| pin.site)));
    for &segment in &segments {
        let (start, pieces) =
            (segment.range.start, pieces(&segment.range, &blocks[segment.pins.clone()]));
        let pin = pinning(&[segment]);
        let largest: Vec<Lifetime> = pieces.iter().map(|&(_, _, largest)| largest).collect();
        sites
            .extend(largest.iter().map(|block| block.site).chain(pin.as_ref().map(|pin| pin.site)));
        let pieces =
            pieces.into_iter().zip(cx.listed(&largest)?).map(|((run, count, _), block)| {
                let (offset, bytes) = (run.start - start, len(&run));
                Piece { offset, bytes, count, block }
            });
        let tag = &cx.names.catalog.tags[tags[&start]];
        listed.push(Segment {
            address: format!("{start:#x}"),
            bytes: len(&segment.range),
            free_bytes: segment.free_bytes,
            largest_free_bytes: segment.largest_free_bytes,
            blocks: segment.pins.len(),
            stream: tag.stream.filter(|&stream| stream != 0).map(|stream| format!("{stream:#x}")),
            arena: tag.arena.clone(),
            pinned_by: pin,
            pieces: pieces.collect(),
        });
    }
    let (reserved_bytes, live_bytes) =
        (reserved.bytes(), sum(blocks.iter().map(|block| block.size)));
    Ok(AddressMap {
        reserved_bytes,
        live_bytes,
        rounding_bytes: reserved_bytes
            .wrapping_sub(live_bytes)
            .wrapping_sub(fragmentation.free_bytes) as i64,
        pinned_by,
        cached_bytes,
        stranded_bytes: fragmentation.free_bytes.saturating_sub(cached_bytes),
        fragmentation: external(fragmentation),
        count,
        segments: listed,
        names: cx.legend(sites)?,
    })
}
