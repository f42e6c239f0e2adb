//! Hooks `dlsym`, as a cue that a library may have been loaded.
//!
//! The hook never changes the result. It ends in a jump, so that the loader sees the true caller,
//! on which `RTLD_NEXT` and `RTLD_DEFAULT` depend.

use std::ffi::{CStr, c_char};

use crate::arch::Arguments;
use crate::late;
use crate::real::{self, Pointer, keeping_errno};

trampoline!(#[unsafe(no_mangle)] dlsym => before_lookup);

/// Returns the function that is to do the look-up.
unsafe extern "C" fn before_lookup(&[handle, name, ..]: &Arguments) -> usize {
    let (handle, name) = (handle as Pointer, name as *const c_char);
    let names_a_library = ![libc::RTLD_NEXT, libc::RTLD_DEFAULT].contains(&handle);
    // SAFETY: `dlsym` takes a C string.
    if names_a_library || super::driver::is_function_name(unsafe { CStr::from_ptr(name) }) {
        keeping_errno(|| {
            if late::joins_late() {
                late::on_load(None);
            }
            super::notice_drivers();
        });
    }
    real::dlsym_address()
}
