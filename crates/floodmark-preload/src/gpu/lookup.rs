//! Hooks `dlsym`, as a cue that a library may have been loaded.
//!
//! The hook never changes the result. It ends in a jump, so that the loader sees the true caller,
//! on which `RTLD_NEXT` and `RTLD_DEFAULT` depend.

use std::ffi::{CStr, c_char};

use crate::late;
use crate::real::{self, Pointer, errno, set_errno};

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlsym() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rdi", "push rsi", "push rax",
        ".cfi_adjust_cfa_offset 24",
        "call {before}",
        "pop rcx", "pop rsi", "pop rdi",
        ".cfi_adjust_cfa_offset -24",
        "jmp rax",
        ".cfi_endproc",
        before = sym before_lookup,
    )
}

/// Returns the function that is to do the look-up.
unsafe extern "C" fn before_lookup(handle: Pointer, name: *const c_char) -> usize {
    let names_a_library = ![libc::RTLD_NEXT, libc::RTLD_DEFAULT].contains(&handle);
    // SAFETY: `dlsym` takes a C string.
    if names_a_library || super::driver::is_function_name(unsafe { CStr::from_ptr(name) }) {
        let saved_errno = errno();
        if late::joins_late() {
            late::on_load(None);
        }
        super::notice_drivers();
        set_errno(saved_errno);
    }
    real::dlsym_address()
}
