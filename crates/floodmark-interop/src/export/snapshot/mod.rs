//! A PyTorch memory snapshot, in which each chosen pool is a device.

mod history;
mod pickler;
mod segments;

use std::collections::BTreeMap;
use std::io::Write;

use floodmark_format::{Catalog, Pool, PoolId, StackId, TagId};

use self::pickler::{Pickler, Shared};
use super::{Result, Selection, function_name};
use crate::opcodes::{APPEND, EMPTY_DICT, EMPTY_LIST, SETITEM, STOP, TUPLE2};

/// Writes the chosen pools, and returns the index of the device that each became.
pub fn torch_snapshot(
    selection: &Selection<'_>,
    out: &mut dyn Write,
) -> Result<BTreeMap<u16, PoolId>> {
    selection.require_blocks(true)?;
    let devices = device_indices(selection);
    let mut pickler = Pickler::new(out);
    pickler.op(EMPTY_DICT).word("device_traces").op(EMPTY_LIST);
    let mut ends = Vec::new();
    for index in 0..=devices.keys().max().copied().unwrap_or(0) {
        pickler.op(EMPTY_LIST);
        if let Some(&pool) = devices.get(&index) {
            ends.push((index, history::write(selection.trace, pool, &mut pickler)?));
        }
        pickler.op(APPEND);
    }
    pickler.op(SETITEM).word("segments").op(EMPTY_LIST);
    for (index, end) in &ends {
        segments::write(selection.catalog, *index, end, &mut pickler)?;
    }
    pickler.op(SETITEM);
    let mut pools = selection.pools().map(|(_, pool)| pool);
    if let Some(pool) = pools.find(|pool| pool.properties.contains_key("max_split_size")) {
        pickler.word("allocator_settings").dict(|pickler| settings(pool, pickler)).op(SETITEM);
    }
    pickler.op(STOP).drain()?;
    Ok(devices)
}

/// Pools keep their CUDA or HIP device numbers only if every pool has a distinct one.
fn device_indices(selection: &Selection<'_>) -> BTreeMap<u16, PoolId> {
    let own = |(id, pool): (_, &Pool)| {
        let number = ["cuda:", "hip:"].iter().find_map(|it| pool.device.strip_prefix(it))?;
        Some((number.parse().ok()?, id))
    };
    let kept: BTreeMap<_, _> = selection.pools().filter_map(own).collect();
    if kept.len() == selection.pools().count() {
        kept
    } else {
        (0..=u16::MAX).zip(selection.pools().map(|(id, _)| id)).collect()
    }
}

/// Restores the types and the nesting that a pool's properties had in PyTorch.
fn settings(pool: &Pool, pickler: &mut Pickler) {
    let value = |pickler: &mut Pickler, text: &str| match (text, text.parse::<i64>(), text.parse())
    {
        ("True" | "False", ..) => _ = pickler.boolean(text == "True"),
        (_, Ok(whole), _) => _ = pickler.int(whole),
        (_, _, Ok(real)) => _ = pickler.float(real),
        _ => _ = pickler.text(text),
    };
    let mut nested: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (key, text) in pool.properties.iter().filter(|(key, _)| *key != Pool::CONTIGUOUS_SEGMENTS) {
        match key.split_once('.') {
            Some((outer, inner)) => nested.entry(outer).or_default().push((inner, text)),
            None => value(pickler.text(key), text),
        }
    }
    for (outer, items) in nested {
        pickler
            .text(outer)
            .dict(|pickler| items.iter().for_each(|(key, text)| value(pickler.text(key), text)));
    }
}

impl Pickler<'_> {
    fn frames(&mut self, catalog: &Catalog, stack: StackId) -> &mut Self {
        let frame = |pickler: &mut Self, id| {
            let frame = catalog.stacks.frame(id);
            pickler.dict(|pickler| {
                pickler.word("name").text(&function_name(frame));
                pickler.word("filename").text(frame.file.as_deref().unwrap_or("??"));
                pickler.word("line").int(frame.line.unwrap_or(0));
            });
        };
        self.word("frames").shared(Shared::Stack(stack.0), |pickler| {
            pickler.list(|pickler| {
                for id in catalog.stacks.frame_ids(stack) {
                    pickler.shared(Shared::Frame(id.0), |pickler| frame(pickler, id));
                }
            });
        })
    }

    /// A private pool's id is a pair; PyTorch's default pool is `(0, 0)`.
    fn pool_id(&mut self, catalog: &Catalog, tag: TagId) -> &mut Self {
        let parse = |arena: &str| {
            let (a, b) = arena.strip_prefix('(')?.strip_suffix(')')?.split_once(", ")?;
            Some((a.parse::<u64>().ok()?, b.parse::<u64>().ok()?))
        };
        let (a, b) = catalog.tags[tag].arena.as_deref().and_then(parse).unwrap_or_default();
        self.int(a).int(b).op(TUPLE2)
    }
}
