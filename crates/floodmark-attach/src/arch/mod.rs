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
