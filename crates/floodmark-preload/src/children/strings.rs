//! Reads the strings of a call to `exec`, which fails with `EFAULT` where a plain read would crash.

use std::ffi::{CStr, c_char};

use floodmark_record::arch::MIN_PAGE_BYTES;
use floodmark_record::sys;

use crate::real::Strings;

/// Asks the kernel about each page once in a row.
#[derive(Default)]
struct CheckedReader {
    page: Option<usize>,
}

impl CheckedReader {
    fn read<T>(&mut self, address: *const T) -> Option<T> {
        let page = Some(address as usize / MIN_PAGE_BYTES);
        (address.is_aligned() && (page == self.page || !sys::is_unreadable(address as u64))).then(
            || {
                self.page = page;
                // SAFETY: the page can be read, and the callers read only bytes and pointers.
                unsafe { address.read() }
            },
        )
    }

    fn is_string(&mut self, start: *const c_char) -> bool {
        (0..).map_while(|at| self.read(start.wrapping_add(at))).any(|byte| byte == 0)
    }
}

/// The string at an address, if all of it can be read.
///
/// # Safety
/// It must outlive its use.
pub(super) unsafe fn string<'a>(start: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: passed on.
    CheckedReader::default().is_string(start).then(|| unsafe { CStr::from_ptr(start) }.to_bytes())
}

/// The first pointer of a list, or null.
pub(super) fn first(list: Strings) -> *const c_char {
    CheckedReader::default().read(list).unwrap_or(std::ptr::null())
}

/// Whether it is null, or an array of strings that can be read up to its null.
pub(super) fn is_list(list: Strings) -> bool {
    let [mut pointers, mut strings] = [(); 2].map(|()| CheckedReader::default());
    let mut all = (0..).map_while(|at| pointers.read(list.wrapping_add(at)));
    list.is_null()
        || all.find(|&it| it.is_null() || !strings.is_string(it)).is_some_and(|it| it.is_null())
}

/// # Safety
/// `list` must be null, or a null-terminated array of C strings that outlives their use.
pub(super) unsafe fn entries(list: Strings) -> impl Iterator<Item = &'static CStr> + Clone {
    // SAFETY: reading stops at the first null.
    (0..).map_while(move |at| unsafe {
        let entry = if list.is_null() { std::ptr::null() } else { *list.add(at) };
        (!entry.is_null()).then(|| CStr::from_ptr(entry))
    })
}
