//! Reads Python's objects in place. Nothing here writes to one, not even to its reference count.

use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;

use super::api::Api;
use super::layout::type_object::*;
use crate::loading::field;
use crate::references::memory::{Memory, WORD};

/// The collector's links lie ahead of an object that it can track.
pub(super) const GC_HEADER_BYTES: usize = 16;
const GC_LINK_FLAGS: usize = 3;
/// Only an immortal object has more references.
const MAX_REFERENCES: usize = 1 << 29;
const MAX_BASES: usize = 256;
const MAX_NAME_BYTES: usize = 100;

/// Proof that this thread holds the GIL, at a point where the cycle collector could run.
#[derive(Clone, Copy)]
pub(super) struct SafePoint<'a> {
    pub api: &'a Api,
    thread: PhantomData<*const ()>,
}

/// A live object. None is freed during a [`SafePoint`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Object<'a>(usize, PhantomData<SafePoint<'a>>);

impl<'a> SafePoint<'a> {
    /// # Safety
    /// The thread must hold the GIL, at such a point, for all of `'a`.
    pub unsafe fn new(api: &'a Api) -> Self {
        Self { api, thread: PhantomData }
    }

    /// # Safety
    /// `address` must be null or that of a live object.
    pub unsafe fn object(self, address: usize) -> Option<Object<'a>> {
        (address != 0).then_some(Object(address, PhantomData))
    }

    /// The object at an address that may be stale, if the collector's lists prove that it is one.
    pub fn tracked_object(self, memory: &mut Memory, address: usize) -> Option<Object<'a>> {
        let links = address.checked_sub(GC_HEADER_BYTES).filter(|it| it.is_multiple_of(16))?;
        let [next, previous] = [0, WORD].map(|at| Some(memory.field(links, at)? & !GC_LINK_FLAGS));
        let back = [memory.field(next?, WORD)?, memory.field(previous?, 0)?];
        let kind = memory.field(address, WORD)?;
        let metatype = memory.field(kind, WORD)?;
        let is_object = back.iter().all(|link| link & !GC_LINK_FLAGS == links)
            && (1..MAX_REFERENCES).contains(&memory.word(address)?)
            && memory.field(metatype, WORD)? == self.api.type_type
            && memory.field(metatype, FLAGS)? & IS_TYPE != 0
            && memory.field(kind, FLAGS)? & HAS_GC != 0;
        is_object.then_some(Object(address, PhantomData))
    }

    /// The keys and values of a dictionary, or nothing for another object.
    pub fn items(self, dict: Object<'a>) -> impl Iterator<Item = (Object<'a>, Object<'a>)> {
        let (mut at, mut key, mut value) = (0, 0, 0);
        // SAFETY: the call checks the type, and lends live objects.
        std::iter::from_fn(move || unsafe {
            ((self.api.call.next_item)(dict.0, &raw mut at, &raw mut key, &raw mut value) != 0)
                .then(|| self.object(key).zip(self.object(value)))?
        })
    }

    /// The value of one of the first few keys. A look-up by hash could call a key's `__eq__`.
    pub fn early_item(self, dict: Object<'a>, name: &str, keys: usize) -> Option<Object<'a>> {
        Some(self.items(dict).take(keys).find(|&(key, _)| self.text(key) == Some(name))?.1)
    }

    /// The items of a tuple, or nothing for another object.
    pub fn tuple(self, tuple: Option<Object<'a>>) -> impl Iterator<Item = Object<'a>> + Clone {
        let tuple = tuple.filter(|it| it.kind().has_flag(IS_TUPLE));
        let start = self.api.layout.tuple_items;
        // SAFETY: a tuple has as many items as its size says, of which some may still be null.
        (0..tuple.map_or(0, |it| unsafe { it.word(16) }))
            .filter_map(move |at| unsafe { tuple?.reference(start + at * WORD) })
    }

    /// The text of a plain string that is all ASCII.
    pub fn text(self, string: Object<'a>) -> Option<&'a str> {
        const COMPACT_ASCII: usize = 3 << 5;
        let header = if self.api.layout.minor < 12 { 48 } else { 40 };
        // SAFETY: such a string's characters follow its header.
        unsafe {
            (string.kind().has_flag(IS_STRING) && string.word(32) & COMPACT_ASCII == COMPACT_ASCII)
                .then(|| std::slice::from_raw_parts((string.0 + header) as _, string.word(16)))
                .map(|bytes| str::from_utf8_unchecked(bytes))
        }
    }

    /// Whether an object is an interned string, as every name in compiled code is.
    pub fn is_interned(self, string: Object<'a>) -> bool {
        // SAFETY: a string's state begins with those two bits.
        string.kind().has_flag(IS_STRING) && unsafe { string.word(32) } & 3 != 0
    }

    /// The objects that the collector tracks in the list that has its head at `head`.
    ///
    /// # Safety
    /// `head` must be the head of one of its generations.
    pub unsafe fn generation(self, head: usize) -> impl Iterator<Item = Object<'a>> {
        // SAFETY: the list is a ring of the headers of live objects. Newest come first.
        let previous = |&links: &usize| Some(unsafe { field::<usize>(links, WORD) } & !3);
        let ring = std::iter::successors(previous(&head), previous);
        let objects = ring.take_while(move |&links| links != head);
        objects.map(|links| Object(links + GC_HEADER_BYTES, PhantomData))
    }
}

impl<'a> Object<'a> {
    #[inline]
    pub fn address(self) -> usize {
        self.0
    }

    /// # Safety
    /// The object must have a word at `offset`, which may wrap round to lie ahead of it.
    #[inline]
    pub unsafe fn word(self, offset: usize) -> usize {
        // SAFETY: passed on.
        unsafe { field(self.0.wrapping_add(offset), 0) }
    }

    /// # Safety
    /// The object must have a reference, or null, at `offset`.
    #[inline]
    pub unsafe fn reference(self, offset: usize) -> Option<Self> {
        // SAFETY: passed on.
        Some(unsafe { self.word(offset) }).filter(|&it| it != 0).map(|it| Self(it, PhantomData))
    }

    #[inline]
    pub fn references(self) -> usize {
        // SAFETY: every object begins with its count.
        unsafe { self.word(0) }
    }

    #[inline]
    pub fn kind(self) -> Type<'a> {
        // SAFETY: every object keeps its type alive.
        Type(Self(unsafe { self.word(WORD) }, PhantomData))
    }

    pub fn as_type(self) -> Option<Type<'a>> {
        self.kind().has_flag(IS_TYPE).then_some(Type(self))
    }

    /// Shows `visit` what the object refers to, as the cycle collector would see it.
    pub fn traverse<F: FnMut(Self)>(self, mut visit: F) {
        type Visit = extern "C" fn(usize, *mut c_void) -> c_int;
        extern "C" fn call<'a, F: FnMut(Object<'a>)>(referent: usize, visit: *mut c_void) -> c_int {
            if referent != 0 {
                // SAFETY: this is the pointer that `traverse` passed.
                unsafe { (*visit.cast::<F>())(Object(referent, PhantomData)) };
            }
            0
        }
        let kind = self.kind();
        let is_static_type = self.as_type().is_some_and(|it| !it.has_flag(IS_HEAP_TYPE));
        if !kind.has_flag(HAS_GC) || is_static_type || kind.word(TRAVERSE) == 0 {
            return;
        }
        // SAFETY: the collector could make the same call now. Other untracked objects than these
        // may be half made.
        unsafe {
            let is_tracked = self.word(GC_HEADER_BYTES.wrapping_neg()) != 0;
            if is_tracked || (kind.has_flag(IS_TUPLE | IS_DICT) && !kind.has_flag(IS_HEAP_TYPE)) {
                let traverse: unsafe extern "C" fn(usize, Visit, *mut c_void) -> c_int =
                    std::mem::transmute(kind.word(TRAVERSE));
                traverse(self.0, call::<F>, (&raw mut visit).cast());
            }
        }
    }
}

/// A live type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Type<'a>(pub Object<'a>);

impl<'a> Type<'a> {
    /// The word at one of the offsets of [`type_object`](super::layout::type_object).
    #[inline]
    pub fn word(self, offset: usize) -> usize {
        // SAFETY: every type has those.
        unsafe { self.0.word(offset) }
    }

    /// Whether it has any of these flags.
    #[inline]
    pub fn has_flag(self, flags: usize) -> bool {
        self.word(FLAGS) & flags != 0
    }

    /// With its module, if it is defined in C.
    pub fn name(self) -> &'a str {
        // SAFETY: a type keeps its name alive.
        let name = unsafe { CStr::from_ptr(self.word(NAME) as _) }.to_str().unwrap_or("?");
        name.get(..name.len().min(MAX_NAME_BYTES)).unwrap_or("?")
    }

    /// Whether it has a length.
    pub fn is_sequence(self) -> bool {
        // SAFETY: that is the first of a sequence's methods.
        self.word(AS_SEQUENCE) != 0 && unsafe { field::<usize>(self.word(AS_SEQUENCE), 0) } != 0
    }

    /// Itself, and then each base whose layout it extends. A metaclass can make those a loop.
    pub fn base_chain(self) -> impl Iterator<Item = Self> {
        // SAFETY: a type keeps its base alive.
        std::iter::successors(Some(self), |kind| unsafe { kind.0.reference(BASE) }.map(Type))
            .take(MAX_BASES)
    }

    /// Its own attributes and its tuple of bases, if it was made at run time.
    pub fn dict_and_bases(self) -> [Option<Object<'a>>; 2] {
        // SAFETY: a type keeps both alive.
        [DICT, BASES]
            .map(|at| unsafe { self.0.reference(at) }.filter(|_| self.has_flag(IS_HEAP_TYPE)))
    }

    /// The name and offset of each slot or member that holds a reference, without its bases'.
    pub fn members(self) -> impl Iterator<Item = (&'a str, usize)> {
        const MEMBER_BYTES: usize = 40;
        const REFERENCE_KINDS: [c_int; 2] = [6, 16];
        let first = self.word(MEMBERS);
        // SAFETY: the table ends with a member that has no name, and lives as long as the type.
        unsafe {
            let all = (first..).step_by(MEMBER_BYTES);
            let all = all.take_while(move |&it| first != 0 && field::<usize>(it, 0) != 0);
            all.filter(|&it| REFERENCE_KINDS.contains(&field(it, 8)))
                .filter_map(|it| Some((CStr::from_ptr(field(it, 0)).to_str().ok()?, field(it, 16))))
        }
    }
}
