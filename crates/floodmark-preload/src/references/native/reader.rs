//! Reads ranges of words until a deadline.

use std::ops::Range;
use std::time::Instant;

use floodmark_record::arch::{ADDRESS_BITS, MIN_PAGE_BYTES};

use crate::references::memory::Memory;

/// Where a block can be.
pub(super) const ADDRESSES: Range<u64> = 1 << 20..1 << ADDRESS_BITS;
const PAGES_PER_CLOCK_READING: u32 = 64;

pub(super) struct Reader {
    memory: Memory,
    deadline: Instant,
    pages: u32,
}

impl Reader {
    /// Returns `None` without memory, or if the kernel refuses to copy any.
    pub fn new(deadline: Instant) -> Option<Self> {
        let mut memory = Memory::new()?;
        if !memory.is_allowed() {
            super::stop("--native-references made no scan: the kernel refused `process_vm_readv`");
            return None;
        }
        Some(Self { memory, deadline, pages: 0 })
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.memory.word(address as usize).map(|word| word as u64)
    }

    /// Passes the address and value of each aligned word that can be read. Returns `None` when
    /// time is up, or when `visit` does.
    pub fn scan(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, u64) -> Option<()>,
    ) -> Option<()> {
        let mut address = range.start.checked_next_multiple_of(8)?;
        while address < range.end {
            self.pages = self.pages.wrapping_add(1);
            if self.pages.is_multiple_of(PAGES_PER_CLOCK_READING) {
                (Instant::now() < self.deadline).then_some(())?;
            }
            let words = self.memory.rest_of_page(address as usize).unwrap_or_default();
            for (index, &word) in (0..(range.end - address) / 8).zip(words) {
                visit(address + 8 * index, word as u64)?;
            }
            address = (address | (MIN_PAGE_BYTES as u64 - 1)).checked_add(1)?;
        }
        Some(())
    }
}
