//! Where each version of CPython keeps what a search needs, as `offsetof` gives it on 64-bit Linux.

/// Offsets in bytes that differ between versions.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub minor: u8,
    pub code_constants: usize,
    pub code_names: usize,
    /// The tuples that name a frame's variables, in order. The last ends with its free variables.
    pub code_variables: &'static [usize],
    pub code_stack_size: usize,
    /// In a generator: its state, and its frame or, in 3.10, the pointer to that.
    pub generator_state: usize,
    pub generator_frame: usize,
    pub exception_traceback: usize,
    pub type_shared_keys: usize,
    pub tuple_items: usize,
    /// In a thread state: its profile function and its C frame. Needed only before 3.12.
    pub thread_profiler: Option<(usize, usize)>,
}

const V3_10: Layout = Layout {
    minor: 10,
    code_constants: 56,
    code_names: 64,
    code_variables: &[72, 88, 80],
    code_stack_size: 32,
    generator_state: 0,
    generator_frame: 16,
    exception_traceback: 32,
    type_shared_keys: 872,
    tuple_items: 24,
    thread_profiler: Some((56, 48)),
};

const V3_11: Layout = Layout {
    minor: 11,
    code_constants: 24,
    code_names: 32,
    code_variables: &[96],
    code_stack_size: 68,
    generator_state: 75,
    generator_frame: 80,
    exception_traceback: 40,
    thread_profiler: Some((64, 56)),
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    code_stack_size: 64,
    generator_state: 67,
    generator_frame: 72,
    type_shared_keys: 880,
    thread_profiler: None,
    ..V3_11
};

const V3_13: Layout = Layout { minor: 13, ..V3_12 };
const V3_14: Layout = Layout { minor: 14, tuple_items: 32, ..V3_13 };

impl Layout {
    pub fn of(minor: u8) -> Option<Self> {
        [V3_10, V3_11, V3_12, V3_13, V3_14].into_iter().find(|layout| layout.minor == minor)
    }
}

/// The offsets and flags of a type, which are the same in every version.
pub(super) mod type_object {
    pub const NAME: usize = 24;
    pub const BASIC_SIZE: usize = 32;
    pub const ITEM_SIZE: usize = 40;
    pub const AS_SEQUENCE: usize = 104;
    pub const FLAGS: usize = 168;
    pub const TRAVERSE: usize = 184;
    pub const MEMBERS: usize = 240;
    pub const BASE: usize = 256;
    pub const DICT: usize = 264;
    pub const DICT_OFFSET: usize = 288;
    pub const BASES: usize = 336;

    pub const INLINE_VALUES: usize = 1 << 2;
    pub const MANAGED_WEAKREF: usize = 1 << 3;
    pub const MANAGED_DICT: usize = 1 << 4;
    pub const IS_HEAP_TYPE: usize = 1 << 9;
    pub const HAS_GC: usize = 1 << 14;
    pub const IS_INT: usize = 1 << 24;
    pub const IS_LIST: usize = 1 << 25;
    pub const IS_TUPLE: usize = 1 << 26;
    pub const IS_STRING: usize = 1 << 28;
    pub const IS_DICT: usize = 1 << 29;
    pub const IS_EXCEPTION: usize = 1 << 30;
    pub const IS_TYPE: usize = 1 << 31;
}
