//! What is known of one pool.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use floodmark_format::{Amount, Tag};

use super::{FailureFacts, GrowthFacts, Known, Line, ReservedGrowthFacts};
use crate::layout::{Layout, PlacedBlock};
use crate::stable::{Activity, Occasion, Outlived, Usage};

/// One pool over its whole run so far.
#[derive(Clone, Debug)]
pub struct PoolFacts {
    /// Its name.
    pub name: String,
    /// Its device.
    pub device: String,
    /// Whether it keeps freed memory for reuse, which makes a repeated request cheap.
    pub reuses_memory: bool,
    /// Whether the program reports the pool itself, so that a failure is a request turned away.
    pub is_instrumented: bool,
    /// Whether a block with no access was not used. A copy says nothing of other blocks, and the
    /// arena of a nested pool is used through that pool.
    pub reports_accesses: bool,
    /// How long ago the step before the latest one ended.
    pub whole_step_ns: Option<u64>,
    /// Its contents at each instant whose layout matters.
    pub fullest: Vec<Arc<Contents>>,
    /// Its latest contents, with each line's activity since the start.
    pub latest: Known<Arc<Contents>>,
    /// The counts of calls that made no sense, by kind.
    pub misuse: Vec<(u64, &'static str)>,
    /// The ids of the live blocks that begin inside another.
    pub overlapping_blocks: Vec<u64>,
    /// The peak of its device or, for a nested pool, its own.
    pub peak_bytes: u64,
    /// The lines that accumulate.
    pub growth: Vec<GrowthFacts>,
    /// The lines whose blocks have outlived their owners.
    pub outlived: Known<Vec<Outlived>>,
    /// Its reserved bytes, if they keep rising above what its blocks need.
    pub reserved_growth: Known<Option<ReservedGrowthFacts>>,
    /// How many more steps its growth leaves room for.
    pub steps_left: Option<u64>,
    /// Its latest failure.
    pub failure: Option<FailureFacts>,
}

/// A pool's blocks and segments at one instant.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// When.
    pub time_ns: Option<u64>,
    /// The same, as a replay knows it.
    pub occasion: Occasion,
    /// Its sites, merged by line.
    pub lines: Vec<LineFacts>,
    /// Its segments by address, if every live block has an address.
    pub segments: Vec<Range<u64>>,
    layout: OnceLock<Layout>,
}

/// The sites of one pool that share a line.
#[derive(Clone, Debug, Default)]
pub struct LineFacts {
    /// The line.
    pub line: Line,
    /// What it holds.
    pub live: Amount,
    /// What it held at the pool's peak.
    pub at_peak: Amount,
    /// All that it has allocated.
    pub allocated: Amount,
    /// What became of its blocks.
    pub activity: Activity,
    /// Its live blocks.
    pub blocks: Vec<BlockFacts>,
}

/// One live block.
#[derive(Clone, Debug)]
pub struct BlockFacts {
    /// Its address, or its handle's id.
    pub id: u64,
    /// The requested bytes.
    pub size: u64,
    /// Bytes set aside beyond `size`.
    pub padding: u64,
    /// How long it has been live.
    pub age_ns: Option<u64>,
    /// Its accesses, once there has been one.
    pub usage: Option<Box<Usage>>,
}

impl PoolFacts {
    /// `torch on cuda:0`
    pub fn title(&self) -> String {
        crate::printable(&format!("{} on {}", self.name, self.device))
    }

    /// Its latest contents, if it has reported an access. Otherwise no block is known to be unused.
    pub fn accessed_contents(&self) -> Known<Option<&Contents>> {
        if self.reports_accesses { Ok(Some(self.latest.as_ref()?)) } else { Ok(None) }
    }
}

impl Contents {
    /// Merges sites that share a leading frame, and a scope and label but for their counters.
    pub fn new(
        time_ns: Option<u64>,
        sites: impl IntoIterator<Item = LineFacts>,
        segments: Vec<Range<u64>>,
    ) -> Self {
        let mut sites = Vec::from_iter(sites);
        sites.sort_by_key(|site| std::cmp::Reverse((site.live, site.at_peak)));
        let mut lines: BTreeMap<_, LineFacts> = BTreeMap::new();
        for mut site in sites {
            let first = || LineFacts { line: site.line.clone(), ..LineFacts::default() };
            let sum = lines.entry(site.line.key()).or_insert_with(first);
            sum.live += site.live;
            sum.at_peak += site.at_peak;
            sum.allocated += site.allocated;
            sum.activity.merge(&site.activity);
            sum.blocks.append(&mut site.blocks);
        }
        lines.values_mut().for_each(|line| line.blocks.sort_unstable_by_key(|block| block.id));
        Self { time_ns, lines: lines.into_values().collect(), segments, ..Self::default() }
    }

    /// The lines whose accesses can be seen.
    pub fn observed_lines(&self) -> impl Iterator<Item = &LineFacts> {
        self.lines
            .iter()
            .filter(|facts| facts.line.tag.operation.as_deref() != Some(Tag::USE_UNKNOWN))
    }

    /// How each block that has been used was used.
    pub fn usages(&self) -> impl Iterator<Item = &Usage> {
        self.lines.iter().flat_map(|line| &line.blocks).filter_map(|block| block.usage.as_deref())
    }

    /// How its blocks lie in its segments. A line is known there by its position in `lines`.
    pub fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| self.measure())
    }

    /// Lays out blocks that its lines do not list. Each one's `line` is a position in `sites`.
    pub fn place(&self, sites: &[Line], mut blocks: Vec<PlacedBlock>) {
        let keys: Vec<_> = self.lines.iter().map(|facts| facts.line.key()).collect();
        let lines: Vec<_> =
            sites.iter().map(|site| keys.binary_search(&site.key()).unwrap_or(0)).collect();
        blocks.iter_mut().for_each(|block| block.line = lines[block.line]);
        self.layout.get_or_init(|| Layout::measure(&self.segments, blocks));
    }

    fn measure(&self) -> Layout {
        let lines = self.lines.iter().enumerate();
        let blocks = lines.flat_map(|(line, facts)| {
            let place = move |b: &BlockFacts| PlacedBlock {
                address: b.id,
                size: b.size,
                padding: b.padding,
                line,
            };
            facts.blocks.iter().map(place)
        });
        Layout::measure(&self.segments, blocks.filter(|_| !self.segments.is_empty()).collect())
    }
}
