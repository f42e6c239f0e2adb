//! A word for each address, in a radix tree. It has no lock, so a signal handler may interrupt it
//! or jump out of it, and a forked child inherits it whole.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use floodmark_record::Pages;

const NODE_BITS: u32 = 9;
const NODE_LEN: usize = 1 << NODE_BITS;
const NODE_BYTES: usize = size_of::<Node>();
/// Five levels have a key for every eighth byte of the address space.
const ROOT_SHIFT: u32 = 4 * NODE_BITS;
const NODES_PER_CHUNK: usize = 16;
/// For all trees together.
const MAX_BYTES: usize = 512 << 20;

/// A leaf holds values. Any other node holds 0 or the address of a node, which is never freed.
type Node = [AtomicU64; NODE_LEN];

/// Every key starts with the value 0.
pub(super) struct Shadow(Node);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Ascending,
    Descending,
}

type Visitor<'a> = dyn FnMut(u64, u64) -> ControlFlow<()> + 'a;

impl Shadow {
    pub(super) const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; NODE_LEN])
    }

    /// A key's value, unless none near it was ever set.
    #[inline]
    pub(super) fn get(&self, key: u64) -> Option<&AtomicU64> {
        self.descend(key, child)
    }

    /// A key's value, unless there is no memory for it.
    #[inline]
    pub(super) fn get_or_add(&self, key: u64) -> Option<&AtomicU64> {
        self.descend(key, |slot| child(slot).or_else(|| add_child(slot)))
    }

    #[inline(always)]
    fn descend(&self, key: u64, next: impl Fn(&AtomicU64) -> Option<&Node>) -> Option<&AtomicU64> {
        let mut slot = self.0.get((key >> ROOT_SHIFT) as usize)?;
        for level in (0..ROOT_SHIFT / NODE_BITS).rev() {
            slot = next(slot)?.get((key >> (level * NODE_BITS)) as usize % NODE_LEN)?;
        }
        Some(slot)
    }

    /// Passes each of some keys whose value is not 0, and that value.
    pub(super) fn visit(&self, keys: Range<u64>, order: Order, visitor: &mut Visitor<'_>) {
        let _ = visit(&self.0, (0, ROOT_SHIFT), &keys, order, visitor);
    }

    pub(super) fn for_each(&self, mut visitor: impl FnMut(u64, u64)) {
        self.visit(0..u64::MAX, Order::Ascending, &mut |key, value| {
            visitor(key, value);
            ControlFlow::Continue(())
        });
    }
}

fn visit(
    node: &Node,
    (first_key, shift): (u64, u32),
    keys: &Range<u64>,
    order: Order,
    visitor: &mut Visitor<'_>,
) -> ControlFlow<()> {
    let index_of = |key: u64| (key.saturating_sub(first_key) >> shift).min(NODE_LEN as u64 - 1);
    let (low, high) = (index_of(keys.start), index_of(keys.end));
    for step in low..=high {
        let index = if order == Order::Ascending { step } else { high - (step - low) };
        let (key, Some(slot)) = (first_key + (index << shift), node.get(index as usize)) else {
            continue;
        };
        match slot.load(Relaxed) {
            0 => {}
            value if shift == 0 && keys.contains(&key) => visitor(key, value)?,
            _ if shift == 0 => {}
            _ => child(slot).map_or(ControlFlow::Continue(()), |child| {
                visit(child, (key, shift - NODE_BITS), keys, order, visitor)
            })?,
        }
    }
    ControlFlow::Continue(())
}

/// `slot` is not in a leaf.
#[inline(always)]
fn child(slot: &AtomicU64) -> Option<&Node> {
    // SAFETY: such a slot holds 0 or the address of a node.
    unsafe { (slot.load(Acquire) as *const Node).as_ref() }
}

#[cold]
fn add_child(slot: &AtomicU64) -> Option<&Node> {
    // The loser of a race leaks one untouched page.
    let _ = slot.compare_exchange(0, new_node()? as u64, AcqRel, Acquire);
    child(slot)
}

fn new_node() -> Option<usize> {
    /// The next unused node's address, with the count of unused nodes in its low bits.
    static UNUSED: AtomicUsize = AtomicUsize::new(0);
    static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);
    let take =
        |unused: usize| (!unused.is_multiple_of(NODE_BYTES)).then(|| unused + NODE_BYTES - 1);
    if let Ok(unused) = UNUSED.fetch_update(Relaxed, Relaxed, take) {
        return Some(unused - unused % NODE_BYTES);
    }
    let bytes = NODES_PER_CHUNK * NODE_BYTES;
    (MAPPED_BYTES.fetch_add(bytes, Relaxed) < MAX_BYTES).then_some(())?;
    let start = Pages::<u8>::new(bytes)?.leak().as_mut_ptr() as usize;
    UNUSED.store(start + NODE_BYTES + NODES_PER_CHUNK - 1, Relaxed);
    Some(start)
}
