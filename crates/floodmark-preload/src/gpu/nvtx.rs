//! NVTX ranges, as the scopes of device allocations.
//!
//! Each copy of NVTX in a program loads the library that `NVTX_INJECTION64_PATH` names, and lets
//! it fill in tables of functions. Those left empty do nothing.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int};

use super::private::PerProcess;

/// What a push or a pop returns when no tool is listening.
const NOT_TRACKED: c_int = -2;
const MAX_DEPTH: usize = 16;
const MAX_SCOPE_BYTES: usize = 240;

/// The thread's open ranges, joined by dots. Those that do not fit are only counted.
struct Ranges {
    text: [u8; MAX_SCOPE_BYTES],
    /// The length of `text` at each depth.
    ends: [u8; MAX_DEPTH + 1],
    depth: usize,
}

// Boxed, since a library that is loaded late draws its thread-locals from a small reserve.
thread_local!(static RANGES: Box<RefCell<Ranges>> = {
    Box::new(RefCell::new(Ranges { text: [0; _], ends: [0; _], depth: 0 }))
});

/// Does nothing in a thread's last destructors.
fn with_ranges<T: Default>(work: impl FnOnce(&mut Ranges) -> T) -> T {
    RANGES.try_with(|ranges| work(&mut ranges.borrow_mut())).unwrap_or_default()
}

static STRINGS: PerProcess<BTreeSet<CString>> = PerProcess::new();

impl Ranges {
    fn len(&self) -> usize {
        self.ends[self.depth.min(MAX_DEPTH)].into()
    }

    fn push(&mut self, name: &[u8]) {
        let mut end = self.len();
        self.depth += 1;
        if self.depth <= MAX_DEPTH {
            let dot = (end > 0 && !name.is_empty()).then_some(&b'.');
            for (place, byte) in self.text[end..].iter_mut().zip(dot.into_iter().chain(name)) {
                *place = *byte;
                end += 1;
            }
            self.ends[self.depth] = end as u8;
        }
    }
}

pub(super) fn scope() -> Vec<u8> {
    with_ranges(|ranges| ranges.text[..ranges.len()].to_vec())
}

/// `nvtxEventAttributes_t`
#[repr(C)]
struct Attributes {
    before: [u32; 8],
    message_type: i32,
    message: *const c_char,
}

/// `NvtxExportTableCallbacks`
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(c_int, *mut *const *mut usize, *mut u32) -> c_int,
}

#[unsafe(export_name = "InitializeInjectionNvtx2")]
unsafe extern "C" fn inject(
    export_table: extern "C" fn(u32) -> Option<&'static Callbacks>,
) -> c_int {
    const CALLBACKS: u32 = 1;
    const CORE: c_int = 1;
    const DOMAINS: c_int = 5;
    let Some(callbacks) = export_table(CALLBACKS) else { return 0 };
    for (module, index, function) in [
        (CORE, 8, push_event as *const ()),
        (CORE, 9, push as *const ()),
        (CORE, 10, push_unnamed as *const ()),
        (CORE, 11, pop as *const ()),
        (DOMAINS, 4, push_in_domain as *const ()),
        (DOMAINS, 5, pop as *const ()),
        (DOMAINS, 10, register_in_domain as *const ()),
        (DOMAINS, 12, register as *const ()),
    ] {
        let (mut table, mut len) = (std::ptr::null(), 0);
        // SAFETY: the table holds `len` pointers to NVTX's own function pointers, and each of
        // ours has the type that its index stands for.
        unsafe {
            if (callbacks.module_table)(module, &raw mut table, &raw mut len) != 0
                && index < len
                && let Some(slot) = (*table.add(index as usize)).as_mut()
            {
                *slot = function as usize;
            }
        }
    }
    1
}

unsafe extern "C" fn push(name: *const c_char) -> c_int {
    // SAFETY: NVTX takes a C string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    with_ranges(|ranges| ranges.push(name.to_bytes()));
    NOT_TRACKED
}

extern "C" fn push_unnamed() -> c_int {
    // SAFETY: null is allowed.
    unsafe { push(std::ptr::null()) }
}

unsafe extern "C" fn push_event(event: Option<&Attributes>) -> c_int {
    const ASCII: i32 = 1;
    const REGISTERED: i32 = 3;
    match event.filter(|event| [ASCII, REGISTERED].contains(&event.message_type)) {
        // SAFETY: both are C strings, since a registered one comes from `register`.
        Some(event) => unsafe { push(event.message) },
        None => push_unnamed(),
    }
}

unsafe extern "C" fn push_in_domain(_: usize, event: Option<&Attributes>) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { push_event(event) }
}

extern "C" fn pop() -> c_int {
    with_ranges(|ranges| ranges.depth = ranges.depth.saturating_sub(1));
    NOT_TRACKED
}

/// The handle of a string or a domain is a lasting copy of its name.
unsafe extern "C" fn register(name: *const c_char) -> *const c_char {
    if name.is_null() {
        return name;
    }
    // SAFETY: NVTX takes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let mut strings = STRINGS.lock();
    strings.insert(name.to_owned());
    strings.get(name).map_or(std::ptr::null(), |copy| copy.as_ptr())
}

unsafe extern "C" fn register_in_domain(_: usize, name: *const c_char) -> *const c_char {
    // SAFETY: the program's own argument.
    unsafe { register(name) }
}
