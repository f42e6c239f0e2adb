//! The things that happen to memory.

use super::{PoolId, StackId, TagId, coded_enum};

/// One thing that happened in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// Nanoseconds since the trace began. Never falls; ties keep their order.
    pub time_ns: u64,
    /// The operating system's id of the thread, or 0 where it is unknown.
    pub thread: u32,
    /// What happened.
    pub kind: EventKind,
}

/// A block or a segment at the moment it is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// The pool that made it.
    pub pool: PoolId,
    /// Its address or, in a pool without addresses, any key unique among live blocks.
    pub address: u64,
    /// The requested bytes.
    pub size: u64,
    /// Bytes that the pool set aside beyond `size`, where its coverage includes them.
    pub padding: u32,
    /// Where it was asked for.
    pub stack: StackId,
    /// What the program said about it.
    pub tag: TagId,
}

/// The kinds of event. A resize is a `Free` and then an `Alloc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum EventKind {
    /// A block became live.
    Alloc(Allocation),
    /// A block was live before the trace began: it adds bytes, but is no allocation.
    /// It replaces any block at its address, which lets a source restate a remainder.
    Existing(Allocation),
    /// The program let go of a block, which stays live until its `Free`.
    FreeRequested { pool: PoolId, address: u64 },
    /// A block's memory became reusable.
    Free { pool: PoolId, address: u64 },
    /// A request failed while the device or limit still had `free_bytes`.
    Failure { pool: PoolId, size: u64, free_bytes: Option<u64>, stack: StackId, tag: TagId },
    /// A pool reserved a segment.
    Reserve(Allocation),
    /// A segment was reserved before the trace began.
    ExistingSegment(Allocation),
    /// A pool gave back a range, which may be a part of a segment or span several.
    Release { pool: PoolId, address: u64, size: u64 },
    /// The block at `address` was read or written.
    Access { pool: PoolId, address: u64, mode: AccessMode, bytes: u64, offset: Option<u64> },
    /// Bytes were copied between two addresses. Memory that no pool tracks has no pool.
    Copy { from_pool: Option<PoolId>, from: u64, to_pool: Option<PoolId>, to: u64, bytes: u64 },
    /// Address space was mapped, replacing whatever lay there.
    Map { address: u64, size: u64, backing: Backing, stack: StackId, tag: TagId },
    /// Address space was unmapped. When `moving`, the thread's next `Map` is its new place.
    Unmap { address: u64, size: u64, moving: bool },
    /// Address space was made accessible.
    Unprotect { address: u64, size: u64, stack: StackId },
    /// A measurement of a pool or, without one, of the process.
    Gauge { gauge: Gauge, pool: Option<PoolId>, value: u64 },
    /// The program finished one repeat of its loop.
    Step,
    /// The program began to exit: its main function or script has ended.
    Teardown,
    /// The block now belongs to a unit of work, such as a request, or with 0 to none.
    Own { pool: PoolId, address: u64, owner: u64 },
    /// An owner ended, having held `peak_bytes` of the pool. The tag's label is its name. Without
    /// a peak it had ended before, and has been given a block since.
    OwnerEnd { pool: PoolId, owner: u64, outcome: Outcome, peak_bytes: Option<u64>, tag: TagId },
    /// The block can now be given back whenever room is needed, or is in use again.
    Evictable { pool: PoolId, address: u64, is_evictable: bool },
    /// The thread entered the scope that the tag names.
    ScopeEnter { tag: TagId },
    /// The thread left the scope that the tag names.
    ScopeExit { tag: TagId },
    /// Ends the retained events of a [compacted](super::Checkpoint) process. Added by the reader.
    Checkpoint,
}

coded_enum! {
    /// What an access did to a block.
    AccessMode {
        /// It read the block.
        Read = 1 "read",
        /// It wrote the block.
        Write = 2 "write",
        /// It did both.
        ReadWrite = 3 "read-write",
    }
}

coded_enum! {
    /// How a unit of work ended.
    Outcome {
        /// It ran to its end, with or without an error.
        Completed = 1 "completed",
        /// It was dropped before its end, as by a timeout or an abort.
        Cancelled = 2 "cancelled",
        /// It panicked.
        Panicked = 3 "panicked",
    }
}

coded_enum! {
    /// What backs a range of mapped address space.
    Backing {
        /// Zeroed pages: a block of the `mmap` pool.
        Anonymous = 1 "anonymous",
        /// A file: a block of the `file-map` pool.
        File = 2 "file",
        /// As `Anonymous`, but not live until it is made accessible.
        InaccessibleAnonymous = 3 "inaccessible-anonymous",
        /// As `File`, but not live until it is made accessible.
        InaccessibleFile = 4 "inaccessible-file",
        /// Whatever the thread's last moving `Unmap` held.
        Moved = 5 "moved",
    }
}

coded_enum! {
    /// A quantity that is sampled rather than derived from blocks. Values are bytes.
    Gauge {
        /// The process's resident memory.
        Rss = 1 "rss",
        /// The part of `Rss` that is backed by files or shared. Written just before `Rss`.
        RssFile = 2 "rss-file",
        /// The kernel's own record of the greatest `Rss` so far.
        PeakRss = 3 "peak-rss",
        /// The process's mapped address space.
        AddressSpace = 4 "address-space",
        /// The limit on `AddressSpace`, as set by `ulimit -v`.
        AddressSpaceLimit = 5 "address-space-limit",
        /// The tightest memory limit of the process's control groups.
        CgroupLimit = 6 "cgroup-limit",
        /// The machine's physical memory.
        MachineMemory = 7 "machine-memory",
        /// What a pool has reserved, for pools that do not report segments.
        Reserved = 8 "reserved",
        /// The most that a pool can hold: its device's size, or a limit.
        Capacity = 9 "capacity",
        /// What the driver or the system counts as this process's use of a pool's device.
        DeviceUse = 10 "device-use",
        /// Freed memory that a driver keeps for a pool. Written just before `DeviceUse`.
        PoolCache = 11 "pool-cache",
        /// The part of `RssFile` that is shared memory, with no file on disk. Written before it.
        RssShared = 12 "rss-shared",
        /// An estimate of the inherited memory that a forked process has copied.
        Copied = 13 "copied",
        /// An estimate of the private memory that the recorder itself keeps resident.
        Recorder = 14 "recorder",
        /// The zero-filled static data of the program and its libraries, touched or not.
        StaticData = 15 "static-data",
    }
}
