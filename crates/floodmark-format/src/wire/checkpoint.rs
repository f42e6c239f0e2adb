//! The definitions that only a checkpoint holds. All their fields are integers.

use super::fields::{FieldReader, FieldWriter, unzigzag, zigzag};
use super::{Definition, IdMap, LaneId, TickRate};
use crate::{
    Amount, Checkpoint, CheckpointFailure, CheckpointMapping, CheckpointPool, CheckpointSite,
    MaxSeries, Minimum, PoolId, Problem, Quantity,
};

/// The lane that holds a process's retained events and all its earlier definitions. For
/// [`NO_PROCESS`](super::NO_PROCESS), it holds the [`Manifest`].
pub const CHECKPOINT_LANE: u32 = u32::MAX - 1;

/// The most intervals, buckets or size classes that a reader accepts in one record.
const MAX_ITEMS: u64 = 4096;

pub(super) mod record {
    pub const MANIFEST: u64 = 32;
    pub const LANE_POSITION: u64 = 33;
    pub const PROCESS: u64 = 34;
    pub const POOL: u64 = 35;
    pub const SITE: u64 = 36;
    pub const MAPPING: u64 = 37;
    pub const COPIES: u64 = 38;
    pub const MAX_SERIES: u64 = 39;
    pub const FAILURE: u64 = 40;
    pub const LAST: u64 = 47;
}

/// A chunk of a lane, and a byte offset into one of its sections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LanePosition {
    pub(crate) sequence: u32,
    pub(crate) offset: usize,
}

/// What a checkpoint says about the whole recording.
#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    /// How many chunks the processes' checkpoint lanes have in all.
    pub(crate) chunks: Option<u64>,
    pub(crate) until_tick: u64,
    pub(crate) compactions: u64,
    /// How many ended processes were left out for lack of room, and the greatest of their peaks.
    pub(crate) dropped_processes: u64,
    pub(crate) dropped_peak_bytes: u64,
    /// Where each lane's uncompacted events begin.
    pub(crate) positions: Vec<(LaneId, LanePosition)>,
}

type Define<'a> = dyn FnMut(&Definition<'_>) + 'a;

fn emit(define: &mut Define<'_>, kind: u64, values: impl IntoIterator<Item = u64>) {
    let mut fields = Vec::new();
    for value in values {
        let mut bytes = [0; 10];
        let len = FieldWriter::new(&mut bytes).int(value).len;
        fields.extend_from_slice(&bytes[..len]);
    }
    define(&Definition::Checkpoint { kind, fields: &fields });
}

/// Each of the remaining fields.
fn rest(mut f: FieldReader<'_>) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || (!f.0.is_empty()).then(|| f.int())).take(MAX_ITEMS as usize)
}

fn amount(f: &mut FieldReader<'_>) -> Amount {
    Amount { bytes: f.int(), blocks: f.int() }
}

impl Manifest {
    pub(crate) fn encode(&self, define: &mut Define<'_>) {
        for &(LaneId { process, lane }, LanePosition { sequence, offset }) in &self.positions {
            let place = [process, lane, sequence].map(u64::from);
            emit(define, record::LANE_POSITION, place.into_iter().chain([offset as u64]));
        }
        // Written last, so that its presence shows that the manifest is complete.
        let counts = [self.chunks.unwrap_or(0), self.until_tick, self.compactions];
        let dropped = [self.dropped_processes, self.dropped_peak_bytes];
        emit(define, record::MANIFEST, counts.into_iter().chain(dropped));
    }

    pub(crate) fn decode(&mut self, definitions: &[u8]) {
        for definition in Definition::decode_all(definitions) {
            let Definition::Checkpoint { kind, fields } = definition else { continue };
            let f = &mut FieldReader(fields);
            if kind == record::LANE_POSITION {
                let lane = LaneId { process: f.id(), lane: f.id() };
                self.positions
                    .push((lane, LanePosition { sequence: f.id(), offset: f.id() as usize }));
            } else if kind == record::MANIFEST {
                (self.chunks, self.until_tick, self.compactions) =
                    (Some(f.int()), f.int(), f.int());
                (self.dropped_processes, self.dropped_peak_bytes) = (f.int(), f.int());
            }
        }
    }
}

impl Checkpoint {
    /// A tick is `tick_ns` long, and `own` gives the process's own id for a pool.
    pub(crate) fn encode(
        &self,
        tick_ns: u64,
        own: impl Fn(PoolId) -> PoolId,
        define: &mut Define<'_>,
    ) {
        let id = |pool| u64::from(own(pool).0);
        let head = [self.until_ns / tick_ns, self.events, self.steps, self.interval_ns / tick_ns];
        emit(define, record::PROCESS, head.iter().chain(&self.interval_steps).copied());
        for p in &self.pools {
            let head =
                [id(p.pool), p.allocations, p.frees, p.failures, p.unmatched_frees, p.overwritten];
            emit(define, record::POOL, head.iter().chain(&p.size_histogram).copied());
        }
        for &CheckpointFailure { pool, allocated_bytes, steps } in &self.failures {
            emit(define, record::FAILURE, [id(pool), allocated_bytes, steps]);
        }
        for site in &self.sites {
            let CheckpointSite { allocated, live, .. } = site;
            let key = [id(site.pool), site.stack.0.into(), site.tag.0.into()];
            let sums = [allocated.bytes, allocated.blocks, live.bytes, live.blocks];
            let head = key.into_iter().chain(sums).chain([site.first_interval as u64]);
            emit(define, record::SITE, head.chain(differences(&site.minima)));
        }
        for CheckpointMapping { pool, tag, is_live, range, moved_by } in &self.mappings {
            let head = [id(*pool), tag.0.into(), (*is_live).into(), range.start, range.end];
            let mover = [moved_by.is_some().into(), moved_by.unwrap_or(0).into()];
            emit(define, record::MAPPING, head.into_iter().chain(mover));
        }
        for (ends, sum) in &self.copies {
            let [from, to] = ends.map(|end| end.map_or(0, |pool| id(pool) + 1));
            emit(define, record::COPIES, [from, to, sum.bytes, sum.blocks]);
        }
        for series in &self.max_series {
            let [of, pool] = match series.of {
                Quantity::Pool(pool) => [1, id(pool)],
                Quantity::Device(pool) => [2, id(pool)],
                Quantity::Rss => [3, 0],
            };
            let head = [of, pool, series.start_ns / tick_ns, series.bucket_ns.div_ceil(tick_ns)];
            emit(define, record::MAX_SERIES, head.iter().chain(&series.maxima).copied());
        }
    }

    /// Adds a record, unless it is of a later version or names a pool that was never defined.
    pub(crate) fn decode(
        &mut self,
        kind: u64,
        fields: &[u8],
        ids: &impl IdMap,
        rate: TickRate,
    ) -> Option<()> {
        let mut f = FieldReader(fields);
        match kind {
            record::PROCESS => {
                (self.until_ns, self.events, self.steps) = (rate.nanos(f.int()), f.int(), f.int());
                self.interval_ns = rate.nanos(f.int());
                self.interval_steps = rest(f).collect();
            }
            record::POOL => self.pools.push(CheckpointPool {
                pool: ids.pool(f.id())?,
                allocations: f.int(),
                frees: f.int(),
                failures: f.int(),
                unmatched_frees: f.int(),
                overwritten: f.int(),
                size_histogram: rest(f).collect(),
            }),
            record::FAILURE => self.failures.push(CheckpointFailure {
                pool: ids.pool(f.id())?,
                allocated_bytes: f.int(),
                steps: f.int(),
            }),
            record::SITE => self.sites.push(CheckpointSite {
                pool: ids.pool(f.id())?,
                stack: ids.stack(f.id()),
                tag: ids.tag(f.id()),
                allocated: amount(&mut f),
                live: amount(&mut f),
                first_interval: f.int().min(MAX_ITEMS) as usize,
                minima: minima(f),
            }),
            record::MAPPING => self.mappings.push(CheckpointMapping {
                pool: ids.pool(f.id())?,
                tag: ids.tag(f.id()),
                is_live: f.flag(),
                range: f.int()..f.int(),
                moved_by: f.optional().map(|thread| thread as u32),
            }),
            record::COPIES => {
                let ends = [f.id(), f.id()].map(|end| ids.pool(end.checked_sub(1)?));
                self.copies.push((ends, amount(&mut f)));
            }
            record::MAX_SERIES => self.max_series.push(MaxSeries {
                of: match (f.int(), ids.pool(f.id())) {
                    (1, pool) => Quantity::Pool(pool?),
                    (2, pool) => Quantity::Device(pool?),
                    (3, _) => Quantity::Rss,
                    _ => return None,
                },
                start_ns: rate.nanos(f.int()),
                bucket_ns: rate.nanos(f.int()),
                maxima: rest(f).collect(),
            }),
            _ => return None,
        }
        Some(())
    }

    /// Drops intervals whose steps run backward, since the analyses subtract one from the next.
    pub(crate) fn drop_damaged_intervals(&mut self) -> Option<Problem> {
        if self.interval_steps.iter().chain([&self.steps]).is_sorted() {
            return None;
        }
        self.interval_steps.clear();
        Some(Problem::loss("the file is damaged: the steps of its compacted part run backward"))
    }
}

/// Delta-encodes the three figures of each minimum, so that a steady site is all zeros.
fn differences(minima: &[Minimum]) -> impl Iterator<Item = u64> {
    let figures = minima.iter().map(|f| [f.held.bytes, f.held.blocks, f.allocations]);
    let before = std::iter::once([0; 3]).chain(figures.clone());
    figures.zip(before).flat_map(|(now, before)| {
        [0, 1, 2].map(|at| zigzag(now[at].wrapping_sub(before[at]) as i64))
    })
}

fn minima(f: FieldReader<'_>) -> Vec<Minimum> {
    let differences: Vec<u64> = rest(f).collect();
    let mut figures = [0u64; 3];
    let minimum = |three: &[u64]| {
        figures = [0, 1, 2].map(|at| figures[at].wrapping_add(unzigzag(three[at])));
        Minimum { held: Amount { bytes: figures[0], blocks: figures[1] }, allocations: figures[2] }
    };
    differences.chunks_exact(3).map(minimum).collect()
}

#[test]
fn intervals_whose_steps_run_backward_are_dropped() {
    let intervals_left = |interval_steps: Vec<u64>| {
        let mut checkpoint = Checkpoint { steps: 5, interval_steps, ..Checkpoint::default() };
        let is_damaged = checkpoint.drop_damaged_intervals().is_some();
        (is_damaged, checkpoint.interval_steps.len())
    };
    assert_eq!(intervals_left(vec![0, 5, 5]), (false, 3));
    assert_eq!(intervals_left(vec![0, 4, 3]), (true, 0));
    assert_eq!(intervals_left(vec![0, 4, 6]), (true, 0));
}
