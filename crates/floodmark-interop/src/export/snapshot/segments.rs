//! One pool's final state: segments, each tiled by its live and inactive blocks.

use std::io;

use floodmark_analysis::replay::{Block, Segment};
use floodmark_format::{Catalog, Coverage, StackId, Tag};
use foldhash::HashSet;

use super::history::{End, own_segment_bytes};
use super::pickler::Pickler;
use crate::opcodes::APPEND;

/// A live block, or the free range between two.
struct Tile<'a> {
    address: u64,
    size: u64,
    block: Option<&'a Block>,
}

pub fn write(catalog: &Catalog, device: u16, end: &End, pickler: &mut Pickler) -> io::Result<()> {
    let pool = end.state.pool(end.pool);
    let pending: HashSet<u64> = pool.pending_blocks().map(|block| block.address).collect();
    for (segment, blocks) in group(end) {
        let tiles = tiles(end, &segment, &blocks);
        let (mut allocated, mut active, mut requested) = (0, 0, 0);
        for (size, block) in
            tiles.iter().filter_map(|tile| Some((i128::from(tile.size), tile.block?)))
        {
            allocated += if pending.contains(&block.address) { 0 } else { size };
            active += size;
            requested += i128::from(block.size);
        }
        let tag = &catalog.tags[segment.tag];
        let is_small = tag.size_class.as_deref() == Some(Tag::SMALL);
        pickler.dict(|pickler| {
            pickler.word("device").int(device).word("address").int(segment.range.start);
            pickler.word("total_size").int(segment.range.end - segment.range.start);
            pickler.word("allocated_size").int(allocated).word("active_size").int(active);
            pickler.word("requested_size").int(requested);
            pickler.word("stream").int(tag.stream.unwrap_or(0));
            pickler.word("segment_type").word(if is_small { Tag::SMALL } else { Tag::LARGE });
            pickler.word("segment_pool_id").pool_id(catalog, segment.tag);
            pickler.word("is_expandable").boolean(end.is_expandable).frames(catalog, segment.stack);
            pickler.word("blocks").list(|pickler| {
                for &Tile { address, size, block } in &tiles {
                    let state = match block {
                        None => "inactive",
                        Some(block) if pending.contains(&block.address) => "active_pending_free",
                        Some(_) => "active_allocated",
                    };
                    let stack = block.map_or(StackId::EMPTY, |b| end.state.site(b.site).stack);
                    pickler.dict(|pickler| {
                        pickler.word("address").int(address).word("size").int(size);
                        pickler.word("requested_size").int(block.map_or(0, |block| block.size));
                        pickler.word("state").word(state).frames(catalog, stack);
                    });
                }
            });
        });
        pickler.op(APPEND).drain()?;
    }
    Ok(())
}

/// Each run of segments with its blocks, by address. A block outside every segment becomes a
/// segment.
fn group(end: &End) -> Vec<(Segment, Vec<Block>)> {
    let pool = end.state.pool(end.pool);
    let mut groups: Vec<(Segment, Vec<Block>)> = Vec::new();
    if pool.coverage.has(Coverage::ADDRESSES) {
        let mut segments = pool.segments.iter();
        let run = |range: std::ops::Range<u64>| {
            let first = segments.find(|segment| segment.range.start == range.start)?;
            Some((Segment { range, ..first }, Vec::new()))
        };
        groups.extend(pool.segments.runs().into_iter().filter_map(run));
    }
    let runs = groups.len();
    for block in pool.blocks_by_address() {
        let at = groups[..runs].partition_point(|(run, _)| run.range.end <= block.address);
        match groups[..runs].get_mut(at).filter(|(run, _)| run.range.start <= block.address) {
            Some((_, blocks)) => blocks.push(block),
            None => {
                let (start, site) = (end.addresses.of(&block), end.state.site(block.site));
                let range = start..start.saturating_add(own_segment_bytes(&block));
                groups.push((Segment { range, stack: site.stack, tag: site.tag }, vec![block]));
            }
        }
    }
    groups
}

fn tiles<'a>(end: &End, segment: &Segment, blocks: &'a [Block]) -> Vec<Tile<'a>> {
    let mut tiles = Vec::new();
    let mut covered_to = segment.range.start;
    let free = |address: u64, end: u64| {
        (address < end).then(|| Tile { address, size: end - address, block: None })
    };
    for (at, block) in blocks.iter().enumerate() {
        let address = end.addresses.of(block);
        let next = blocks.get(at + 1).map_or(segment.range.end, |next| next.address);
        let size = own_segment_bytes(block).min(next - address);
        tiles.extend(free(covered_to, address));
        tiles.push(Tile { address, size, block: Some(block) });
        covered_to = address + size;
    }
    tiles.extend(free(covered_to, segment.range.end));
    tiles
}
