//! The allocators that libraries and programs carry. One more is one row.

use std::ffi::CStr;

/// What an entry point does, with the positions of its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Allocate {
        size: usize,
    },
    /// As `calloc`: a count and a size, one after the other.
    AllocateArray {
        count: usize,
    },
    /// As `posix_memalign`, which returns its block through its first argument.
    AllocateInto {
        size: usize,
    },
    Resize {
        block: usize,
        size: usize,
    },
    ResizeArray {
        block: usize,
        count: usize,
    },
    Free {
        block: usize,
    },
    /// As `operator new` and `operator delete`, which may throw, or be the program's own.
    New,
    Delete,
}

use Call::*;

pub(super) type EntryPoints = &'static [(&'static str, Call)];

/// A kind of allocator, and how to tell it where its entry points cannot be found.
pub(super) struct Family {
    pub name: &'static str,
    /// The first two must be there.
    pub entry_points: EntryPoints,
    /// Parts of the name of one of its thread-local variables.
    pub variables: &'static [&'static str],
    /// A message of its own, which a stripped binary still has.
    pub message: Option<&'static str>,
}

pub(super) struct Allocator {
    pub pool: &'static str,
    /// A part of the file name of the module that carries it.
    pub file: &'static str,
    /// What the names of its entry points begin with.
    pub prefix: &'static str,
    pub family: &'static Family,
    /// Whether it takes its memory from the heap or from a GPU's driver, and maps none.
    pub is_nested: bool,
    /// A symbol that the module must also export.
    pub marker: Option<&'static CStr>,
}

const fn row(
    pool: &'static str,
    file: &'static str,
    prefix: &'static str,
    family: &'static Family,
) -> Allocator {
    Allocator { pool, file, prefix, family, is_nested: false, marker: None }
}

/// For each family, a module gets the first row that fits.
pub(super) const ALLOCATORS: &[Allocator] = &[
    row("arrow", "", "arrow_mi_", &MIMALLOC),
    row("arrow", "libarrow", "mi_", &MIMALLOC),
    row("arrow", "", "je_arrow_", &JEMALLOC),
    row("duckdb", "", "_ZN6duckdb17JemallocExtension", &DUCKDB_1),
    // Without jemalloc these call `malloc`, and may throw.
    Allocator {
        marker: Some(c"duckdb_je_mallocx"),
        ..row("duckdb", "", "_ZN6duckdb9Allocator", &DUCKDB_2)
    },
    row("polars", "polars", "_rjem_", &JEMALLOC),
    row("polars", "polars", "mi_", &MIMALLOC),
    Allocator { is_nested: true, ..row("tensorflow", "", "_ZN3tsl12BFCAllocator", &BFC) },
    row("mimalloc", "", "mi_", &MIMALLOC),
    row("jemalloc", "", "_rjem_", &JEMALLOC),
    row("jemalloc", "", "je_", &JEMALLOC),
    row("jemalloc", "", "", &JEMALLOC),
    row("tcmalloc", "", "tc_", &TCMALLOC),
];

pub(super) const FAMILIES: [&Family; 3] = [&MIMALLOC, &JEMALLOC, &TCMALLOC];

const fn exported(name: &'static str, entry_points: EntryPoints) -> Family {
    Family { name, entry_points, variables: &[], message: None }
}

const DUCKDB_1: Family = exported(
    "jemalloc",
    &[
        ("8AllocateEPNS_20PrivateAllocatorDataEm", Allocate { size: 1 }),
        ("4FreeEPNS_20PrivateAllocatorDataEPhm", Free { block: 1 }),
        ("10ReallocateEPNS_20PrivateAllocatorDataEPhmm", Resize { block: 1, size: 3 }),
    ],
);

const DUCKDB_2: Family = exported(
    "jemalloc",
    &[
        ("15DefaultAllocateEPNS_20PrivateAllocatorDataEm", Allocate { size: 1 }),
        ("11DefaultFreeEPNS_20PrivateAllocatorDataEPhm", Free { block: 1 }),
        ("17DefaultReallocateEPNS_20PrivateAllocatorDataEPhmm", Resize { block: 1, size: 3 }),
    ],
);

const BFC: Family = exported(
    "BFC",
    &[
        ("11AllocateRawEmmRKNS_20AllocationAttributesE", Allocate { size: 2 }),
        ("13DeallocateRawEPv", Free { block: 1 }),
    ],
);

const FIRST: Call = Allocate { size: 0 };
const SECOND: Call = Allocate { size: 1 };
const ARRAY: Call = AllocateArray { count: 0 };
const INTO: Call = AllocateInto { size: 2 };
const RESIZE: Call = Resize { block: 0, size: 1 };
const RESIZE_ARRAY: Call = ResizeArray { block: 0, count: 1 };
const FREE: Call = Free { block: 0 };

/// Its heaps' own functions are left out, since a heap can be destroyed with all its blocks.
#[rustfmt::skip]
const MIMALLOC: Family = Family {
    name: "mimalloc",
    variables: &["mi_heap_default", "mi_theap_default"],
    message: Some("mimalloc: "),
    entry_points: &[
        ("malloc_aligned", FIRST), ("free", FREE),
        ("malloc", FIRST), ("malloc_small", FIRST), ("malloc_aligned_at", FIRST), ("valloc", FIRST),
        ("zalloc", FIRST), ("zalloc_small", FIRST), ("zalloc_aligned", FIRST),
        ("zalloc_aligned_at", FIRST), ("memalign", SECOND), ("aligned_alloc", SECOND),
        ("calloc", ARRAY), ("mallocn", ARRAY), ("calloc_aligned", ARRAY), ("posix_memalign", INTO),
        ("realloc", RESIZE), ("realloc_aligned", RESIZE), ("realloc_aligned_at", RESIZE),
        ("rezalloc", RESIZE), ("rezalloc_aligned", RESIZE), ("reallocn", RESIZE_ARRAY),
        ("recalloc", RESIZE_ARRAY), ("reallocarray", RESIZE_ARRAY),
        ("free_size", FREE), ("free_aligned", FREE), ("free_size_aligned", FREE), ("cfree", FREE),
        ("free_small", FREE),
        ("new", New), ("new_nothrow", New), ("new_aligned", New), ("new_aligned_nothrow", New),
    ],
};

#[rustfmt::skip]
const JEMALLOC: Family = Family {
    name: "jemalloc",
    variables: &["tsd_tls"],
    message: Some("<jemalloc>: "),
    entry_points: &[
        ("mallocx", FIRST), ("sdallocx", FREE),
        ("malloc", FIRST), ("valloc", FIRST), ("memalign", SECOND), ("aligned_alloc", SECOND),
        ("calloc", ARRAY), ("posix_memalign", INTO), ("realloc", RESIZE), ("rallocx", RESIZE),
        ("free", FREE), ("dallocx", FREE), ("free_sized", FREE), ("free_aligned_sized", FREE),
    ],
};

#[rustfmt::skip]
const TCMALLOC: Family = Family {
    name: "tcmalloc",
    variables: &["tcmalloc"],
    message: Some("tcmalloc: "),
    entry_points: &[
        ("malloc", FIRST), ("free", FREE),
        ("malloc_skip_new_handler", FIRST), ("valloc", FIRST), ("pvalloc", FIRST),
        ("memalign", SECOND), ("calloc", ARRAY), ("posix_memalign", INTO), ("realloc", RESIZE),
        ("cfree", FREE), ("free_sized", FREE),
    ],
};

/// Also followed in a module whose allocator defines `malloc`.
#[rustfmt::skip]
pub(super) const STANDARD: EntryPoints = &[
    ("malloc", FIRST), ("free", FREE), ("valloc", FIRST), ("pvalloc", FIRST), ("memalign", SECOND),
    ("aligned_alloc", SECOND), ("calloc", ARRAY), ("posix_memalign", INTO), ("realloc", RESIZE),
    ("reallocarray", RESIZE_ARRAY),
    ("_Znwm", New), ("_ZnwmRKSt9nothrow_t", New), ("_ZnwmSt11align_val_t", New),
    ("_Znam", New), ("_ZnamRKSt9nothrow_t", New), ("_ZnamSt11align_val_t", New),
    ("_ZnwmSt11align_val_tRKSt9nothrow_t", New), ("_ZnamSt11align_val_tRKSt9nothrow_t", New),
    ("_ZdlPv", Delete), ("_ZdlPvm", Delete), ("_ZdlPvRKSt9nothrow_t", Delete),
    ("_ZdaPv", Delete), ("_ZdaPvm", Delete), ("_ZdaPvRKSt9nothrow_t", Delete),
    ("_ZdlPvSt11align_val_t", Delete), ("_ZdlPvmSt11align_val_t", Delete),
    ("_ZdaPvSt11align_val_t", Delete), ("_ZdaPvmSt11align_val_t", Delete),
    ("_ZdlPvSt11align_val_tRKSt9nothrow_t", Delete), ("_ZdaPvSt11align_val_tRKSt9nothrow_t", Delete),
];

/// An arena that has no entry points to follow, and takes its regions from the heap.
pub(super) struct HeapArena {
    pub pool: &'static str,
    pub file: &'static str,
    /// A message that only the function that takes a region logs.
    pub message: &'static str,
}

pub(super) const HEAP_ARENAS: &[HeapArena] =
    &[HeapArena { pool: "onnxruntime", file: "onnxruntime", message: "Extending BFCArena for " }];
