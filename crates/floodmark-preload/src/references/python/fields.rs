//! The fields of the objects whose layout a search knows.

use super::classes::{Class, Shape};
use super::layout::type_object::*;
use super::object::{Object, SafePoint};
use crate::loading::field;
use crate::python::PYTHON;
use crate::references::memory::WORD;

/// The first field after an object's header. For most that vary in size, it is their length.
const FIRST: usize = 16;
/// From 3.14, references in a frame carry flags in their low bits, and both mark an integer.
const REFERENCE_FLAGS: usize = 3;

/// An object, and what is known of its type.
#[derive(Clone, Copy)]
pub(super) struct Instance<'a, 'c> {
    pub at: SafePoint<'a>,
    pub object: Object<'a>,
    pub class: &'c Class<'a>,
}

/// The variables of a frame.
#[derive(Clone, Copy)]
pub(super) struct Locals<'a> {
    at: SafePoint<'a>,
    pub code: Code<'a>,
    slots: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Code<'a>(SafePoint<'a>, pub Object<'a>);

/// What a NumPy array has to do with memory.
pub(super) struct Array<'a> {
    pub data: usize,
    pub items: usize,
    /// The least distance between two items.
    pub stride: usize,
    /// What it is a view of.
    pub base: Option<Object<'a>>,
    pub owns_data: bool,
    pub holds_objects: bool,
}

impl<'a> Instance<'a, '_> {
    fn reference(self, shape: Shape, offset: usize) -> Option<Object<'a>> {
        // SAFETY: each caller pairs a shape with the offset of one of its references.
        (self.class.shape == shape).then(|| unsafe { self.object.reference(offset) })?
    }

    /// The address of its own block, and about its size.
    #[inline]
    pub fn extent(self) -> (usize, usize) {
        let (kind, header) = (self.object.kind(), self.class.header_bytes);
        // SAFETY: a string has its length first, and so has any type with a size of item.
        let items = unsafe {
            match (self.class.shape, kind.word(ITEM_SIZE)) {
                (Shape::String, _) => self.object.word(FIRST),
                (Shape::Int | Shape::Generator | Shape::Frame | Shape::Extension, _) | (_, 0) => 0,
                (_, item_bytes) => self.object.word(FIRST).wrapping_mul(item_bytes),
            }
        };
        let basic = if self.class.shape == Shape::String { 48 } else { kind.word(BASIC_SIZE) };
        (self.object.address() - header, items.wrapping_add(header + basic + 15) & !15)
    }

    /// The address of the buffer or table that it owns, and about its size.
    pub fn table(self) -> Option<(usize, usize)> {
        // SAFETY: these are the fields of each shape.
        let word = |offset| unsafe { self.object.word(offset) };
        let table = match self.class.shape {
            Shape::ByteArray => (word(32), word(24)),
            Shape::MemoryMap => (word(FIRST), word(24)),
            Shape::List => (word(24), word(32).wrapping_mul(WORD)),
            Shape::Set if word(32) >= 8 => (word(40), (word(32) + 1) * 16),
            Shape::Dict if word(40) == 0 => (word(32), 96 + word(FIRST) * 32),
            _ => return None,
        };
        Some(table).filter(|&(address, size)| address != 0 && (1..1 << 47).contains(&size))
    }

    /// The number of a dictionary's items.
    pub fn dict_len(self) -> usize {
        // SAFETY: that is a dictionary's first field.
        if self.class.shape == Shape::Dict { unsafe { self.object.word(FIRST) } } else { 0 }
    }

    /// The words of the part that is defined in C, after the header.
    pub fn native_words(self) -> impl Iterator<Item = usize> {
        // SAFETY: an object is at least as large as its type says.
        (2..self.class.native_bytes / WORD).map(move |at| unsafe { self.object.word(at * WORD) })
    }

    /// Its slots and members that are set.
    pub fn members(self) -> impl Iterator<Item = (&'a str, Object<'a>)> {
        // SAFETY: reading the attribute would load the same reference.
        let read = move |&(name, at)| Some((name, unsafe { self.object.reference(at) }?));
        self.class.members.iter().filter_map(read)
    }

    /// Its `__dict__`, if that has been made.
    pub fn dict(self) -> Option<Object<'a>> {
        let (kind, minor) = (self.object.kind(), self.at.api.layout.minor);
        let offset = match kind.word(DICT_OFFSET) as isize {
            _ if minor > 10 && kind.has_flag(MANAGED_DICT) => -24,
            offset @ 1.. if self.class.shape != Shape::Type => offset,
            _ => return None,
        } as usize;
        // SAFETY: the type says that its dictionary is there. In 3.12, an odd word is its values.
        let dict =
            unsafe { (self.object.word(offset) & 1 == 0).then(|| self.object.reference(offset)) };
        dict?.filter(|it| it.kind().has_flag(IS_DICT))
    }

    /// The attributes that it keeps without a `__dict__`, under the keys that its class shares.
    pub fn inline_attributes(self) -> impl Iterator<Item = (Object<'a>, Object<'a>)> {
        let (kind, layout) = (self.object.kind(), &self.at.api.layout);
        // SAFETY: the flags say that the object has values and its type has their keys. The keys'
        // entries follow their index, and there is a value, or null, for each.
        unsafe {
            let ahead = |bytes: usize| self.object.word(bytes.wrapping_neg());
            let inline = self.object.address() + kind.word(BASIC_SIZE);
            let (values, capacity) = match layout.minor {
                _ if !kind.has_flag(MANAGED_DICT) || !kind.has_flag(IS_HEAP_TYPE) => (0, 0),
                11 => (ahead(32), usize::MAX),
                12 if ahead(24) & 1 == 1 => (ahead(24) + 1, usize::MAX),
                13.. if kind.has_flag(INLINE_VALUES) && field::<u8>(inline, 3) != 0 => {
                    (inline + WORD, field::<u8>(inline, 0).into())
                }
                _ => (0, 0),
            };
            let keys = if values == 0 { 0 } else { kind.0.word(layout.type_shared_keys) };
            let (count, entries) = match keys {
                0 => (0, 0),
                _ => (capacity.min(field(keys, 24)), keys + 32 + (1 << field::<u8>(keys, 9))),
            };
            (0..count).filter_map(move |at| {
                self.at
                    .object(field(entries, at * 16))
                    .zip(self.at.object(field(values, at * WORD)))
            })
        }
    }

    /// The fields that have getters and not members, each as a step of a path.
    pub fn known_fields(self) -> impl Iterator<Item = (&'a str, Object<'a>)> {
        let traceback = self.at.api.layout.exception_traceback;
        let fields = [
            (Shape::Function, 56, "__defaults__"),
            (Shape::Function, 64, "__kwdefaults__"),
            (Shape::Exception, 24, "args"),
            (Shape::Exception, traceback, "__traceback__"),
            (Shape::Exception, traceback + 8, "__context__"),
            (Shape::Exception, traceback + 16, "__cause__"),
        ];
        fields.into_iter().filter_map(move |(of, at, name)| Some((name, self.reference(of, at)?)))
    }

    pub fn function_code(self) -> Option<Code<'a>> {
        Some(Code(self.at, self.reference(Shape::Function, 48)?))
    }

    pub fn as_code(self) -> Option<Code<'a>> {
        (self.class.shape == Shape::Code).then_some(Code(self.at, self.object))
    }

    /// A function's cells, each with the name of its variable.
    pub fn closure(self) -> impl Iterator<Item = (Object<'a>, Object<'a>)> {
        let cells = self.at.tuple(self.reference(Shape::Function, 72));
        let code = self.function_code().filter(|_| cells.clone().next().is_some());
        let names = code.into_iter().flat_map(Code::variables);
        let others = names.clone().count().saturating_sub(cells.clone().count());
        names.skip(others).zip(cells)
    }

    /// The variables of a frame object, or of a generator that has not finished.
    pub fn locals(self) -> Option<Locals<'a>> {
        let (layout, address) = (&self.at.api.layout, self.object.address());
        // SAFETY: such an object keeps its frame, and the frame its code.
        unsafe {
            let frame = match self.class.shape {
                Shape::Frame if layout.minor == 10 => address,
                Shape::Frame => self.object.word(24),
                Shape::Generator if layout.minor > 10 => {
                    let is_unfinished = field::<i8>(address, layout.generator_state) <= 0;
                    is_unfinished.then_some(address + layout.generator_frame)?
                }
                _ => return None,
            };
            Locals::of(self.at, frame)
        }
    }

    pub fn array(self) -> Option<Array<'a>> {
        const OWNS_DATA: usize = 4;
        // SAFETY: these are the fields of `PyArrayObject`, and the kind in its descriptor.
        (self.class.shape == Shape::Array).then(|| unsafe {
            let word = |offset| self.object.word(offset);
            let each = |table| (0..word(24) as u32 as usize).map(move |at| field(table, at * WORD));
            Array {
                data: word(FIRST),
                items: each(word(32)).fold(1, usize::saturating_mul),
                stride: each(word(40)).map(|it| (it as isize).unsigned_abs()).min().unwrap_or(0),
                base: self.object.reference(48),
                owns_data: word(64) & OWNS_DATA != 0,
                holds_objects: word(56) != 0 && field::<u8>(word(56), 24) == b'O',
            }
        })
    }
}

impl<'a> Array<'a> {
    /// The items of an array of objects that owns them.
    pub fn objects(&self, at: SafePoint<'a>) -> impl Iterator<Item = Object<'a>> + use<'a> {
        let has_objects = self.holds_objects && self.owns_data && self.stride == WORD;
        let data = self.data;
        // SAFETY: its data is that many references, or nulls.
        (0..if has_objects { self.items } else { 0 })
            .filter_map(move |index| unsafe { at.object(field(data, index * WORD)) })
    }
}

impl<'a> Locals<'a> {
    /// # Safety
    /// `frame` must be a live frame that runs code.
    pub unsafe fn of(at: SafePoint<'a>, frame: usize) -> Option<Self> {
        let (code, slots) = PYTHON.get()?.frame_offsets();
        // SAFETY: passed on.
        let code = unsafe { at.object(field::<usize>(frame, code) & !REFERENCE_FLAGS) }?;
        (code.kind().name() == "code").then_some(Self {
            at,
            code: Code(at, code),
            slots: frame + slots,
        })
    }

    fn slot(self, index: usize) -> usize {
        // SAFETY: a frame has a slot for each variable, and then its stack.
        let word: usize = unsafe { field(self.slots, index * WORD) };
        if word & REFERENCE_FLAGS == REFERENCE_FLAGS { 0 } else { word & !REFERENCE_FLAGS }
    }

    /// The name of each variable, and the address in its slot, which is stale if the frame has been
    /// cleared.
    pub fn variables(self) -> impl Iterator<Item = (Object<'a>, usize)> {
        self.code.variables().enumerate().map(move |(index, name)| (name, self.slot(index)))
    }

    /// The addresses on the stack of a running frame. Its height is unknown, so some are stale.
    pub fn stack(self) -> impl Iterator<Item = usize> {
        // SAFETY: the code has that field.
        let size: u32 = unsafe { field(self.code.1.address(), self.at.api.layout.code_stack_size) };
        (self.code.variables().count()..).take(size as usize).map(move |index| self.slot(index))
    }
}

impl<'a> Code<'a> {
    fn tuple(self, offset: usize) -> impl Iterator<Item = Object<'a>> + Clone {
        // SAFETY: each caller passes the offset of one of a code object's tuples.
        self.0.tuple(unsafe { self.1.reference(offset) })
    }

    pub fn name(self) -> Option<Object<'a>> {
        // SAFETY: a code object keeps its name.
        unsafe { self.1.reference(PYTHON.get()?.code_name_offset()) }
    }

    fn variables(self) -> impl Iterator<Item = Object<'a>> + Clone {
        self.0.api.layout.code_variables.iter().flat_map(move |&offset| self.tuple(offset))
    }

    /// Visits the names and constants of the code, and of code nested up to `depth` within it.
    pub fn visit_literals(self, depth: usize, visit: &mut impl FnMut(Object<'a>)) {
        let layout = &self.0.api.layout;
        self.tuple(layout.code_names).chain(self.variables()).for_each(&mut *visit);
        for constant in self.tuple(layout.code_constants) {
            if constant.kind() == self.1.kind() && depth > 0 {
                Self(self.0, constant).visit_literals(depth - 1, visit);
            }
            self.0.tuple(Some(constant)).chain([constant]).for_each(&mut *visit);
        }
    }
}
