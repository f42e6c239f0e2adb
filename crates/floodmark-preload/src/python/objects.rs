//! Reads Python objects under the GIL, through calls of the stable API that run no Python code.
//!
//! A free-threaded build has no such lock, so there each dictionary is read from a copy, which also
//! keeps its items alive.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;

use super::{PYTHON, Python};
use crate::loading::field;
use crate::memory::Fallible;

/// Offsets in an ordinary build.
const TYPE: usize = 8;
const TYPE_NAME: usize = 24;
const TYPE_FLAGS: usize = 168;
const TYPE_BASE: usize = 256;
const IS_STRING: u64 = 1 << 28;
const IS_DICT: u64 = 1 << 29;

functions_of! {
    pub(super) PythonApi {
        ensure: c"PyGILState_Ensure" fn() -> c_int;
        release: c"PyGILState_Release" fn(c_int);
        fetch_error: c"PyErr_Fetch" fn(*mut usize, *mut usize, *mut usize);
        restore_error: c"PyErr_Restore" fn(usize, usize, usize);
        decref: c"Py_DecRef" fn(usize);
        attributes: c"PyObject_GenericGetDict" fn(usize, usize) -> usize;
        item: c"PyDict_GetItemString" fn(usize, *const c_char) -> usize;
        copy: c"PyDict_Copy" fn(usize) -> usize;
        next: c"PyDict_Next" fn(usize, *mut isize, *mut usize, *mut usize) -> c_int;
        utf8: c"PyUnicode_AsUTF8" fn(usize) -> *const c_char;
    }
}

/// Reads a field of an object, given its offset in an ordinary build.
///
/// # Safety
/// The object must be live, and have a `T` there.
pub(crate) unsafe fn object_field<T>(object: usize, offset: usize) -> T {
    // SAFETY: passed on.
    unsafe { field(object, offset + PYTHON.get().map_or(0, |it| it.layout.longer_header)) }
}

/// Proof that this thread holds the GIL.
#[derive(Clone, Copy)]
pub(crate) struct Gil<'a> {
    api: &'a PythonApi,
    /// The copies to release at the end, if any are to be made.
    copies: Option<&'a RefCell<Vec<usize>>>,
}

/// A borrowed object.
#[derive(Clone, Copy)]
pub(crate) struct Object<'a>(usize, PhantomData<Gil<'a>>);

/// Runs `work` under the GIL, if this thread is in the midst of Python code. Hold no lock.
pub(crate) fn with_gil<T>(work: impl FnOnce(Gil<'_>) -> T) -> Option<T> {
    let python: &'static Python = PYTHON.get()?;
    let api =
        python.api.as_ref().filter(|_| python.with_frames(|mut frames| frames.next().is_some()))?;
    let (mut kind, mut value, mut traceback) = (0, 0, 0);
    // SAFETY: the thread has a state. Any error of ours is replaced by the one that was pending.
    unsafe {
        let state = (api.ensure)();
        (api.fetch_error)(&raw mut kind, &raw mut value, &raw mut traceback);
        let copies = RefCell::default();
        let result = work(Gil { api, copies: python.layout.is_free_threaded().then_some(&copies) });
        copies.take().into_iter().for_each(|copy| (api.decref)(copy));
        (api.restore_error)(kind, value, traceback);
        (api.release)(state);
        Some(result)
    }
}

impl<'a> Gil<'a> {
    /// # Safety
    /// `address` must be that of an object that stays alive while the GIL is held.
    pub(crate) unsafe fn object(self, address: usize) -> Object<'a> {
        Object(address, PhantomData)
    }

    /// The dictionary or a copy of it, whose items stay as they are. `None` for any other object.
    fn steady(self, dict: Object<'a>) -> Option<usize> {
        dict.has_flag(IS_DICT).then_some(())?;
        let Some(copies) = self.copies else { return Some(dict.0) };
        copies.try_borrow_mut().ok()?.make_room()?;
        // SAFETY: it is a live dictionary.
        let copy = Some(unsafe { (self.api.copy)(dict.0) }).filter(|&copy| copy != 0)?;
        copies.try_borrow_mut().ok()?.try_add(copy).map(|()| copy)
    }

    /// The items of the dictionary that is an attribute of `owner`.
    pub(crate) fn items(self, owner: Object<'a>, name: &CStr) -> Vec<(String, Object<'a>)> {
        let (api, mut items) = (self.api, Vec::new());
        // SAFETY: each object is checked before use, and `owner` keeps them all alive.
        unsafe {
            let attributes = (api.attributes)(owner.0, 0);
            if attributes == 0 {
                return items;
            }
            let dict = self.steady(self.object(attributes));
            let dict = dict.and_then(|it| self.steady(self.object((api.item)(it, name.as_ptr()))));
            let (mut at, mut key, mut value) = (0, 0, 0);
            while let Some(dict) = dict
                && (api.next)(dict, &raw mut at, &raw mut key, &raw mut value) != 0
            {
                let text = self.object(key).has_flag(IS_STRING).then(|| (api.utf8)(key));
                if let Some(text) = text.filter(|text| !text.is_null()) {
                    items.try_add((
                        CStr::from_ptr(text).to_string_lossy().into_owned(),
                        self.object(value),
                    ));
                }
            }
            (api.decref)(attributes);
        }
        items
    }
}

impl<'a> Object<'a> {
    /// # Safety
    /// The thread must hold the GIL, and the object must stay alive, for all of `'a`.
    pub(crate) unsafe fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    pub(crate) fn address(self) -> usize {
        self.0
    }

    /// The address of its type.
    pub(crate) fn kind(self) -> usize {
        // SAFETY: every object has a type.
        unsafe { object_field(self.0, TYPE) }
    }

    /// The name of its type, and then those of that type's bases.
    pub(crate) fn type_names(self) -> impl Iterator<Item = &'a CStr> {
        // SAFETY: an object keeps its type alive, and a type its name and base.
        unsafe {
            let base =
                |&kind: &usize| Some(object_field(kind, TYPE_BASE)).filter(|&base| base != 0);
            std::iter::successors(Some(self.kind()), base)
                .map(|kind| CStr::from_ptr(object_field(kind, TYPE_NAME)))
        }
    }

    fn has_flag(self, flag: u64) -> bool {
        // SAFETY: an object keeps its type alive.
        self.0 != 0 && unsafe { object_field::<u64>(self.kind(), TYPE_FLAGS) } & flag != 0
    }
}
