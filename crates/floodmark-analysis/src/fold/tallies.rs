//! The coarse timeline and the sums of copies, which no digest could tell.

use std::collections::BTreeMap;

use floodmark_format::{Event, EventKind, Folded, Outlined, PoolId};

use crate::replay::{Block, Cause, Held, Ledger, Observer};
use crate::timeline::{Series, Timeline};

pub(super) struct Tallies {
    timeline: Timeline,
    /// In the ledger's order.
    pools: Vec<Series>,
    copies: BTreeMap<[Option<PoolId>; 2], Held>,
}

impl Tallies {
    pub(super) fn new(start_ns: u64, ledger: &Ledger) -> Self {
        let pools = vec![Series::new(start_ns); ledger.pools.len()];
        Self { timeline: Timeline::new(start_ns), pools, copies: BTreeMap::new() }
    }

    pub(super) fn save(self, ledger: &Ledger, folded: &mut Folded) {
        let mut all = vec![(Outlined::Rss, &self.timeline.rss)];
        for (index, (pool, series)) in ledger.pools.iter().zip(&self.pools).enumerate() {
            all.push((Outlined::Pool(pool.id), series));
            let device = pool.device_index();
            if ledger.pools[..index].iter().all(|earlier| earlier.device_index() != device) {
                all.extend(self.timeline.device(device).map(|it| (Outlined::Device(pool.id), it)));
            }
        }
        let outline = |(of, series): (_, &Series)| series.outline(of, ledger.now.time_ns);
        folded.outlines = all.into_iter().filter_map(outline).collect();
        folded.copies = self.copies.into_iter().map(|(ends, sum)| (ends, sum.into())).collect();
    }

    #[inline]
    fn update(&mut self, ledger: &Ledger, pool: PoolId) {
        let index = ledger.pool_index(pool);
        self.pools[index].set(ledger.now.time_ns, ledger.pools[index].live.bytes);
    }
}

impl Observer for Tallies {
    #[inline]
    fn allocated(&mut self, ledger: &Ledger, block: &Block, cause: Cause) {
        self.timeline.allocated(ledger, block, cause);
        self.update(ledger, block.pool);
    }

    #[inline]
    fn freed(&mut self, ledger: &Ledger, block: &Block, cause: Cause) {
        self.timeline.freed(ledger, block, cause);
        self.update(ledger, block.pool);
    }

    fn event(&mut self, ledger: &Ledger, event: &Event) {
        self.timeline.event(ledger, event);
        match (event.kind, ledger.folded()) {
            (EventKind::Copy { from_pool, to_pool, bytes, .. }, _) => {
                *self.copies.entry([from_pool, to_pool]).or_default() += Held { bytes, blocks: 1 };
            }
            (EventKind::Checkpoint, Some(folded)) => {
                self.copies = folded.copies.iter().map(|&(ends, sum)| (ends, sum.into())).collect();
                for (series, pool) in self.pools.iter_mut().zip(&ledger.pools) {
                    series.restore(folded, |of| of == Outlined::Pool(pool.id), pool.live.bytes);
                }
            }
            _ => {}
        }
    }
}
