//! What is known of one process, and of the processes of a job together.

use super::{
    BundledFacts, CopyFacts, GarbageFacts, Known, Line, PoolFacts, ResidentFacts, Unknown,
};

/// One process over its whole run so far.
#[derive(Clone, Debug)]
pub struct ProcessFacts {
    /// Its pools.
    pub pools: Vec<PoolFacts>,
    /// Whether it repeated often enough for growth to have shown.
    pub has_repeated: Known<()>,
    /// Whether what came and went between its peaks can be seen.
    pub has_every_event: Known<()>,
    /// The sample before teardown at which RSS was furthest above the live blocks, if RSS was sampled.
    pub widest_rss_gap: Known<Option<RssSample>>,
    /// An estimate of what the heap's free memory added to the peak of RSS.
    pub heap_peak_excess_bytes: u64,
    /// The line whose blocks kept that memory from being given back.
    pub heap_pins: Option<Line>,
    /// A climb in RSS with no new blocks behind it.
    pub becoming_resident: Option<ResidentFacts>,
    /// The allocators that it carries, and that were seen to take arenas.
    pub bundled: Vec<BundledFacts>,
    /// The highest sample of RSS.
    pub at_peak_rss: Option<RssSample>,
    /// An allocator that is linked in statically, and that the recorder did not know.
    pub embedded_allocator: Option<EmbeddedAllocator>,
    /// What its forks copied of its blocks.
    pub copies: Known<Option<CopyFacts>>,
    /// Blocks that were seen to wait for Python's cycle collector.
    pub garbage: Option<GarbageFacts>,
}

impl ProcessFacts {
    /// A process of which only the pools are known.
    pub fn of_pools(pools: Vec<PoolFacts>) -> Self {
        Self {
            pools,
            has_repeated: Ok(()),
            has_every_event: Ok(()),
            widest_rss_gap: Ok(None),
            heap_peak_excess_bytes: 0,
            heap_pins: None,
            becoming_resident: None,
            bundled: Vec::new(),
            at_peak_rss: None,
            embedded_allocator: None,
            copies: Ok(None),
            garbage: None,
        }
    }
}

/// The ranks of one job, compared.
#[derive(Clone, Debug)]
pub struct JobFacts {
    /// The rank that failed first or, failing that, stands out furthest.
    pub rank: u32,
    /// Whether it failed.
    pub has_failed: bool,
    /// What sets it apart, in a sentence or two.
    pub evidence: String,
    /// How far its growth or its peak is above a typical rank's.
    pub excess_bytes: Option<u64>,
    /// The line that accounts for most of that.
    pub line: Option<Line>,
}

/// An allocator of which only the arenas are seen.
#[derive(Clone, Copy, Debug)]
pub struct EmbeddedAllocator {
    /// `mimalloc`, `jemalloc` and so on.
    pub name: &'static str,
    /// The process's greatest RSS.
    pub peak_rss_bytes: u64,
    /// The peak of the `heap` pool.
    pub peak_heap_bytes: u64,
}

/// What the kernel and the pools each counted at one sample of RSS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RssSample {
    /// When RSS was read.
    pub time_ns: u64,
    /// Resident bytes.
    pub rss_bytes: u64,
    /// The part of `rss_bytes` that is backed by files or shared, program code included.
    pub file_rss_bytes: u64,
    /// An estimate of the part that is the recorder's own, or 0 where it did not say.
    pub recorder_bytes: u64,
    /// The most that static data may have added, or 0 where no module has much.
    pub static_bytes: u64,
    /// What was resident before recording began, if the process was running by then.
    pub before_recording_bytes: Option<u64>,
    /// Live bytes of the `heap` pool.
    pub heap_bytes: u64,
    /// Live blocks of the `heap` pool.
    pub heap_blocks: u64,
    /// An estimate of what the heap has reserved, from its nearest answer, if it gives any.
    pub heap_reserved_bytes: Option<u64>,
    /// Live bytes of the `mmap` pool, and of an allocator whose mappings that leaves out.
    pub mmap_bytes: u64,
    /// The part of `mmap_bytes` that is in bundled allocators.
    pub bundled_bytes: u64,
    /// The address space of those allocators' arenas.
    pub arena_bytes: u64,
    /// Live bytes of the `file-map` pool.
    pub file_map_bytes: u64,
}

impl RssSample {
    /// The program's resident bytes that no file backs, beyond those from before the recording.
    pub fn anonymous_rss_bytes(&self) -> u64 {
        [self.file_rss_bytes, self.recorder_bytes, self.before_recording_bytes.unwrap_or(0)]
            .into_iter()
            .fold(self.rss_bytes, u64::saturating_sub)
    }

    /// The live blocks that could account for anonymous RSS.
    pub fn tracked_bytes(&self) -> u64 {
        self.heap_bytes.saturating_add(self.mmap_bytes)
    }

    /// Anonymous RSS less the live blocks that could account for it. Negative where blocks have
    /// not been touched.
    pub fn unexplained_bytes(&self) -> i64 {
        let gap = i128::from(self.anonymous_rss_bytes()) - i128::from(self.tracked_bytes());
        gap.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The unexplained bytes, if there are too many for thread stacks and static data.
    pub fn notable_gap_bytes(&self) -> Option<u64> {
        let gap = u64::try_from(self.unexplained_bytes()).ok()?;
        (gap >= Self::MIN_GAP_BYTES.max(self.anonymous_rss_bytes() / 2)).then_some(gap)
    }

    /// A notable gap, which cannot be blamed on an allocator if static data could be half of it.
    pub fn allocator_gap_bytes(&self) -> Known<Option<u64>> {
        match self.notable_gap_bytes() {
            Some(gap) if self.static_bytes >= gap / 2 => Err(Unknown(
                "the memory outside its blocks may be the static data of its libraries",
            )),
            gap => Ok(gap),
        }
    }

    /// The part of a notable gap that the heap holds beyond its blocks, if that is most of it.
    pub fn heap_excess_bytes(&self) -> Option<u64> {
        let excess = self.heap_reserved_bytes?.saturating_sub(self.heap_bytes);
        self.notable_gap_bytes().filter(|gap| excess >= gap / 2).map(|gap| excess.min(gap))
    }

    /// An estimate of the resident part of bundled allocators' arenas: what the heap does not hold.
    pub fn arena_resident_bytes(&self) -> u64 {
        let heap_excess = self.heap_reserved_bytes.unwrap_or(0).saturating_sub(self.heap_bytes);
        let gap = self.unexplained_bytes().saturating_sub_unsigned(heap_excess);
        self.bundled_bytes.saturating_add_signed(gap).min(self.arena_bytes.max(self.bundled_bytes))
    }

    /// The part of a notable gap that those arenas hold beyond their blocks, if that is most of it.
    pub fn arena_excess_bytes(&self) -> Option<u64> {
        let excess = self.arena_resident_bytes().saturating_sub(self.bundled_bytes);
        self.notable_gap_bytes().filter(|gap| excess > gap / 2).map(|_| excess)
    }

    /// Whether headers explain the heap's excess.
    pub fn is_mostly_headers(&self) -> bool {
        Some(self.heap_blocks.saturating_mul(Self::HEADER_BYTES)) >= self.heap_excess_bytes()
    }

    /// The gap, as a clause.
    pub fn describe_gap(&self) -> String {
        let tracked = crate::Bytes(self.tracked_bytes());
        let resident = crate::Bytes(self.anonymous_rss_bytes());
        format!("{resident} was resident while live blocks held only {tracked}")
    }

    /// The most that glibc spends on a block beyond its size.
    pub const HEADER_BYTES: u64 = 32;
    /// The smallest gap that is worth explaining.
    pub const MIN_GAP_BYTES: u64 = 48 << 20;
}
