//! Attaches to small real programs.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod calls;
mod folders;
mod interruptions;
mod refusals;
mod safe_points;
mod support;
