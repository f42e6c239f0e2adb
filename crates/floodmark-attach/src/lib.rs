//! Makes a running process load a library and call one function, on Linux.
//!
//! One thread at a time is stopped with `ptrace` and unwound, until one is at a *safe point*: a
//! place where it holds none of the locks that `dlopen` and `malloc` take. That thread is sent to
//! a stub, which makes the call. The stub can restore the thread by itself, so the target runs on
//! if this process is killed at any moment.
//!
//! This crate is a part of Floodmark's implementation and has no stable API of its own.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::panic, clippy::unwrap_used))]

mod arch;
mod attempt;
mod call;
mod checks;
mod error;
mod folder;
mod image;
mod permission;
mod process;
mod safe_point;
mod search;
mod system_call;
mod target;
mod tracee;

pub use error::{Error, Obstacle};
pub use folder::TargetFolder;
pub use permission::Denial;
pub use target::Target;
