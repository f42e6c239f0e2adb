//! Attaches to small real programs.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod calls;
mod folders;
mod interruptions;
mod refusals;
mod safe_points;
mod support;
