//! Recognises a stack that was seen lately, without unwinding at all.
//!
//! A stack is fixed by where it starts and by the words that led from each frame to the next,
//! so comparing those words proves that it is the same. The first word that differs is part of
//! the key under which the next candidate is kept, which makes the table a decision tree.

use floodmark_format::StackId;

use super::Caller;
use super::shadow::{Check, Machine};
use crate::Pages;
use crate::pages::Zeroed;

const ENTRY_BITS: u32 = 11;
const WORDS: usize = 1 << 15;
const MAX_CANDIDATES: usize = 8;
/// A stored word is a 47-bit value above its distance from the stack's start, in words.
const DISTANCE_BITS: u32 = 17;

#[derive(Clone, Copy)]
struct Entry {
    key: u32,
    stack: StackId,
    slot: u64,
    /// The `rbp` that the stack must start with, or 0 if that does not matter.
    bp: u64,
    words: (u32, u32),
}

struct Tables {
    entries: [Entry; 1 << ENTRY_BITS],
    words: [u64; WORDS],
}

// SAFETY: integers.
unsafe impl Zeroed for Tables {}

/// Where a stack that was not found belongs.
#[derive(Clone, Copy)]
pub(super) struct Vacancy(u32);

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
        let mut key = mix(caller.slot, machine.load(caller.slot));
        let tables = self.tables.first().ok_or(Vacancy(key))?;
        for candidate in 1.. {
            let entry = &tables.entries[index(key)];
            if entry.key != key || entry.slot != caller.slot {
                break;
            }
            let difference = if entry.bp != 0 && entry.bp != caller.bp {
                Some(caller.bp)
            } else {
                let words = tables.words.get(entry.words.0 as usize..entry.words.1 as usize);
                words.ok_or(Vacancy(key))?.iter().find_map(|&word| {
                    let found = machine.load(caller.slot + 8 * (word % (1 << DISTANCE_BITS)));
                    (found != word >> DISTANCE_BITS).then_some(found ^ (word << 47))
                })
            };
            match difference {
                None => return Ok(entry.stack),
                Some(_) if candidate == MAX_CANDIDATES => break,
                Some(difference) => key = mix(key.into(), difference),
            }
        }
        Err(Vacancy(key))
    }

    /// Keeps a stack that starts at `slot`, with `bp` if that matters, given the words that
    /// vouch for it from the innermost out.
    #[inline]
    pub(super) fn keep(
        &mut self,
        Vacancy(key): Vacancy,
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
        let words = (std::mem::replace(&mut self.words_used, end) as u32, end as u32);
        tables.entries[index(key)] = Entry { key, stack, slot, bp: bp.unwrap_or(0), words };
        Some(())
    }
}
