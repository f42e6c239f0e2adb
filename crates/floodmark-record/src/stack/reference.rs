//! libgcc's unwinder: the slow, trusted one that the checking mode compares with.

use std::ffi::{c_int, c_void};

use super::Caller;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        walk: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, is_interrupted: *mut c_int) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> u64;
}

struct Walk<'a> {
    first_sp: u64,
    addresses: &'a mut [usize],
    count: usize,
}

impl Caller<'_> {
    /// Fills `addresses` with as many return addresses as there are, slowly.
    pub fn return_addresses(self, addresses: &mut [usize]) {
        walk(self, addresses);
    }
}

/// Fills `addresses` from `caller` outward, and returns how many.
pub(super) fn walk(caller: Caller, addresses: &mut [usize]) -> usize {
    let mut walk = Walk { first_sp: caller.sp + 8, addresses, count: 0 };
    // SAFETY: `walk` outlives the call and has the type that `visit` expects.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.count
}

unsafe extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
    const CONTINUE: c_int = 0;
    const STOP: c_int = 5;
    let mut is_interrupted = 0;
    // SAFETY: libgcc passes a live context, and the pointer that `walk` gave it.
    let (walk, address, sp) = unsafe {
        let address = _Unwind_GetIPInfo(context, &raw mut is_interrupted);
        (&mut *walk.cast::<Walk<'_>>(), address, _Unwind_GetCFA(context))
    };
    let is_recorders_own = walk.count == 0 && sp != walk.first_sp;
    if is_recorders_own || address == 0 {
        return CONTINUE;
    }
    let Some(place) = walk.addresses.get_mut(walk.count) else { return STOP };
    *place = address + is_interrupted as usize;
    walk.count += 1;
    CONTINUE
}
