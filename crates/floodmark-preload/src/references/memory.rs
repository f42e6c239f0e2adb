//! Reads this process's memory at addresses that may be wrong, or that another thread may unmap.

use floodmark_record::arch::{ADDRESS_BITS, MIN_PAGE_BYTES};
use floodmark_record::sys;

const PAGE_WORDS: usize = MIN_PAGE_BYTES / WORD;
const CACHED_PAGES: usize = 128;
pub(super) const WORD: usize = size_of::<usize>();

/// Has the kernel copy each page, so that no read can fault.
pub(super) struct Memory {
    pid: usize,
    /// The number of the page in each place, and whether it could be read.
    places: Vec<(usize, bool)>,
    words: Vec<usize>,
}

/// Whether a word could be the address of an aligned value.
#[inline]
pub(super) fn may_be_pointer(word: usize) -> bool {
    word.is_multiple_of(WORD) && (1 << 16..1 << ADDRESS_BITS).contains(&word)
}

impl Memory {
    pub fn new() -> Option<Self> {
        let mut words = Vec::new();
        words.try_reserve_exact(CACHED_PAGES * PAGE_WORDS).ok()?;
        words.resize(CACHED_PAGES * PAGE_WORDS, 0);
        Some(Self { pid: sys::pid() as usize, places: vec![(0, false); CACHED_PAGES], words })
    }

    /// Whether the kernel does such copies. Some sandboxes refuse.
    pub fn is_allowed(&mut self) -> bool {
        self.word(self.places.as_ptr() as usize).is_some()
    }

    /// The word at an aligned address.
    #[inline]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        self.rest_of_page(address)?.first().copied()
    }

    /// The words from an aligned address to the end of its page.
    #[inline]
    pub fn rest_of_page(&mut self, address: usize) -> Option<&[usize]> {
        let page = may_be_pointer(address).then_some(address / MIN_PAGE_BYTES)?;
        let place = self.places.get_mut(page % CACHED_PAGES)?;
        let words = self.words.chunks_exact_mut(PAGE_WORDS).nth(page % CACHED_PAGES)?;
        if place.0 != page {
            let (to, from) = (
                [words.as_mut_ptr() as usize, MIN_PAGE_BYTES],
                [page * MIN_PAGE_BYTES, MIN_PAGE_BYTES],
            );
            let arguments = [self.pid, to.as_ptr() as usize, 1, from.as_ptr() as usize, 1];
            // SAFETY: each array is an `iovec`, and the first names a page's worth of our own.
            let copied = unsafe { sys::syscall(libc::SYS_process_vm_readv, arguments) };
            *place = (page, copied == Ok(MIN_PAGE_BYTES));
        }
        words.get(address % MIN_PAGE_BYTES / WORD..).filter(|_| place.1)
    }

    /// The word at `offset` from `base`.
    #[inline]
    pub fn field(&mut self, base: usize, offset: usize) -> Option<usize> {
        self.word(base.checked_add(offset).filter(|_| may_be_pointer(base))?)
    }

    /// Whether the string at `address` is `text`.
    pub fn has_text(&mut self, address: usize, text: &str) -> bool {
        text.bytes().chain([0]).zip(address..).all(|(byte, at)| {
            self.word(at - at % WORD).is_some_and(|word| (word >> (at % WORD * 8)) as u8 == byte)
        })
    }

    /// The usable size of the block at `address`, if it looks like one that glibc has handed out.
    pub fn block_size(&mut self, address: usize) -> Option<usize> {
        const PREVIOUS_IN_USE: usize = 1;
        const IS_MAPPED: usize = 2;
        let is_size = |word: usize| word & WORD == 0 && (32..1 << 40).contains(&word);
        let chunk = address.checked_sub(2 * WORD).filter(|it| it.is_multiple_of(2 * WORD))?;
        let header = self.field(chunk, WORD).filter(|&word| is_size(word))?;
        let size = header & !7;
        let is_block = if header & IS_MAPPED != 0 {
            let lead = self.word(chunk)?;
            [chunk.wrapping_sub(lead), chunk + size]
                .iter()
                .all(|it| it.is_multiple_of(MIN_PAGE_BYTES))
        } else {
            let next = self.field(chunk + size, WORD)?;
            is_size(next) && next & (PREVIOUS_IN_USE | IS_MAPPED) == PREVIOUS_IN_USE
        };
        is_block.then_some(size - 2 * WORD)
    }
}
