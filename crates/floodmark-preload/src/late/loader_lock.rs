//! Runs code under the loader's own lock, so that no module is half loaded meanwhile.
//!
//! glibc does not export that lock. But `dlsym` holds it while it calls the resolver of an indirect
//! function, so this library exports one whose resolver does the work.

use std::sync::OnceLock;

use crate::real::{Pointer, look_up};

floodmark_record::thread_word! {
    /// The address of a `&mut dyn FnMut()`, or 0.
    pending, set_pending, "floodmark_locked_work"
}

indirect_function!(floodmark_under_loader_lock => resolve);

extern "C" fn resolve() -> usize {
    let work = pending() as *mut &mut dyn FnMut();
    set_pending(0);
    // SAFETY: it is null, or lent by `with_loader_lock` further up this thread's stack.
    if let Some(work) = unsafe { work.as_mut() } {
        work();
    }
    resolve as *const () as usize
}

pub(super) fn with_loader_lock(mut work: &mut dyn FnMut()) {
    static OWN_HANDLE: OnceLock<usize> = OnceLock::new();
    let open = || {
        // SAFETY: the name is that of this library, which is loaded.
        let open = |name| unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        super::own_module().map_or(0, |own| open(own.name.as_ptr()) as usize)
    };
    let handle = *OWN_HANDLE.get_or_init(open) as Pointer;
    set_pending(&raw mut work as usize);
    // SAFETY: the handle is from `dlopen`, and the result is not called.
    unsafe { look_up::<extern "C" fn()>(handle, c"floodmark_under_loader_lock") };
    set_pending(0);
}
