//! Recognises a stack that was seen lately, without unwinding at all.
//!
//! A stack is determined by its stack pointer and the words that the unwinder read, so comparing
//! those words proves that it is the same. The first word that differs is part of the next
//! candidate's key, which makes the table a decision tree. Where many stacks differ only in the
//! values of their first words, the root hashes those words to pick among them in one step.

use floodmark_format::StackId;

use super::Caller;
use super::shadow::{StackAccess, StackWord};
use crate::Pages;
use crate::pages::Zeroed;

const ENTRY_BITS: u32 = 11;
const GROUPS: usize = 1 << 13;
const GROUP_WORDS: usize = 4;
/// A thread gets its tables only after this many misses, so that idle threads stay small.
const MISSES_BEFORE_TABLES: u32 = 2048;
const MAX_CANDIDATES: u32 = 8;
/// How many groups a root hashes, and how many candidates must fail before it begins to.
const SWITCH_GROUPS: usize = 2;
const SWITCH_CANDIDATES: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum EntryKind {
    Candidate = 0,
    /// A root that hashes the current values at the positions of its first words.
    Switch,
    /// A candidate that must not become a switch, since its stacks differ in layout.
    Irregular,
}

#[derive(Clone, Copy)]
struct RecentEntry {
    key: u32,
    stack: StackId,
    sp: u64,
    /// The frame pointer that the stack must start with, or 0 if that does not matter.
    bp: u64,
    groups: (u16, u16),
    kind: EntryKind,
}

/// Words of a stack, laid out so that each is compared in three instructions. A stack's last group
/// repeats a word to fill itself.
#[derive(Clone, Copy)]
struct WordGroup {
    /// From the stack's start, in words.
    distances: [u16; GROUP_WORDS],
    values: [u64; GROUP_WORDS],
}

struct RecentTables {
    entries: [RecentEntry; 1 << ENTRY_BITS],
    groups: [WordGroup; GROUPS],
}

// SAFETY: integers, and a kind whose zero is valid.
unsafe impl Zeroed for RecentTables {}

/// Where a stack that was not found belongs.
#[derive(Clone, Copy)]
pub(super) struct CacheMiss {
    key: u32,
    root_key: u32,
    /// How many entries led there.
    depth: u32,
}

#[derive(Default)]
pub(super) struct RecentStacks {
    tables: Pages<RecentTables>,
    groups_used: usize,
    early_misses: u32,
}

#[inline(always)]
fn mix(key: u64, word: u64) -> u32 {
    ((key.rotate_left(21) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

#[inline(always)]
fn index(key: u32) -> usize {
    (key >> (u32::BITS - ENTRY_BITS)) as usize
}

impl RecentTables {
    #[inline(always)]
    fn groups(&self, entry: &RecentEntry) -> &[WordGroup] {
        self.groups.get(entry.groups.0.into()..entry.groups.1.into()).unwrap_or_default()
    }

    /// After an insertion, decides whether the new entry's root should be a switch.
    fn review_root(&mut self, miss: CacheMiss, new: &RecentEntry) {
        let Some(root) = self.entries.get(index(miss.root_key)) else { return };
        if miss.depth == 0 || root.key != miss.root_key || root.sp != new.sp {
            return;
        }
        let places =
            |entry| Some(self.groups(entry).first_chunk::<SWITCH_GROUPS>()?.map(|it| it.distances));
        let kind = match root.kind {
            _ if places(root).is_none() || places(root) != places(new) => EntryKind::Irregular,
            EntryKind::Candidate if miss.depth >= SWITCH_CANDIDATES => EntryKind::Switch,
            kind => kind,
        };
        self.entries.get_mut(index(miss.root_key)).into_iter().for_each(|root| root.kind = kind);
    }
}

impl RecentStacks {
    #[cold]
    pub(super) fn map_tables(&mut self) {
        (self.tables, self.early_misses) = (Pages::sparse(1).unwrap_or_default(), 0);
    }

    pub(super) fn forget(&mut self) {
        if std::mem::take(&mut self.groups_used) > 0 {
            // Reading first leaves untouched pages unallocated.
            let entries = self.tables.iter_mut().flat_map(|tables| &mut tables.entries);
            entries.filter(|entry| entry.sp != 0).for_each(|entry| entry.sp = 0);
        }
    }

    /// Reads only words that a walk from the same stack pointer has read before.
    #[inline(always)]
    pub(super) fn find(
        &self,
        caller: Caller,
        access: &impl StackAccess,
    ) -> Result<StackId, CacheMiss> {
        let root_key = mix(caller.sp, access.load(caller.sp));
        let mut at = CacheMiss { key: root_key, root_key, depth: 0 };
        let tables = self.tables.first().ok_or(at)?;
        let load = |distance: u16| access.load(caller.sp + 8 * u64::from(distance));
        loop {
            let entry = tables.entries.get(index(at.key)).ok_or(at)?;
            if entry.key != at.key || entry.sp != caller.sp {
                return Err(at);
            }
            let groups = tables.groups(entry);
            let difference = if entry.kind == EntryKind::Switch {
                let first = groups.first_chunk::<SWITCH_GROUPS>().ok_or(at)?;
                let distances = first.iter().flat_map(|group| group.distances);
                Some(distances.fold(0, |hash: u64, it| hash.rotate_left(7) ^ load(it)))
            } else if entry.bp != 0 && entry.bp != caller.bp {
                Some(caller.bp)
            } else {
                groups.iter().find_map(|group| {
                    group.distances.iter().zip(&group.values).find_map(|(&distance, &value)| {
                        let found = load(distance);
                        (found != value).then(|| found ^ u64::from(distance).rotate_right(16))
                    })
                })
            };
            match difference {
                None => return Ok(entry.stack),
                Some(_) if at.depth + 1 == MAX_CANDIDATES => return Err(at),
                Some(difference) => at.key = mix(at.key.into(), difference),
            }
            at.depth += 1;
        }
    }

    /// Caches a stack that starts at `sp`, and with `bp` if that matters. `checks` are the words
    /// that determine it, innermost first.
    #[inline]
    pub(super) fn insert(
        &mut self,
        miss: CacheMiss,
        stack: StackId,
        (sp, bp): (u64, Option<u64>),
        checks: impl Iterator<Item = StackWord>,
    ) -> Option<()> {
        if self.tables.is_empty() {
            self.early_misses += 1;
            return (self.early_misses == MISSES_BEFORE_TABLES).then(|| self.map_tables());
        }
        if self.groups_used + checks.size_hint().0.div_ceil(GROUP_WORDS) > GROUPS {
            self.forget();
        }
        let tables = self.tables.first_mut().filter(|_| bp != Some(0))?;
        let mut end = self.groups_used;
        for (position, StackWord { address, value }) in checks.enumerate() {
            let bytes = Some(address.wrapping_sub(sp)).filter(|it| it.is_multiple_of(8))?;
            let (distance, within) = (u16::try_from(bytes / 8).ok()?, position % GROUP_WORDS);
            end += usize::from(within == 0);
            let group = tables.groups.get_mut(end - 1)?;
            group.distances.get_mut(within..)?.fill(distance);
            group.values.get_mut(within..)?.fill(value);
        }
        let groups = (std::mem::replace(&mut self.groups_used, end) as u16, end as u16);
        let (key, bp) = (miss.key, bp.unwrap_or(0));
        let entry = RecentEntry { key, stack, sp, bp, groups, kind: EntryKind::Candidate };
        *tables.entries.get_mut(index(key))? = entry;
        tables.review_root(miss, &entry);
        self.tables
            .note_used(size_of::<RecentEntry>() * (1 << ENTRY_BITS) + size_of::<WordGroup>() * end);
        Some(())
    }
}
