//! Follows which request owns each block, in a program that says so.

use std::collections::BTreeMap;

use floodmark_diagnosis::facts::{Known, Survivor, Unknown, outlived};
use floodmark_diagnosis::stable::{Outlived, OwnerStats};
use floodmark_format::{Amount, Catalog, Event, EventKind, Outcome, PoolId, TagId};
use foldhash::HashMap;

use crate::attribution::Attributor;
use crate::replay::{Block, Cause, Observer, ProcessState, SiteId};

/// What the owners of one pool held and left behind.
#[derive(Clone, Debug, Default)]
pub struct Ownership {
    /// By name.
    pub owners: Vec<OwnerStats>,
    /// Largest first.
    pub outlived: Vec<Outlived>,
}

struct OwnedBlock {
    owner: u64,
    site: SiteId,
    size: u64,
}

#[derive(Clone, Copy)]
struct End {
    outcome: Outcome,
    name: TagId,
    ended_as: u64,
    is_late: bool,
}

/// An owner that has a live block.
#[derive(Default)]
struct Owner {
    blocks: u64,
    end: Option<End>,
}

#[derive(Default)]
struct PoolOwners {
    blocks: HashMap<u64, OwnedBlock>,
    owners: HashMap<u64, Owner>,
    ends: u64,
    latest_name: TagId,
    stats: BTreeMap<String, OwnerStats>,
    /// The most ends by which each site's frees have followed their owner's.
    delays: HashMap<SiteId, u64>,
}

pub(crate) struct Owners<'a> {
    catalog: &'a Catalog,
    pools: HashMap<PoolId, PoolOwners>,
    is_in_teardown: bool,
}

fn name_of(catalog: &Catalog, tag: TagId) -> &str {
    catalog.tags[tag].label.as_deref().unwrap_or("owner")
}

impl<'a> Owners<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, pools: HashMap::default(), is_in_teardown: false }
    }

    pub fn of_pool(
        &self,
        attributor: &Attributor<'_>,
        end: &ProcessState,
        pool: PoolId,
    ) -> Known<Ownership> {
        let Some(own) = self.pools.get(&pool) else { return Ok(Ownership::default()) };
        end.checkpoint().map_or(Ok(()), |_| Err(Unknown::COMPACTED))?;
        let ids: Vec<_> = end.sites_of(pool).map(|(id, _)| id).collect();
        let describe = |(id, site): (SiteId, &crate::replay::Site)| {
            (attributor.line(site.stack, site.tag), own.delays.get(&id).copied())
        };
        let mut blocks: Vec<_> = own.blocks.values().collect();
        blocks.sort_by_key(|block| block.site);
        let survivors = blocks.into_iter().filter_map(|&OwnedBlock { owner, site, size }| {
            let End { outcome, name, ended_as, is_late } = own.owners.get(&owner)?.end?;
            let (site, name) = (ids.binary_search(&site).ok()?, name_of(self.catalog, name));
            Some(Survivor {
                site,
                owner,
                name,
                outcome,
                ended_as,
                held: Amount::block(size),
                is_late,
            })
        });
        let sites: Vec<_> = end.sites_of(pool).map(describe).collect();
        let outlived = outlived(&sites, survivors, own.ends);
        Ok(Ownership { owners: own.stats.values().cloned().collect(), outlived })
    }
}

impl PoolOwners {
    #[inline(never)]
    fn disown(&mut self, address: u64) {
        let Some(block) = self.blocks.remove(&address) else { return };
        let Some(owner) = self.owners.get_mut(&block.owner) else { return };
        if let Some(end) = owner.end {
            let delay = self.delays.entry(block.site).or_default();
            *delay = (self.ends - end.ended_as).max(*delay);
        }
        owner.blocks -= 1;
        if owner.blocks == 0 {
            self.owners.remove(&block.owner);
        }
    }
}

impl Observer for Owners<'_> {
    #[inline(always)]
    fn freed(&mut self, _: &ProcessState, block: &Block, _: Cause) {
        if !self.pools.is_empty()
            && !self.is_in_teardown
            && let Some(pool) = self.pools.get_mut(&block.pool)
        {
            pool.disown(block.address);
        }
    }

    fn event(&mut self, state: &ProcessState, event: &Event) {
        self.is_in_teardown |= event.kind == EventKind::Teardown;
        match event.kind {
            _ if self.is_in_teardown => {}
            EventKind::Own { pool, address, owner } => {
                let own = self.pools.entry(pool).or_default();
                own.disown(address);
                if let Some(Block { site, size, .. }) =
                    state.pool(pool).block(address).filter(|_| owner != 0)
                {
                    own.blocks.insert(address, OwnedBlock { owner, site, size });
                    own.owners.entry(owner).or_default().blocks += 1;
                }
            }
            EventKind::OwnerEnd { pool, owner, outcome, peak_bytes, tag } => {
                let own = self.pools.entry(pool).or_default();
                if let Some(peak_bytes) = peak_bytes {
                    let name = name_of(self.catalog, tag);
                    let stats = own.stats.entry(name.to_owned()).or_default();
                    name.clone_into(&mut stats.name);
                    stats.add(outcome, peak_bytes);
                    (own.ends, own.latest_name) = (own.ends + 1, tag);
                }
                if let Some(Owner { end, .. }) = own.owners.get_mut(&owner) {
                    let (name, ended_as) = (own.latest_name, own.ends);
                    let end = end.get_or_insert(End { outcome, name, ended_as, is_late: false });
                    end.is_late |= peak_bytes.is_none();
                }
            }
            _ => {}
        }
    }
}
