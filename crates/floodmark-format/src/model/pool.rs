//! Pools, and what a source can tell about each.

use std::collections::BTreeMap;

use super::{PoolId, ProcessId, coded_enum};

/// One allocator on one device in one process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The process that it belongs to.
    pub process: ProcessId,
    /// The pool that it draws its memory from. Totals count only pools without one.
    pub parent: Option<PoolId>,
    /// `heap`, `torch`, a user's name and so on.
    pub name: String,
    /// `cpu`, `cuda:0` and so on.
    pub device: String,
    /// What kind of memory it hands out.
    pub kind: MemoryKind,
    /// Which facts its events carry.
    pub coverage: Coverage,
    /// Settings of the allocator, by the names that it gives them.
    pub properties: BTreeMap<String, String>,
}

impl Pool {
    /// The pool of the `malloc` family.
    pub const HEAP: &str = "heap";
    /// The pool that anonymous mappings fall into.
    pub const MMAP: &str = "mmap";
    /// The pool that mapped files fall into.
    pub const FILE_MAP: &str = "file-map";
    /// The pool of the stacks of threads. They are mostly untouched, so no total counts them.
    pub const THREAD_STACKS: &str = "thread-stacks";
    /// A property whose presence says that touching segments with one tag are one range.
    pub const CONTIGUOUS_SEGMENTS: &str = "contiguous-segments";
    /// A property whose presence says that the program reported the pool by itself.
    pub const INSTRUMENTED: &str = "instrumented";
    /// The pool of a CUDA device's own memory.
    pub const CUDA: &str = "cuda";
    /// The pool of a HIP device's own memory.
    pub const HIP: &str = "hip";
    /// The pools of managed memory, which moves between the host and a device.
    pub const MANAGED: [&str; 2] = ["cuda-managed", "hip-managed"];
    /// The pool of a Vulkan device's first local heap.
    pub const VULKAN: &str = "vulkan";
    /// A property whose presence says that the pool was seen at a GPU's driver.
    pub const DRIVER: &str = "driver";
    /// The property that names a pool's device as its maker does.
    pub const MODEL: &str = "model";
    /// A property whose presence says that the device is software, and so that the host's pools
    /// hold the same bytes.
    pub const SOFTWARE_DEVICE: &str = "software-device";
    /// The pool of a Rust program's global allocator, under `floodmark run`.
    pub const RUST_HEAP: &str = "rust-heap";
    /// The property that gives the bytes below which blocks were recorded without a stack.
    pub const MIN_SIZE: &str = "min-size";
    /// The pool of Python's small objects.
    pub const PYTHON: &str = "python";
    /// The property that names the kind of an allocator that a library or the program carries. Such a
    /// pool may be given frees of blocks that it never had.
    pub const BUNDLED: &str = "bundled";
    /// The property that gives the file name of the module that carries a bundled allocator.
    pub const MODULE: &str = "module";
    /// The property that says [why](Hidden) a bundled allocator's blocks are not seen.
    pub const HIDDEN: &str = "hidden";
    /// After a pool's name, the label of the blocks of its parent that are its arenas.
    pub const ARENA_LABEL: &str = "'s arena";
    /// The device of host memory.
    pub const CPU: &str = "cpu";

    /// A pool with no parent and [`Coverage::BLOCKS`].
    pub fn new(process: ProcessId, name: &str, device: &str, kind: MemoryKind) -> Self {
        Self {
            process,
            parent: None,
            name: name.to_owned(),
            device: device.to_owned(),
            kind,
            coverage: Coverage::BLOCKS,
            properties: BTreeMap::new(),
        }
    }

    /// Whether it is one of the C library's: the heap, anonymous mappings or mapped files.
    pub fn is_libc(&self) -> bool {
        [Self::HEAP, Self::MMAP, Self::FILE_MAP].contains(&self.name.as_str())
    }

    /// Whether it is an allocator that a library or the program carries.
    pub fn is_bundled(&self) -> bool {
        self.properties.contains_key(Self::BUNDLED)
    }

    /// Whether it is a general allocator that maps its own host memory, as the heap does.
    pub fn is_own_heap(&self) -> bool {
        self.parent.is_none()
            && (self.name == Self::RUST_HEAP || (self.is_bundled() && self.device == Self::CPU))
    }

    /// Why its blocks are not seen, if it is a bundled allocator of which only the arenas are.
    pub fn hidden(&self) -> Option<Hidden> {
        let reason = self.properties.get(Self::HIDDEN)?;
        Hidden::ALL.iter().copied().find(|it| it.name() == reason).or(Some(Hidden::NoEntryPoints))
    }

    /// The size below which its blocks were recorded without a stack, if there is one.
    pub fn min_size_bytes(&self) -> Option<u64> {
        self.properties.get(Self::MIN_SIZE)?.parse().ok()
    }
}

coded_enum! {
    /// Why the blocks of a bundled allocator are not seen.
    Hidden {
        /// Its module has no symbols.
        Stripped = 1 "stripped",
        /// It has none of the entry points that are known.
        NoEntryPoints = 2 "no-entry-points",
        /// Its code would have to be patched, and the recording forbids that.
        PatchingOff = 3 "patching-off",
        /// Its code could not be patched safely.
        NotSafe = 4 "not-safe",
        /// Its code would have to be patched, and was running before the recording began.
        AlreadyRunning = 5 "already-running",
    }
}

coded_enum! {
    /// The kind of memory in a pool.
    MemoryKind {
        /// Ordinary, pageable host memory.
        Host = 1 "host",
        /// Page-locked host memory.
        Pinned = 2 "pinned",
        /// An accelerator's own memory.
        Device = 3 "device",
        /// Memory that host and device both address.
        Unified = 4 "unified",
        /// A kernel's on-chip shared memory.
        Shared = 5 "shared",
        /// Texture memory.
        Texture = 6 "texture",
        /// Constant memory.
        Constant = 7 "constant",
        /// A mapped file.
        Mapped = 8 "mapped",
    }
}

/// The facts that a source observed. A figure that needs a missing fact is unknown, not 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage(pub u32);

impl Coverage {
    /// Allocations are there, so they can be counted.
    pub const ALLOCATIONS: Self = Self(1);
    /// Frees are there.
    pub const FREES: Self = Self(1 << 1);
    /// Failed requests are there.
    pub const FAILURES: Self = Self(1 << 2);
    /// Addresses are real, not just keys.
    pub const ADDRESSES: Self = Self(1 << 3);
    /// Times are real, not just an order.
    pub const TIMES: Self = Self(1 << 4);
    /// Blocks carry their padding.
    pub const PADDING: Self = Self(1 << 5);
    /// Accesses are there, so a block without one was not used.
    pub const ACCESSES: Self = Self(1 << 6);
    /// The peak is known even without `FREES`.
    pub const PEAK: Self = Self(1 << 16);
    /// What was live at the end is known even without `FREES`.
    pub const END: Self = Self(1 << 17);
    /// The pool's figures are a [`Summary`](super::Summary), and it has no events.
    pub const SUMMARY: Self = Self(1 << 18);
    /// Its summary counts blocks as well as bytes.
    pub const BLOCK_COUNTS: Self = Self(1 << 19);
    /// What a recorder sees of any allocator: calls, their outcomes, addresses and times.
    pub const BLOCKS: Self = Self::ALLOCATIONS
        .with(Self::FREES)
        .with(Self::FAILURES)
        .with(Self::ADDRESSES)
        .with(Self::TIMES);

    /// These facts and `other` too.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// These facts less `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether all of `other` was observed.
    pub const fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}
