//! Executable memory near a module, for the stubs that lead into the hooks.

use std::ops::Range;

use floodmark_record::sys;

use crate::arch::patch::{self, MAX_DISTANCE};

const BYTES: usize = 8 << 10;
const ALIGNMENT: usize = 16;

/// Writable until it is sealed, and executable only then.
pub(super) struct Stubs {
    start: usize,
    used: usize,
}

impl Stubs {
    /// Within the reach of a jump from `code`. It lies below, since a program's heap grows
    /// upward from its end.
    pub fn near(code: &Range<u64>) -> Option<Self> {
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
        let below = (16..MAX_DISTANCE.ilog2()).filter_map(|bits| code.start.checked_sub(1 << bits));
        // The kernel ignores a hint that is occupied, and its own choice is often near enough.
        below.map(|hint| hint as usize & !(BYTES - 1)).find_map(|hint| {
            // SAFETY: a new mapping, which replaces nothing and is unmapped only while unused.
            unsafe {
                let start =
                    sys::syscall(libc::SYS_mmap, [hint, BYTES, protection, flags, !0, 0]).ok()?;
                let is_near = [code.start, code.end]
                    .iter()
                    .all(|it| it.abs_diff(start as u64) < MAX_DISTANCE);
                if !is_near {
                    sys::syscall(libc::SYS_munmap, [start, BYTES]).ok()?;
                }
                is_near.then_some(Self { start, used: 0 })
            }
        })
    }

    /// Where the next code will lie.
    pub fn next_address(&self) -> u64 {
        (self.start + self.used) as u64
    }

    /// Returns the code's address.
    pub fn add(&mut self, code: &[u8]) -> Option<u64> {
        let address = Some(self.next_address()).filter(|_| self.used + code.len() <= BYTES)?;
        // SAFETY: that part of the mapping is unused, and still writable.
        unsafe { (address as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len()) };
        self.used = (self.used + code.len()).next_multiple_of(ALIGNMENT);
        Some(address)
    }

    pub fn seal(self) -> Option<()> {
        let protection = (libc::PROT_READ | libc::PROT_EXEC) as usize;
        // SAFETY: the mapping is ours, and nothing writes to it again.
        unsafe {
            patch::publish(self.start as u64..self.next_address());
            sys::syscall(libc::SYS_mprotect, [self.start, BYTES, protection]).ok().map(drop)
        }
    }
}
