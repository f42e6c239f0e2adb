//! What a ledger gives to a checkpoint, and takes from one.

use floodmark_format::{Allocation, Amount, Folded, FoldedMapping, FoldedPool, FoldedSite};

use super::{Held, Ledger, Moment, SiteId};

impl Ledger {
    /// The process's checkpoint, once the replay has passed it.
    pub fn folded(&self) -> Option<&Folded> {
        self.checkpoint.as_deref().filter(|_| self.checkpoint_at.is_some())
    }

    /// Whether the process has a checkpoint that is yet to come.
    pub fn is_in_digest(&self) -> bool {
        self.checkpoint.is_some() && self.checkpoint_at.is_none()
    }

    /// Whether an instant that has passed lies in a digest, whose blocks are all there only at
    /// peaks and failures.
    pub fn is_folded_at(&self, moment: Moment) -> bool {
        self.checkpoint_at.is_some_and(|checkpoint| moment < checkpoint)
    }

    /// How many events the process has had, the folded ones included.
    pub fn event_count(&self) -> u64 {
        let since = self.now.events - self.checkpoint_at.map_or(0, |at| at.events);
        since.saturating_add(self.folded().map_or(0, |folded| folded.events))
    }

    /// The ledger's site for each of the checkpoint's.
    pub(crate) fn folded_sites(&self) -> impl Iterator<Item = (SiteId, &FoldedSite)> {
        let sites = self.checkpoint.iter().flat_map(|folded| &folded.sites);
        self.checkpoint_sites.iter().copied().zip(sites)
    }

    /// Keeps the sites in the order that the whole run met them in.
    pub(super) fn expect_checkpoint(&mut self) {
        for &FoldedSite { pool, stack, tag, .. } in self.checkpoint.iter().flat_map(|f| &f.sites) {
            let site = self.sites.intern(&Allocation { pool, stack, tag, ..Allocation::default() });
            self.checkpoint_sites.push(site);
        }
    }

    pub(super) fn pass_checkpoint(&mut self) {
        let Some(folded) = self.checkpoint.clone() else { return };
        self.checkpoint_at = Some(self.now);
        for counts in &folded.pools {
            let index = self.pool_index(counts.pool);
            let pool = &mut self.pools[index];
            (pool.allocations, pool.frees) = (counts.allocations, counts.frees);
            (pool.failures, pool.overwritten) = (counts.failures, counts.overwritten);
            pool.unmatched_frees = counts.unmatched_frees;
            let count = |class| counts.size_histogram.get(class).copied().unwrap_or(0);
            pool.size_histogram = std::array::from_fn(count);
        }
        for (id, site) in self.checkpoint_sites.iter().zip(&folded.sites) {
            self.sites.all[id.index()].allocated += site.allocated.into();
        }
        self.address_space.restore(&folded.mappings);
    }

    pub(crate) fn pool_counts(&self) -> Vec<FoldedPool> {
        let counts = self.pools.iter().map(|pool| FoldedPool {
            pool: pool.id,
            allocations: pool.allocations,
            frees: pool.frees,
            failures: pool.failures,
            unmatched_frees: pool.unmatched_frees,
            overwritten: pool.overwritten,
            size_histogram: pool.size_histogram.to_vec(),
        });
        counts.collect()
    }

    pub(crate) fn mappings(&self) -> Vec<FoldedMapping> {
        self.address_space.save()
    }
}

impl From<Held> for Amount {
    fn from(Held { bytes, blocks }: Held) -> Self {
        Self { bytes, blocks }
    }
}
