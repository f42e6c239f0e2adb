//! All that depends on the processor. Each folder defines the same names.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// How code refers to other code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reference {
    Call,
    Jump,
    Address,
}

// Each `stub` module defines these labels.
unsafe extern "C" {
    static floodmark_stub_start: u8;
    static floodmark_stub_done: u8;
    static floodmark_stub_end: u8;
}

fn offset_in_stub(label: *const u8) -> u64 {
    (label.addr() - (&raw const floodmark_stub_start).addr()) as u64
}

/// The stub's bytes, a whole number of words.
pub fn stub_code() -> &'static [u8] {
    let len = offset_in_stub(&raw const floodmark_stub_end) as usize;
    // SAFETY: the two labels enclose read-only bytes of one section.
    unsafe { std::slice::from_raw_parts(&raw const floodmark_stub_start, len) }
}

/// Where in the stub a thread is when it takes `DONE_SIGNAL`.
pub fn stub_done_offset() -> u64 {
    offset_in_stub(&raw const floodmark_stub_done)
}
