//! The rules for return addresses that have been seen, shared by all threads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::cfi;
use super::rule::Rule;
use crate::arch::{ADDRESS_BITS, MIN_PAGE_BYTES};
use crate::sys;

const BUCKET_BITS: u32 = 14;
const WAYS: usize = 4;
/// How much of a rule fits in a word, beside the key.
const PART_BITS: u32 = u64::BITS - (ADDRESS_BITS - BUCKET_BITS);
const PARTS: usize = Rule::BITS.div_ceil(PART_BITS) as usize;

/// Each word is the key, which is the address's bits above the bucket's, and then a part of the rule.
/// With the bucket, a key identifies an address exactly, so half an update is never taken for a rule.
struct Entry([AtomicU64; PARTS]);

#[repr(align(64))]
struct Buckets([[Entry; WAYS]; 1 << BUCKET_BITS]);

// SAFETY: atomics, for which zero is a value.
static BUCKETS: Buckets = unsafe { std::mem::zeroed() };

impl Entry {
    #[inline(always)]
    fn get(&self, key: u64) -> Option<Rule> {
        let add = |rule: u64, word: &AtomicU64| {
            let word = word.load(Relaxed);
            (word >> PART_BITS == key).then_some((rule << PART_BITS) | (word % (1 << PART_BITS)))
        };
        self.0.iter().rev().try_fold(0, add).map(Rule)
    }

    fn set(&self, key: u64, Rule(mut rest): Rule) {
        for word in &self.0 {
            word.store((key << PART_BITS) | (rest % (1 << PART_BITS)), Relaxed);
            rest >>= PART_BITS;
        }
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(|word| word.load(Relaxed) == 0)
    }
}

#[inline(always)]
pub(super) fn rule_for(return_address: u64) -> Rule {
    let key = return_address >> BUCKET_BITS;
    let index = (return_address ^ key) as usize % (1 << BUCKET_BITS);
    let Some(bucket) = BUCKETS.0.get(index) else { return Rule::UNKNOWN };
    bucket[0].get(key).unwrap_or_else(|| search(bucket, return_address))
}

#[inline(never)]
fn search(bucket: &[Entry; WAYS], return_address: u64) -> Rule {
    let key = return_address >> BUCKET_BITS;
    if let Some(rule) = bucket.iter().find_map(|entry| entry.get(key)) {
        return rule;
    }
    // An address in no module is not remembered, since one may yet be loaded there.
    let Some(rule) = cfi::rule_at(return_address.wrapping_sub(1)) else { return Rule::UNKNOWN };
    if return_address >> ADDRESS_BITS == 0 {
        let way = bucket.iter().find(|way| way.is_empty()).or(bucket.get(key as usize % WAYS));
        way.inspect(|way| way.set(key, rule));
        note_page(std::ptr::from_ref(bucket) as usize / sys::page_bytes());
    }
    rule
}

/// Counts a page of the buckets toward the recorder's memory, once.
fn note_page(number: usize) {
    const WORDS: usize = size_of::<Buckets>() / MIN_PAGE_BYTES / 64;
    static TOUCHED: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
    let (word, bit) = (TOUCHED.get(number / 64 % WORDS), 1 << (number % 64));
    if word.is_some_and(|word| word.fetch_or(bit, Relaxed) & bit == 0) {
        crate::pages::note_touched(sys::page_bytes());
    }
}

pub(super) fn clear() {
    // Reading first leaves untouched pages unallocated.
    for entry in BUCKETS.0.as_flattened().iter().filter(|entry| !entry.is_empty()) {
        entry.set(0, Rule::UNKNOWN);
    }
}
