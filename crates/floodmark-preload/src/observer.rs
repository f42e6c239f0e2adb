//! Hooks that read a call's arguments and then jump to the real function. They leave no frame on
//! the stack, so C++ exceptions propagate unchanged.

/// A [`Binding`](crate::heap::rebind::Binding) that calls `$observer` before the function `$name`,
/// which must take no floating-point argument.
macro_rules! observer {
    ($name:expr, $observer:path) => {{
        use std::sync::atomic::AtomicUsize;
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn observe(arguments: &$crate::arch::Arguments, caller: floodmark_record::Caller) -> usize {
            $crate::real::keeping_errno(|| $observer(*arguments, caller));
            $crate::heap::rebind::original(&ORIGINAL)
        }
        trampoline!(hook => observe);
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
