//! Runs the recorder's own sources beside a collector and a follower, in every order and with every
//! stale value that weak memory allows. Emulation shows neither.
//!
//! The modules with a path are the real ones. The others stand in for the kernel, the unwinder and
//! the atomics.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![allow(dead_code, unused_imports, reason = "the real modules have more than the model uses")]

#[path = "../../src/lane/mod.rs"]
mod lane;
#[path = "../../src/pages.rs"]
mod pages;
#[path = "../../src/process.rs"]
mod process;
#[path = "../../src/recording.rs"]
mod recording;
#[path = "../../src/spool/mod.rs"]
mod spool;

mod memory;
mod parties;
mod scenarios;
mod sync;
mod sys;
mod weakened;

use lane::Lane;
use pages::Pages;
use process::{is_own_process, leave};

/// Gives each of the model's threads its own word.
#[macro_export]
macro_rules! thread_word {
    ($(#[$doc:meta])* $get:ident, $set:ident, $symbol:literal) => {
        loom::thread_local!(static WORD: std::cell::Cell<usize> = std::cell::Cell::new(0));

        fn $get() -> usize {
            WORD.with(std::cell::Cell::get)
        }

        fn $set(word: usize) {
            WORD.with(|it| it.set(word));
        }
    };
}

/// Constant, so that every run makes the same events.
fn own_bytes() -> usize {
    0
}

struct Caller;
struct LoadedModule;
struct Clock;

impl Clock {
    fn now(&self) -> u64 {
        1
    }
}

mod arch {
    pub struct PageAligned;
}

mod stack {
    use floodmark_format::StackId;

    use crate::spool::{Control, Ring};
    use crate::{Caller, LoadedModule};

    /// Fails the model if its lane is dropped while it may be in use.
    pub struct StackRecorder(loom::cell::UnsafeCell<()>);

    impl StackRecorder {
        pub fn new(_: &Control) -> Option<Self> {
            Some(Self(loom::cell::UnsafeCell::new(())))
        }

        pub fn refresh(&mut self, _: bool) {
            self.0.with_mut(|_| ());
        }

        pub fn new_id(&mut self) -> StackId {
            self.refresh(false);
            StackId::EMPTY
        }

        pub fn capture(&mut self, _: Caller, _: &mut Ring) -> StackId {
            self.new_id()
        }

        pub fn lone_frame(&mut self, _: &LoadedModule, _: u64, _: &mut Ring) -> StackId {
            self.new_id()
        }
    }

    impl Drop for StackRecorder {
        fn drop(&mut self) {
            if !std::thread::panicking() {
                self.refresh(false);
            }
        }
    }

    pub fn prepare() {}
    pub fn forget_modules() {}
    pub fn loader_is_unloading() -> bool {
        false
    }
}
