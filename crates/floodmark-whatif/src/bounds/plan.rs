//! A static placement: each block in turn at the lowest offset that is free all its life.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How many ranges a whole placement may scan. After that, each block goes above all the others.
const MAX_RANGES_SCANNED: u64 = 60_000_000;
const MAX_ITEMS_FOR_ALL_ORDERS: usize = 100_000;

/// A block that is live from the instant `allocated` until just before `freed`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Item {
    pub size: u64,
    pub allocated: u32,
    pub freed: u32,
}

/// Sorted ranges of offsets that neither overlap nor touch.
#[derive(Clone, Default)]
struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    /// Returns whether anything was added.
    fn add(&mut self, start: u64, end: u64) -> bool {
        let from = self.0.partition_point(|&(_, old_end)| old_end < start);
        let to = self.0.partition_point(|&(old_start, _)| old_start <= end);
        if from == to {
            self.0.insert(from, (start, end));
            return true;
        }
        let joined = (start.min(self.0[from].0), end.max(self.0[to - 1].1));
        self.0.drain(from + 1..to);
        std::mem::replace(&mut self.0[from], joined) != joined
    }
}

/// A segment tree over instants. Node 1 is the root, and node `leaves` is instant 0.
struct Occupancy {
    leaves: usize,
    /// For each node, the offsets of the items whose [`cover`](Self::cover) includes the node.
    throughout: Vec<Ranges>,
    /// For each node, the union of `throughout` over the node and its descendants.
    sometime: Vec<Ranges>,
}

impl Occupancy {
    /// The fewest nodes that together span an item's lifetime.
    fn cover(&self, item: &Item, nodes: &mut Vec<usize>) {
        nodes.clear();
        let (mut low, mut high) =
            (self.leaves + item.allocated as usize, self.leaves + item.freed as usize);
        while low < high {
            nodes.extend((low % 2 == 1).then_some(low));
            nodes.extend((high % 2 == 1).then(|| high - 1));
            (low, high) = (low.div_ceil(2), high / 2);
        }
    }

    /// Sets whose union is every offset in use at some instant of the item's lifetime.
    fn taken(&self, item: &Item, cover: &[usize]) -> Vec<&[(u64, u64)]> {
        let mut sets: Vec<_> = cover.iter().map(|&node| &*self.sometime[node].0).collect();
        let [mut low, mut high] =
            [item.allocated, item.freed - 1].map(|at| self.leaves + at as usize);
        while low > 1 {
            (low, high) = (low / 2, high / 2);
            sets.push(&self.throughout[low].0);
            sets.extend((high != low).then(|| &*self.throughout[high].0));
        }
        sets.retain(|set| !set.is_empty());
        sets
    }

    fn occupy(&mut self, cover: &[usize], start: u64, end: u64) {
        for &node in cover {
            if node < self.leaves {
                self.throughout[node].add(start, end);
            }
            let mut above = node;
            while above > 0 && self.sometime[above].add(start, end) {
                above /= 2;
            }
        }
    }
}

/// The lowest offset at which `size` bytes overlap none of `sets`.
fn lowest_gap(mut sets: Vec<&[(u64, u64)]>, size: u64, work: &mut u64) -> u64 {
    let mut offset = 0;
    while *work > 0 {
        let before = offset;
        for set in &mut sets {
            let blocking = set.iter().take_while(|&&(start, end)| {
                let blocks = start < offset + size;
                offset = if blocks { offset.max(end) } else { offset };
                blocks
            });
            let passed = blocking.count();
            *set = &set[passed..];
            *work = work.saturating_sub(1 + passed as u64 / 4);
        }
        if offset == before {
            return offset;
        }
        sets.retain(|set| !set.is_empty());
    }
    sets.iter().filter_map(|set| set.last()).fold(offset, |top, &(_, end)| top.max(end))
}

/// Which blocks are placed first. None is best for every program.
#[derive(Clone, Copy, Debug)]
enum Order {
    /// Blocks that last nearly the whole trace, and then the rest, each largest first.
    Size,
    /// The longest lived.
    Lifetime,
    /// The last to be freed, which packs stack-like lifetimes well.
    FreeTime,
}

/// The size of the smallest arena among the placements that pass the check.
pub(super) fn smallest_arena(items: &[Item]) -> Option<u64> {
    let orders = [Order::Size, Order::Lifetime, Order::FreeTime];
    let tried = if items.len() <= MAX_ITEMS_FOR_ALL_ORDERS { &orders[..] } else { &orders[..1] };
    tried.iter().filter_map(|&order| check(items, &place(items, order))).min()
}

/// The offset of each item.
fn place(items: &[Item], order: Order) -> Vec<u64> {
    let leaves =
        items.iter().map(|item| item.freed as usize).max().unwrap_or(0).next_power_of_two();
    let (throughout, sometime) =
        (vec![Ranges::default(); leaves], vec![Ranges::default(); 2 * leaves]);
    let mut occupancy = Occupancy { leaves, throughout, sometime };
    let end = items.iter().map(|item| item.freed).max().unwrap_or(0);
    let mut sorted: Vec<_> = (0..items.len()).collect();
    sorted.sort_by_key(|&index| {
        let Item { size, allocated, freed } = items[index];
        Reverse(match order {
            Order::Size => (u32::from(freed - allocated > end - end / 8), size),
            Order::Lifetime => ((freed - allocated).ilog2(), size),
            Order::FreeTime => (freed, size),
        })
    });

    let mut offsets = vec![0; items.len()];
    let (mut cover, mut work) = (Vec::new(), MAX_RANGES_SCANNED);
    for index in sorted {
        let item = &items[index];
        occupancy.cover(item, &mut cover);
        offsets[index] = lowest_gap(occupancy.taken(item, &cover), item.size, &mut work);
        occupancy.occupy(&cover, offsets[index], offsets[index] + item.size);
    }
    offsets
}

/// The arena's size, if no two items that are live together overlap.
fn check(items: &[Item], offsets: &[u64]) -> Option<u64> {
    let changes = items.iter().enumerate();
    let changes = changes.flat_map(|(i, item)| [(item.freed, false, i), (item.allocated, true, i)]);
    let mut changes: Vec<_> = changes.collect();
    changes.sort_unstable();
    let (mut live, mut arena) = (BTreeMap::new(), 0);
    for (_, is_birth, index) in changes {
        let (start, end) = (offsets[index], offsets[index] + items[index].size);
        if !is_birth {
            live.remove(&start);
        } else if live.range(..end).next_back().is_some_and(|(_, &other_end)| other_end > start) {
            return None;
        } else {
            live.insert(start, end);
            arena = end.max(arena);
        }
    }
    Some(arena)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_check_refuses_an_overlap_in_both_time_and_space() {
        let items =
            [Item { size: 4, allocated: 0, freed: 2 }, Item { size: 4, allocated: 1, freed: 3 }];
        assert_eq!(check(&items, &[0, 4]), Some(8));
        assert_eq!(check(&items, &[3, 0]), None);
        assert_eq!(check(&[items[0], Item { allocated: 2, ..items[1] }], &[0, 0]), Some(4));
    }

    #[test]
    fn with_no_work_left_a_block_goes_on_top() {
        let sets: [&[(u64, u64)]; 2] = [&[(0, 2), (9, 12)], &[(2, 4)]];
        assert_eq!(lowest_gap(sets.to_vec(), 5, &mut 100), 4);
        assert_eq!(lowest_gap(sets.to_vec(), 5, &mut 0), 12);
    }

    proptest! {
        #[test]
        fn no_block_could_sit_lower(lifetimes in prop::collection::vec((1..20u64, 0..30u32, 1..30u32), 0..40)) {
            let item = |&(size, allocated, life)| Item { size, allocated, freed: allocated + life };
            let items: Vec<_> = lifetimes.iter().map(item).collect();
            let offsets = place(&items, Order::Size);
            prop_assert!(check(&items, &offsets).is_some());
            for index in (0..items.len()).filter(|&index| offsets[index] > 0) {
                let mut lower = offsets.clone();
                lower[index] -= 1;
                prop_assert_eq!(check(&items, &lower), None);
            }
        }
    }
}
