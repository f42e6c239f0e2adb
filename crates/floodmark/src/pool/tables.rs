//! One shard's live blocks: a slab for handles and a map for addresses.

use crate::snapshot::{BlockOwner, HANDLE_BIT, Histogram, LiveBlock, Misuse};
use foldhash::HashMap;

use super::claims::{Claims, PoolAccess};
use super::detail::{Detail, Sharing};
use super::handle::{Block, Form};
use super::sites::Sites;
use crate::counters::Peak;

pub(crate) const SHARDS: usize = 16;

// A slot's id, from the top: 1 bit set, 31 of generation, 28 of index and 4 of shard.
const SHARD_BITS: u32 = SHARDS.ilog2();
const MAX_SLOTS: usize = 1 << (32 - SHARD_BITS);
const GENERATION_MASK: u32 = u32::MAX >> 1;
const CLAIM_BIT: u32 = 1 << 31;

/// One live block.
#[derive(Clone, Default)]
pub(super) struct Record {
    pub size: u64,
    /// Packed, as is `site`, to keep a record at 40 bytes.
    born_ns: u64,
    site: u32,
    /// Its thread or, with [`CLAIM_BIT`], the claim that tells its thread and its owner.
    maker: u32,
    pub padding: u32,
    /// In a slot, odd while it is live.
    generation: u32,
    pub detail: Option<Box<Detail>>,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Tables {
    pub(super) resets: u32,
    /// The allocations until the pool's sites are next sampled.
    pub(super) until_sample: u64,
    slots: Vec<Record>,
    vacant: Vec<u32>,
    addresses: HashMap<u64, Record>,
    pub(super) sites: Sites,
    pub(super) lifetimes: Histogram,
    pub(super) misuse: Misuse,
    pub(super) claims: Claims,
    /// Whether the program has reported an access, and not only copies.
    pub(super) has_accesses: bool,
}

impl Record {
    #[inline]
    pub fn new(size: u64, born_ns: Option<u64>, site: Option<u32>) -> Self {
        let (born_ns, site) = (born_ns.unwrap_or(u64::MAX), site.unwrap_or(u32::MAX));
        Self { size, born_ns, site, ..Self::default() }
    }

    #[inline]
    pub fn set_maker(&mut self, thread: u32, claim: Option<u32>) {
        self.maker = claim.map_or(thread & !CLAIM_BIT, |claim| claim | CLAIM_BIT);
    }

    #[inline]
    pub fn claim(&self) -> Option<u32> {
        (self.maker & CLAIM_BIT != 0).then_some(self.maker & !CLAIM_BIT)
    }

    pub fn sharing(&self) -> Sharing {
        self.detail.as_ref().map(|detail| detail.sharing).unwrap_or_default()
    }

    pub fn without_detail(&self) -> Self {
        Self { detail: None, ..*self }
    }

    #[inline]
    pub fn site(&self) -> Option<u32> {
        Some(self.site).filter(|&site| site != u32::MAX)
    }

    #[inline]
    pub fn born_ns(&self) -> Option<u64> {
        Some(self.born_ns).filter(|&born_ns| born_ns != u64::MAX)
    }

    #[inline]
    pub fn age_ns(&self, now_ns: Option<u64>) -> Option<u64> {
        Some(now_ns?.saturating_sub(self.born_ns()?))
    }
}

impl Tables {
    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.slots.len() < MAX_SLOTS || !self.vacant.is_empty()
    }

    /// Returns the block's form and id.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        shard: usize,
        address: Option<u64>,
        record: Record,
    ) -> (Form, u64) {
        if let Some(address) = address {
            self.addresses.insert(address, record);
            return (Form::Address, address);
        }
        let index = self.vacant.pop().map_or(self.slots.len(), |index| index as usize);
        if index == self.slots.len() {
            self.slots.push(Record::default());
        }
        let generation = (self.slots[index].generation + 1) & GENERATION_MASK;
        self.slots[index] = Record { generation, ..record };
        (Form::Slot, slot_id(shard, index, generation))
    }

    /// A live block, with the sites that it refers to.
    #[inline(always)]
    pub(super) fn find(&mut self, block: Block) -> Option<(&mut Record, &mut Sites)> {
        let record = match block.form() {
            Form::Slot => {
                let generation = (block.key >> 32) as u32 & GENERATION_MASK;
                self.slots.get_mut(slot_index(block.key)).filter(|r| r.generation == generation)
            }
            _ => self.addresses.get_mut(&block.key),
        };
        Some((record?, &mut self.sites))
    }

    /// Takes out a block that [`Tables::find`] has found.
    #[inline(always)]
    pub(super) fn take(&mut self, block: Block) -> Record {
        if block.form() == Form::Slot {
            let index = slot_index(block.key);
            self.vacant.push(index as u32);
            let slot = &mut self.slots[index];
            slot.generation = (slot.generation + 1) & GENERATION_MASK;
            Record { detail: slot.detail.take(), ..*slot }
        } else {
            self.addresses.remove(&block.key).unwrap_or_default()
        }
    }

    /// Each live block with its id, and its address if it has one.
    pub(super) fn records(
        &self,
        shard: usize,
    ) -> impl Iterator<Item = (u64, Option<u64>, &Record)> {
        let slots = self.slots.iter().enumerate().filter(|(_, slot)| slot.generation % 2 == 1);
        let slots = slots.map(move |(at, slot)| (slot_id(shard, at, slot.generation), None, slot));
        slots
            .chain(self.addresses.iter().map(|(&address, record)| (address, Some(address), record)))
    }

    pub(super) fn thread_of(&self, record: &Record) -> u32 {
        record.claim().and_then(|at| self.claims.get(at)).map_or(record.maker, |claim| claim.thread)
    }

    /// Its `site` is a position among this shard's, or past them if it has none.
    pub(super) fn describe(
        &self,
        id: u64,
        address: Option<u64>,
        record: &Record,
        now_ns: Option<u64>,
    ) -> LiveBlock {
        let Detail { usage, allocated_ns, sharing, hints } =
            record.detail.as_deref().cloned().unwrap_or_default();
        let allocated_ns = allocated_ns.or(record.born_ns());
        let owner = record.claim().and_then(|at| self.claims.get(at)).map(|claim| {
            let (owner, end) = (&claim.account.owner, claim.account.end.get());
            let (name, id) = (owner.name.to_owned(), owner.id.as_deref().map(str::to_owned));
            Box::new(BlockOwner { name, id, has_ended: end.is_some() })
        });
        LiveBlock {
            id,
            address,
            size: record.size,
            padding: record.padding.into(),
            site: record.site as usize,
            thread: self.thread_of(record),
            age_ns: now_ns.zip(allocated_ns).map(|(now, then)| now.saturating_sub(then)),
            usage,
            allocated_ns,
            owner,
            leases: sharing.leases,
            is_evictable: sharing.is_evictable(),
            hints,
        }
    }

    pub(super) fn write_off(&mut self, peak: &Peak) {
        for (_, record) in std::mem::take(&mut self.addresses) {
            self.sites.free(record.site(), record.size, None, peak);
            record
                .claim()
                .map(|claim| self.claims.remove(claim, (record.size, PoolAccess::Exclusive)));
        }
        self.sites.forget_sharing();
    }

    pub(super) fn reset(&mut self) {
        *self = Self { resets: self.resets.wrapping_add(1), ..Self::default() };
    }
}

#[inline]
fn slot_id(shard: usize, index: usize, generation: u32) -> u64 {
    HANDLE_BIT | (u64::from(generation) << 32) | ((index as u64) << SHARD_BITS) | shard as u64
}

#[inline]
fn slot_index(id: u64) -> usize {
    (id as u32 >> SHARD_BITS) as usize
}
