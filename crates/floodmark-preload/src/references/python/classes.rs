//! What a search needs to know of each type, worked out once.

use std::rc::Rc;

use foldhash::HashMap;

use super::layout::type_object::*;
use super::object::{GC_HEADER_BYTES, Type};
use crate::memory::Fallible;

/// The layout that an object begins with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// It refers to nothing, and owns nothing but itself.
    Plain,
    Int,
    String,
    ByteArray,
    List,
    Tuple,
    Set,
    Dict,
    Function,
    Code,
    Frame,
    Generator,
    Traceback,
    Exception,
    Module,
    Type,
    LruCache,
    MemoryMap,
    Array,
    Tensor,
    /// One of the interpreter's, of which the collector sees all.
    Core,
    /// It is defined in C, and may own memory that the collector does not see.
    Extension,
}

/// Types that are defined in C, with the size that their layout needs.
const SHAPES: &[(&str, usize, Shape)] = &[
    ("bytes", 0, Shape::Plain),
    ("float", 0, Shape::Plain),
    ("bytearray", 40, Shape::ByteArray),
    ("set", 48, Shape::Set),
    ("frozenset", 48, Shape::Set),
    ("function", 80, Shape::Function),
    ("code", 104, Shape::Code),
    ("frame", 32, Shape::Frame),
    ("generator", 64, Shape::Generator),
    ("coroutine", 64, Shape::Generator),
    ("async_generator", 64, Shape::Generator),
    ("traceback", 32, Shape::Traceback),
    ("module", 24, Shape::Module),
    ("functools._lru_cache_wrapper", 0, Shape::LruCache),
    ("mmap.mmap", 32, Shape::MemoryMap),
    ("numpy.ndarray", 72, Shape::Array),
    ("torch._C.TensorBase", 24, Shape::Tensor),
    ("torch._C._TensorBase", 24, Shape::Tensor),
];

/// The interpreter's types whose names have no module. Weak references must not be followed.
const CORE: &[&str] = &[
    "object",
    "cell",
    "method",
    "instancemethod",
    "builtin_function_or_method",
    "builtin_method",
    "classmethod",
    "staticmethod",
    "property",
    "mappingproxy",
    "memoryview",
    "managedbuffer",
];
const CORE_PARTS: &[&str] = &["weakref", "descriptor", "iterator", "_abc.", "typing."];

pub(super) struct Class<'a> {
    pub shape: Shape,
    /// The bytes ahead of an object in its block.
    pub header_bytes: usize,
    /// The size of the part of an object that is defined in C.
    pub native_bytes: usize,
    /// Whether it can refer to another object or to memory of its own.
    pub has_edges: bool,
    /// Whether the part that is defined in C is a sequence.
    pub is_sized: bool,
    /// The name and offset of each slot or member that holds a reference.
    pub members: Vec<(&'a str, usize)>,
}

#[derive(Default)]
pub(super) struct Classes<'a> {
    known: HashMap<Type<'a>, Rc<Class<'a>>>,
    new: Vec<Type<'a>>,
}

impl<'a> Classes<'a> {
    #[inline]
    pub fn of(&mut self, kind: Type<'a>) -> Option<Rc<Class<'a>>> {
        if !self.known.contains_key(&kind) {
            self.known.make_room()?;
            self.new.try_add(kind)?;
            self.known.extend([(kind, Rc::new(Class::of(kind)))]);
        }
        self.known.get(&kind).cloned()
    }

    /// The types that have been met since the last call.
    pub fn take_new(&mut self) -> Vec<Type<'a>> {
        std::mem::take(&mut self.new)
    }
}

impl<'a> Class<'a> {
    fn of(kind: Type<'a>) -> Self {
        // A class that is written in Python has no module in its name.
        let is_native = |it: &Type<'_>| !it.has_flag(IS_HEAP_TYPE) || it.name().contains('.');
        let native = kind.base_chain().find(is_native).unwrap_or(kind);
        let by_name = |base: Type<'_>| {
            let is_it =
                |it: &&(&str, usize, _)| it.0 == base.name() && base.word(BASIC_SIZE) >= it.1;
            Some(SHAPES.iter().find(is_it)?.2)
        };
        let by_flag = [
            (IS_INT, Shape::Int),
            (IS_STRING, Shape::String),
            (IS_LIST, Shape::List),
            (IS_TUPLE, Shape::Tuple),
            (IS_DICT, Shape::Dict),
            (IS_EXCEPTION, Shape::Exception),
            (IS_TYPE, Shape::Type),
        ];
        let name = native.name();
        let is_core = CORE.contains(&name)
            || CORE_PARTS.iter().any(|part| name.contains(part))
            || name.starts_with("types.")
            || native.word(BASIC_SIZE) <= 16;
        let shape = by_flag.iter().find(|it| kind.has_flag(it.0)).map(|it| it.1);
        let shape = shape.or_else(|| native.base_chain().filter(is_native).find_map(by_name));
        let shape = shape.unwrap_or(if is_core { Shape::Core } else { Shape::Extension });
        let has_members = !matches!(
            shape,
            Shape::Type | Shape::Code | Shape::Traceback | Shape::Frame | Shape::Generator
        );
        let members = kind.base_chain().filter(|_| has_members).flat_map(Type::members);
        let is_leaf = matches!(shape, Shape::Plain | Shape::Int | Shape::String | Shape::Core);
        let headers = [HAS_GC, MANAGED_DICT | MANAGED_WEAKREF].map(|it| kind.has_flag(it));
        Self {
            shape,
            header_bytes: GC_HEADER_BYTES * headers.into_iter().filter(|&has| has).count(),
            native_bytes: native.word(BASIC_SIZE),
            has_edges: !is_leaf || kind.has_flag(HAS_GC),
            is_sized: native.is_sequence(),
            members: Vec::of_what_fits(members.filter(|it| it.0 != "__weakref__")),
        }
    }
}
