//! Hooks that read a call's arguments and then jump to the real function. They leave no frame on
//! the stack, so C++ exceptions propagate unchanged.

/// The six registers that carry integer arguments, in order.
pub(crate) type Arguments = [usize; 6];

/// A [`Binding`](crate::heap::rebind::Binding) that calls `$observer` before the function `$name`,
/// which must take no floating-point argument.
macro_rules! observer {
    ($name:expr, $observer:path) => {{
        use std::sync::atomic::AtomicUsize;
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn observe(arguments: &$crate::observer::Arguments, caller: floodmark_record::Caller) {
            let saved_errno = $crate::real::errno();
            $observer(*arguments, caller);
            $crate::real::set_errno(saved_errno);
        }
        #[unsafe(naked)]
        unsafe extern "C" fn hook() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "push rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "push rdi",
                ".cfi_adjust_cfa_offset 56",
                "mov rdi, rsp", "lea rsi, [rsp + 56]", "mov rdx, rbp",
                "call {observe}",
                "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop r8", "pop r9", "pop rax",
                ".cfi_adjust_cfa_offset -56",
                "jmp [rip + {original}]",
                ".cfi_endproc",
                observe = sym observe,
                original = sym ORIGINAL,
            )
        }
        $crate::heap::rebind::Binding { name: $name, original: &ORIGINAL, hook: hook as *const () as usize }
    }};
}

/// Declares a table of a foreign library's functions, which `of` looks up in a module.
macro_rules! functions_of {
    ($visibility:vis $table:ident { $($field:ident: $name:literal fn($($argument:ty),*) $(-> $result:ty)?;)+ }) => {
        $visibility struct $table {
            $($visibility $field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
        }

        impl $table {
            $visibility fn of(module: &floodmark_record::LoadedModule) -> Option<Self> {
                // SAFETY: the types are those of the library's headers.
                Some(unsafe { Self { $($field: $crate::loading::function(module, $name)?,)+ } })
            }
        }
    };
}
