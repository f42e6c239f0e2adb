//! Hooks `dlsym`, as a cue that a library may have been loaded.
//!
//! The hook never changes the result. It ends in a jump, so that the loader sees the true caller,
//! on which `RTLD_NEXT` and `RTLD_DEFAULT` depend.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::late;
use crate::real::{self, Pointer, errno, set_errno};

type Dlsym = unsafe extern "C" fn(Pointer, *const c_char) -> Pointer;

static NEXT: AtomicUsize = AtomicUsize::new(0);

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
    if names_a_library || unsafe { CStr::from_ptr(name) }.to_bytes().starts_with(b"cu") {
        let saved_errno = errno();
        if late::joins_late() {
            late::on_load(None);
        }
        super::notice_driver();
        set_errno(saved_errno);
    }
    next()
}

fn next() -> usize {
    if NEXT.load(Relaxed) == 0 && late::joins_late() {
        // SAFETY: this is its type.
        NEXT.store(unsafe { real::next::<Dlsym>(c"dlsym") }.map_or(0, |it| it as usize), Relaxed);
    } else if NEXT.load(Relaxed) == 0 {
        // SAFETY: every x86-64 glibc has this version. Asking it again, without a version, finds
        // any other preloaded `dlsym`.
        let next = unsafe {
            let glibcs = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr());
            std::mem::transmute::<Pointer, Dlsym>(glibcs)(libc::RTLD_NEXT, c"dlsym".as_ptr())
        };
        NEXT.store(next as usize, Relaxed);
    }
    NEXT.load(Relaxed)
}

/// Looks up a library's function, as type `F`, bypassing the hook.
///
/// # Safety
/// `library` must be a handle from `dlopen`, and `F` the symbol's function type.
pub(crate) unsafe fn function<F>(library: Pointer, name: &CStr) -> Option<F> {
    // SAFETY: passed on.
    unsafe {
        let address = std::mem::transmute::<usize, Dlsym>(next())(library, name.as_ptr());
        if address.is_null() {
            // The program may ask for the error of its own last look-up.
            libc::dlerror();
        }
        std::mem::transmute_copy(&address)
    }
}
