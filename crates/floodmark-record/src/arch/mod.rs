//! All that the recorder knows about the processor. Each folder defines the same names.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// Every page size is a multiple of this, so what holds of one such page holds of a real one.
pub const MIN_PAGE_BYTES: usize = 4096;

/// The system calls that take a path. Some processors have only the forms that take a folder too.
pub(crate) struct PathCalls {
    pub(crate) access: i64,
    pub(crate) open: i64,
    pub(crate) read_link: i64,
    pub(crate) stat: i64,
    pub(crate) takes_folder: bool,
}

/// Where the kernel saves the registers of interrupted code, from a handler's first stack pointer.
pub(crate) struct SignalFrame {
    pub(crate) pc: usize,
    pub(crate) sp: usize,
    pub(crate) bp: usize,
    pub(crate) link: Option<usize>,
}

/// Reserves zeroed thread-local storage under a symbol. Rust's own thread-locals go through the
/// loader in a library, which may call `malloc`.
#[macro_export]
macro_rules! thread_storage {
    ($symbol:literal, $bytes:expr) => {
        std::arch::global_asm!(
            ".pushsection .tbss,\"awT\",%nobits",
            ".balign 8",
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!($symbol, ": .zero {bytes}"),
            ".popsection",
            bytes = const $bytes,
        );
    };
}

/// Defines a function that reads the calling thread's word, which begins as 0, and one that sets it.
#[macro_export]
macro_rules! thread_word {
    ($(#[$doc:meta])* $get:ident, $set:ident, $symbol:literal) => {
        $crate::thread_storage!($symbol, 8);

        $(#[$doc])*
        #[inline(always)]
        fn $get() -> usize {
            // SAFETY: reads this thread's copy of the variable above.
            unsafe { $crate::arch::load_thread_word($crate::thread_offset!($symbol)) }
        }

        #[inline(always)]
        fn $set(word: usize) {
            // SAFETY: writes this thread's copy of the variable above.
            unsafe { $crate::arch::store_thread_word($crate::thread_offset!($symbol), word) }
        }
    };
}
