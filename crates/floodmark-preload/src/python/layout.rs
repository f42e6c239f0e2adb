//! Where each version of CPython keeps what a stack needs, as `offsetof` gives it on 64-bit Linux.

/// From 3.12, the loop starts with a frame of its own that has this owner or a greater one.
const OWNED_BY_LOOP: u8 = 3;

/// Offsets in bytes.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) minor: u8,
    /// How much longer than usual an object's header is. It is 0 unless the build is free-threaded.
    pub(super) longer_header: usize,
    /// In a thread state: its current frame, or the C frame that holds it.
    pub(super) thread_frame: usize,
    /// In that C frame, if the version has them.
    pub(super) c_frame_frame: Option<usize>,
    pub(super) frame_code: usize,
    pub(super) frame_previous: usize,
    /// A pointer to an instruction or, in 3.10, its 32-bit index.
    pub(super) frame_instruction: usize,
    pub(super) frame_owner: usize,
    /// The offset of a byte, and the byte's least value in a frame that native code called.
    pub(super) frame_entry: (usize, u8),
    pub(super) frame_locals: usize,
    pub(super) code_file: usize,
    pub(super) code_name: usize,
    /// Also the size of a code object, which confirms the layout.
    pub(super) code_instructions: usize,
    pub(super) code_first_traceable: usize,
    /// Where threads run their own copies of the instructions: a code object's table of those, and a
    /// frame's index into it.
    pub(super) thread_copies: Option<(usize, usize)>,
    /// The bit of a string's state at which its kind begins.
    pub(super) string_kind_bit: u8,
    /// The sizes of the headers of an ASCII string and of any other.
    pub(super) string_headers: (usize, usize),
}

const V3_10: Layout = Layout {
    minor: 10,
    longer_header: 0,
    thread_frame: 24,
    c_frame_frame: None,
    frame_code: 32,
    frame_previous: 24,
    frame_instruction: 96,
    frame_owner: 0,
    frame_entry: (0, 0),
    frame_locals: 352,
    code_file: 104,
    code_name: 112,
    code_instructions: 176,
    code_first_traceable: 0,
    thread_copies: None,
    string_kind_bit: 2,
    string_headers: (48, 72),
};

const V3_11: Layout = Layout {
    minor: 11,
    thread_frame: 56,
    c_frame_frame: Some(8),
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: 69,
    frame_entry: (68, 1),
    frame_locals: 72,
    code_file: 112,
    code_name: 120,
    code_instructions: 184,
    code_first_traceable: 168,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    c_frame_frame: Some(0),
    frame_code: 0,
    frame_previous: 8,
    frame_owner: 70,
    frame_entry: (70, OWNED_BY_LOOP),
    code_instructions: 192,
    code_first_traceable: 176,
    string_headers: (40, 56),
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    thread_frame: 72,
    c_frame_frame: None,
    code_instructions: 200,
    code_first_traceable: 184,
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    frame_owner: 74,
    frame_entry: (74, OWNED_BY_LOOP),
    frame_locals: 80,
    code_instructions: 208,
    code_first_traceable: 192,
    ..V3_13
};

const V3_13_FREE_THREADED: Layout = Layout {
    longer_header: 16,
    code_file: 128,
    code_name: 136,
    code_instructions: 216,
    code_first_traceable: 200,
    string_headers: (56, 72),
    ..V3_13
};

const V3_14_FREE_THREADED: Layout = Layout {
    minor: 14,
    frame_owner: 78,
    frame_entry: (78, OWNED_BY_LOOP),
    frame_locals: 80,
    code_instructions: 232,
    code_first_traceable: 208,
    thread_copies: Some((224, 72)),
    string_kind_bit: 8,
    ..V3_13_FREE_THREADED
};

impl Layout {
    /// The layout for a version such as `3.12.4`. Alpha and beta versions have none.
    pub(super) fn of(version: &str, is_free_threaded: bool) -> Option<Self> {
        let (minor, patch) = version.strip_prefix("3.")?.split_once('.')?;
        let minor = minor.parse::<u8>().ok().filter(|_| !patch.contains(['a', 'b']))?;
        let all = [V3_10, V3_11, V3_12, V3_13, V3_14, V3_13_FREE_THREADED, V3_14_FREE_THREADED];
        all.into_iter().find(|it| (it.minor, it.is_free_threaded()) == (minor, is_free_threaded))
    }

    pub(super) fn is_free_threaded(&self) -> bool {
        self.longer_header != 0
    }
}
