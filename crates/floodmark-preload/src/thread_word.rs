//! A word for each thread that hooks may use. Rust's own thread-locals go through `__tls_get_addr`
//! in a library, which may call `malloc`.

/// Defines a function that reads the calling thread's word, which begins as 0, and one that sets it.
macro_rules! thread_word {
    ($(#[$doc:meta])* $get:ident, $set:ident, $symbol:literal) => {
        std::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            ".balign 8",
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!($symbol, ": .zero 8"),
            ".popsection",
        );

        $(#[$doc])*
        #[inline(always)]
        fn $get() -> usize {
            let word;
            // SAFETY: reads this thread's copy of the variable above.
            unsafe {
                std::arch::asm!(
                    concat!("mov {0}, [rip + ", $symbol, "@GOTTPOFF]"), "mov {0}, fs:[{0}]",
                    out(reg) word, options(nostack, readonly, preserves_flags));
            }
            word
        }

        #[inline(always)]
        fn $set(word: usize) {
            // SAFETY: writes this thread's copy of the variable above.
            unsafe {
                std::arch::asm!(
                    concat!("mov {0}, [rip + ", $symbol, "@GOTTPOFF]"), "mov fs:[{0}], {1}",
                    out(reg) _, in(reg) word, options(nostack, preserves_flags));
            }
        }
    };
}
