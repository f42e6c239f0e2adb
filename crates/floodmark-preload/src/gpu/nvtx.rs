//! NVTX ranges, as the scopes of device allocations.
//!
//! Each copy of NVTX in a program loads the library that `NVTX_INJECTION64_PATH` names, and lets
//! it fill in tables of functions. Those left empty do nothing.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int};

use crate::memory::{Fallible, PerProcess, PerThread, has_room};

/// What a push or a pop returns when no tool is listening.
const NOT_TRACKED: c_int = -2;
const MAX_DEPTH: usize = 16;
const MAX_SCOPE_BYTES: usize = 240;

/// The handle of the domain that calls without one belong to.
const DEFAULT_DOMAIN: usize = 0;

/// The thread's open ranges, outermost first. Each domain nests its own.
#[derive(Default)]
struct Ranges {
    named: Vec<(usize, Box<[u8]>)>,
    /// How many ranges are open beyond `MAX_DEPTH`.
    deeper: usize,
}

fn with_ranges<T: Default>(work: impl FnOnce(&mut Ranges) -> T) -> T {
    static RANGES: PerThread<Ranges> = PerThread::new();
    RANGES.with(|ranges| Some(work(ranges))).unwrap_or_default()
}

static STRINGS: PerProcess<BTreeSet<CString>> = PerProcess::new();

impl Ranges {
    fn push(&mut self, domain: usize, name: &[u8]) {
        if self.deeper == 0 && self.named.len() < MAX_DEPTH && self.named.make_room().is_some() {
            self.named.extend([(domain, name.get(..MAX_SCOPE_BYTES).unwrap_or(name).into())]);
        } else {
            self.deeper += 1;
        }
    }

    fn pop(&mut self, domain: usize) {
        if self.deeper > 0 {
            self.deeper -= 1;
        } else if let Some(last) = self.named.iter().rposition(|range| range.0 == domain) {
            self.named.remove(last);
        }
    }
}

/// The thread's open ranges, joined by dots.
pub(super) fn scope() -> Vec<u8> {
    with_ranges(|ranges| {
        let names = ranges.named.iter().map(|range| &*range.1).filter(|name| !name.is_empty());
        let mut scope = names.collect::<Vec<_>>().join(&b'.');
        scope.truncate(MAX_SCOPE_BYTES);
        scope
    })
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
        (DOMAINS, 5, pop_in_domain as *const ()),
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

/// `nvtxExtModuleInfo_t`
#[repr(C)]
struct Extension {
    version_and_size: [u16; 2],
    module: u16,
    compatibility: u16,
    segment_count: usize,
    segments: *const ExtensionSegment,
}

/// `nvtxExtModuleSegment_t`
#[repr(C)]
struct ExtensionSegment {
    id: usize,
    len: usize,
    functions: *mut usize,
}

/// NCCL opens a range with the core's function and closes it with the payload extension's.
#[unsafe(export_name = "InitializeInjectionNvtxExtension")]
unsafe extern "C" fn inject_extension(extension: &Extension) -> c_int {
    const PAYLOAD: u16 = 2;
    const PUSH: usize = 3;
    const POP: usize = 4;
    let is_known = extension.module == PAYLOAD && extension.compatibility >> 8 == 1;
    // SAFETY: the counts describe NVTX's own arrays, and both functions take a domain first.
    unsafe {
        if is_known
            && extension.segment_count > 0
            && let Some(slots) = extension.segments.as_ref().filter(|slots| slots.len > POP)
        {
            *slots.functions.add(PUSH) = push_unnamed_in_domain as *const () as usize;
            *slots.functions.add(POP) = pop_in_domain as *const () as usize;
        }
    }
    1
}

unsafe fn push_named(domain: usize, name: *const c_char) -> c_int {
    // SAFETY: NVTX takes a C string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    with_ranges(|ranges| ranges.push(domain, name.to_bytes()));
    NOT_TRACKED
}

unsafe extern "C" fn push(name: *const c_char) -> c_int {
    // SAFETY: the program's own argument.
    unsafe { push_named(DEFAULT_DOMAIN, name) }
}

extern "C" fn push_unnamed() -> c_int {
    push_unnamed_in_domain(DEFAULT_DOMAIN)
}

extern "C" fn push_unnamed_in_domain(domain: usize) -> c_int {
    // SAFETY: null is allowed.
    unsafe { push_named(domain, std::ptr::null()) }
}

unsafe extern "C" fn push_event(event: Option<&Attributes>) -> c_int {
    // SAFETY: the program's own argument.
    unsafe { push_in_domain(DEFAULT_DOMAIN, event) }
}

unsafe extern "C" fn push_in_domain(domain: usize, event: Option<&Attributes>) -> c_int {
    const ASCII: i32 = 1;
    const REGISTERED: i32 = 3;
    match event.filter(|event| [ASCII, REGISTERED].contains(&event.message_type)) {
        // SAFETY: both are C strings, since a registered one comes from `register`.
        Some(event) => unsafe { push_named(domain, event.message) },
        None => push_unnamed_in_domain(domain),
    }
}

extern "C" fn pop() -> c_int {
    pop_in_domain(DEFAULT_DOMAIN)
}

extern "C" fn pop_in_domain(domain: usize) -> c_int {
    with_ranges(|ranges| ranges.pop(domain));
    NOT_TRACKED
}

/// The handle of a string or a domain is a lasting copy of its name.
unsafe extern "C" fn register(name: *const c_char) -> *const c_char {
    if name.is_null() || !has_room() {
        return std::ptr::null();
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
