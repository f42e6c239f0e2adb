//! Recognises a stack that was seen lately, without unwinding at all.
//!
//! A stack is fixed by where it starts and by the words that led from each frame to the next,
//! so comparing those words proves that it is the same. The first word that differs is part of
//! the key under which the next candidate is kept, which makes the table a decision tree.
//! Where many stacks differ only in the values of their first words, the root hashes those
//! words and so picks among them all in one step.

use floodmark_format::StackId;

use super::Caller;
use super::shadow::{Check, Machine};
use crate::Pages;
use crate::pages::Zeroed;

const ENTRY_BITS: u32 = 11;
const WORDS: usize = 1 << 15;
const MAX_CANDIDATES: u32 = 8;
/// How many words a root hashes, and how many candidates must fail before it begins to.
const SWITCH_WORDS: usize = 8;
const SWITCH_CANDIDATES: u32 = 3;
/// A stored word is a 47-bit value above its distance from the stack's start, in words.
const DISTANCE_BITS: u32 = 17;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Role {
    Candidate = 0,
    /// Only the places of its first words matter.
    Switch,
    /// A candidate that must not be a switch: some stacks keep other things in those places.
    Irregular,
}

#[derive(Clone, Copy)]
struct Entry {
    key: u32,
    stack: StackId,
    slot: u64,
    /// The `rbp` that the stack must start with, or 0 if that does not matter.
    bp: u64,
    words: (u16, u16),
    role: Role,
}

struct Tables {
    entries: [Entry; 1 << ENTRY_BITS],
    words: [u64; WORDS],
}

// SAFETY: integers, and a role whose zero is valid.
unsafe impl Zeroed for Tables {}

/// Where a stack that was not found belongs.
#[derive(Clone, Copy)]
pub(super) struct Vacancy {
    key: u32,
    root_key: u32,
    /// How many entries led there.
    depth: u32,
}

pub(super) struct Recent {
    tables: Pages<Tables>,
    words_used: usize,
}

#[inline(always)]
fn mix(key: u64, word: u64) -> u32 {
    ((key.rotate_left(21) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

#[inline(always)]
fn index(key: u32) -> usize {
    (key >> (u32::BITS - ENTRY_BITS)) as usize
}

#[inline(always)]
fn distance(word: u64) -> u64 {
    8 * (word % (1 << DISTANCE_BITS))
}

impl Tables {
    #[inline(always)]
    fn words(&self, entry: &Entry) -> &[u64] {
        self.words.get(entry.words.0.into()..entry.words.1.into()).unwrap_or_default()
    }

    /// Makes the root above a new entry a switch, or stops it being one.
    fn review_root(&mut self, vacancy: Vacancy, new: &Entry) {
        let root = &self.entries[index(vacancy.root_key)];
        if vacancy.depth == 0 || root.key != vacancy.root_key || root.slot != new.slot {
            return;
        }
        let places = |entry| Some(self.words(entry).first_chunk::<SWITCH_WORDS>()?.map(distance));
        let role = match root.role {
            _ if places(root).is_none() || places(root) != places(new) => Role::Irregular,
            Role::Candidate if vacancy.depth >= SWITCH_CANDIDATES => Role::Switch,
            role => role,
        };
        self.entries[index(vacancy.root_key)].role = role;
    }
}

impl Recent {
    pub(super) fn new() -> Option<Self> {
        Some(Self { tables: Pages::new(1)?, words_used: 0 })
    }

    pub(super) fn forget(&mut self) {
        if std::mem::take(&mut self.words_used) > 0 {
            // Reading first leaves untouched pages unallocated.
            let entries = self.tables.iter_mut().flat_map(|tables| &mut tables.entries);
            entries.filter(|entry| entry.slot != 0).for_each(|entry| entry.slot = 0);
        }
    }

    /// Reads only words that a walk from the same slot has read before.
    #[inline(always)]
    pub(super) fn find(&self, caller: Caller, machine: &impl Machine) -> Result<StackId, Vacancy> {
        let root_key = mix(caller.slot, machine.load(caller.slot));
        let mut at = Vacancy { key: root_key, root_key, depth: 0 };
        let tables = self.tables.first().ok_or(at)?;
        let load = |word| machine.load(caller.slot + distance(word));
        loop {
            let entry = &tables.entries[index(at.key)];
            if entry.key != at.key || entry.slot != caller.slot {
                return Err(at);
            }
            let words = tables.words(entry);
            let difference = if entry.role == Role::Switch {
                let first = words.first_chunk::<SWITCH_WORDS>().ok_or(at)?;
                Some(first.iter().fold(0, |hash: u64, &word| hash.rotate_left(7) ^ load(word)))
            } else if entry.bp != 0 && entry.bp != caller.bp {
                Some(caller.bp)
            } else {
                words.iter().find_map(|&word| {
                    let found = load(word);
                    (found != word >> DISTANCE_BITS).then_some(found ^ (word << 47))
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

    /// Keeps a stack that starts at `slot`, with `bp` if that matters, given the words that
    /// vouch for it from the innermost out.
    #[inline]
    pub(super) fn keep(
        &mut self,
        vacancy: Vacancy,
        stack: StackId,
        (slot, bp): (u64, Option<u64>),
        checks: impl Iterator<Item = Check>,
    ) -> Option<()> {
        if self.words_used + checks.size_hint().0 > WORDS {
            self.forget();
        }
        let tables = self.tables.first_mut().filter(|_| bp != Some(0))?;
        let mut end = self.words_used;
        for Check { address, value } in checks {
            let distance = address.wrapping_sub(slot);
            if (distance % 8)
                | ((distance / 8) >> DISTANCE_BITS)
                | (value >> (u64::BITS - DISTANCE_BITS))
                != 0
            {
                return None;
            }
            *tables.words.get_mut(end)? = (value << DISTANCE_BITS) | (distance / 8);
            end += 1;
        }
        let words = (std::mem::replace(&mut self.words_used, end) as u16, end as u16);
        let (key, bp) = (vacancy.key, bp.unwrap_or(0));
        let entry = Entry { key, stack, slot, bp, words, role: Role::Candidate };
        tables.entries[index(key)] = entry;
        tables.review_root(vacancy, &entry);
        Some(())
    }
}
