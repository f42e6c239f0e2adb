//! The timeline as CSV. `docs/interop.md` describes it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use crate::snapshot::{HANDLE_BIT, Origin, PoolSnapshot};
use floodmark_diagnosis::segments::Segments;
use floodmark_format::{Allocation, csv};

use super::{BlockRef, Entry, History};

const HEADER: &str = "time_ns,event,pool,device,kind,parent,block,size_bytes,scope,label";

/// A history with what it takes to replay it.
pub(crate) struct Timeline {
    pub now_ns: Option<u64>,
    pub pools: Vec<PoolSnapshot>,
    /// What is live and reserved now.
    pub existing: Vec<Entry>,
    pub history: History,
}

/// Blocks and segments at one instant.
#[derive(Default)]
struct Contents<'a> {
    blocks: BTreeMap<(u32, u64), &'a BlockRef>,
    segments: BTreeMap<u32, Segments>,
}

struct Lines<'a, W> {
    out: W,
    pools: &'a [PoolSnapshot],
    time_ns: Option<u64>,
}

/// A field, which is empty if its value is unknown.
fn field(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}

impl Timeline {
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut lines = Lines { out, pools: &self.pools, time_ns: None };
        writeln!(lines.out, "{HEADER}")?;
        let start = self.start();
        let History { events, dropped, from_start, .. } = &self.history;
        let start_ns = events.front().map_or(self.now_ns, |&(time_ns, _)| time_ns);
        let lost = self.lost_peaks(&start);
        let peak_ns = |pool: u32| self.pools[pool as usize].stats.peak_time_ns.or(start_ns);

        lines.time_ns = lost.iter().map(|&pool| peak_ns(pool)).fold(start_ns, Option::min);
        if *dropped > 0 || !from_start {
            let count = field(from_start.then_some(*dropped));
            writeln!(lines.out, "{},dropped,,,,,,{count},,", field(lines.time_ns))?;
        }
        for pool in lost {
            lines.time_ns = lines.time_ns.max(peak_ns(pool).min(start_ns));
            lines.peak(pool)?;
        }
        lines.time_ns = start_ns;
        for (&pool, segments) in &start.segments {
            segments.runs().iter().try_for_each(|range| lines.segment("reserve", pool, range))?;
        }
        start.blocks.values().try_for_each(|block| lines.block("existing", block))?;
        for (time_ns, entry) in events {
            lines.time_ns = *time_ns;
            lines.event(entry)?;
        }
        lines.out.flush()
    }

    /// What there was before the first event kept, found by undoing them all.
    fn start(&self) -> Contents<'_> {
        let mut contents = Contents::default();
        self.existing.iter().for_each(|entry| contents.apply(entry, true));
        self.history.events.iter().rev().for_each(|(_, entry)| contents.apply(entry, false));
        contents
    }

    /// The pools whose peaks the events kept do not reach, earliest peak first.
    fn lost_peaks(&self, start: &Contents<'_>) -> Vec<u32> {
        let mut live = vec![0u64; self.pools.len()];
        start.blocks.values().for_each(|block| live[block.pool as usize] += block.size);
        let mut reached = live.clone();
        for (_, entry) in &self.history.events {
            let (Entry::Alloc(block) | Entry::Existing(block) | Entry::Free(block)) = entry else {
                continue;
            };
            let (live, reached) =
                (&mut live[block.pool as usize], &mut reached[block.pool as usize]);
            *live = match entry {
                Entry::Free(_) => live.saturating_sub(block.size),
                _ => *live + block.size,
            };
            *reached = *live.max(reached);
        }
        let pools = (0..).zip(self.pools.iter().zip(reached));
        let lost = pools.filter(|(_, (pool, reached))| pool.stats.peak_bytes > *reached);
        let mut lost: Vec<_> = lost.map(|(at, (pool, _))| (pool.stats.peak_time_ns, at)).collect();
        lost.sort_unstable();
        lost.into_iter().map(|(_, at)| at).collect()
    }
}

impl<'a> Contents<'a> {
    fn apply(&mut self, entry: &'a Entry, forward: bool) {
        let adds = forward != matches!(entry, Entry::Free(_) | Entry::Release { .. });
        match entry {
            Entry::Alloc(block) | Entry::Existing(block) | Entry::Free(block) => match adds {
                true => _ = self.blocks.insert((block.pool, block.id), block),
                false => _ = self.blocks.remove(&(block.pool, block.id)),
            },
            Entry::Reserve { pool, range, .. } | Entry::Release { pool, range } => {
                let segments = self.segments.entry(*pool).or_default();
                let (address, size) = (range.start, range.end - range.start);
                match adds {
                    true => segments.reserve(&Allocation { address, size, ..Default::default() }),
                    false => segments.release(range),
                }
            }
            _ => {}
        }
    }
}

impl<W: Write> Lines<'_, W> {
    fn event(&mut self, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::Alloc(block) => self.block("alloc", block),
            Entry::Existing(block) => self.block("existing", block),
            Entry::Free(block) => self.block("free", block),
            Entry::Reserve { pool, range, .. } => self.segment("reserve", *pool, range),
            Entry::Release { pool, range } => self.segment("release", *pool, range),
            Entry::Failure { pool, size, source, .. } => {
                self.line("failure", *pool, None, *size, Some(&source.origin))
            }
            Entry::Step => writeln!(self.out, "{},step,,,,,,,,", field(self.time_ns)),
            _ => Ok(()),
        }
    }

    /// One block for each site that held something at a pool's peak, and then their frees.
    fn peak(&mut self, pool: u32) -> io::Result<()> {
        let pools = self.pools;
        for event in ["existing", "free"] {
            for (id, site) in (HANDLE_BIT..).zip(pools[pool as usize].at_peak()) {
                self.line(event, pool, Some(id), site.at_peak.bytes, Some(&site.origin))?;
            }
        }
        Ok(())
    }

    fn block(&mut self, event: &str, block: &BlockRef) -> io::Result<()> {
        let origin = block.source.as_ref().map(|source| &source.origin);
        self.line(event, block.pool, Some(block.id), block.size, origin)
    }

    fn segment(&mut self, event: &str, pool: u32, range: &Range<u64>) -> io::Result<()> {
        self.line(event, pool, Some(range.start), range.end - range.start, None)
    }

    fn line(
        &mut self,
        event: &str,
        pool: u32,
        id: Option<u64>,
        size: u64,
        origin: Option<&Origin>,
    ) -> io::Result<()> {
        let pool = &self.pools[pool as usize];
        let text = |text: Option<&str>| field(text.map(csv::quoted));
        let (name, device) = (csv::quoted(&pool.name), csv::quoted(&pool.device));
        let parent = text(pool.parent.map(|parent| self.pools[parent].name.as_str()));
        let id = field(id.map(|id| match id & HANDLE_BIT {
            0 => format!("{id:#x}"),
            _ => format!("h{:x}", id & !HANDLE_BIT),
        }));
        let scope = text(origin.and_then(|origin| origin.scope.as_deref()));
        let label = text(origin.and_then(|origin| origin.label.as_deref()));
        let (ns, kind) = (field(self.time_ns), pool.kind);
        writeln!(
            self.out,
            "{ns},{event},{name},{device},{kind},{parent},{id},{size},{scope},{label}"
        )
    }
}
