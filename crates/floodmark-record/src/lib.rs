//! Records events from inside a running program, on Linux.
//!
//! Everything here may run inside `malloc`, in a signal handler, in a thread's last destructor
//! or just after `fork`. So nothing allocates, locks, panics or changes `errno`, and no
//! descriptor stays open.
//!
//! This crate is a part of Floodmark's implementation and has no stable API of its own.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![cfg_attr(
    not(test),
    deny(
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::string_slice,
        clippy::todo,
        clippy::unimplemented,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

pub mod arch;
mod clock;
mod fork_lock;
mod lane;
mod pages;
mod process;
mod recording;
pub mod spool;
mod stack;
mod sync;
pub mod sys;

pub use clock::Clock;
pub use fork_lock::ForkLock;
pub use lane::{Lane, LaneGuard, Scratch, set_entry_hook, set_interpreter};
pub use pages::{Pages, own_bytes};
pub use process::{
    fork_identity, has_left, is_own_process, leave, note_shortage, notice_unloading, process_number,
};
pub use recording::{
    Callbacks, RECORDING_VARIABLE, Start, has_earlier_blocks, is_collected, join, recording_access,
    release,
};
pub use stack::{Caller, LoadedModule, load_count, loader_is_busy};
