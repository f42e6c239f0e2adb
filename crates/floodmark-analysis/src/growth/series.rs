//! What one call path held after each of its allocations, in bounded memory.

use std::ops::RangeInclusive;

use crate::replay::{Amount, Block};

/// At this many points, each two become one.
const MAX_POINTS: usize = 64;
const MIN_BACKLOG_BLOCKS: u64 = 16;

/// How far a process has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The allocations in all its pools, which order events where times tie.
    pub tick: u64,
    /// The bytes of those.
    pub bytes: u64,
    /// The steps that it has marked.
    pub marks: u64,
    pub time_ns: u64,
}

/// The least that a path carried from one allocation to the next, in a run of allocations.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    /// How many allocations the path had made.
    pub count: u64,
    /// The process's progress at the last of those.
    pub tick: u64,
    pub marks: u64,
    pub time_ns: u64,
    pub held: Amount,
}

impl Point {
    #[inline(always)]
    pub fn new(count: u64, Progress { tick, marks, time_ns, .. }: Progress, held: Amount) -> Self {
        Self { count, tick, marks, time_ns, held }
    }
}

/// One of a path's allocations.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Call {
    /// How many the path had made, with this one.
    pub count: u64,
    pub at: Progress,
    /// What its pool had allocated in all.
    pub pool_bytes: u64,
}

/// The way up to the most that a path has held, and down again.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Climb {
    pub start: Call,
    pub held: Amount,
    /// Its last allocation before it began to let go.
    pub end: Call,
    /// When it had let go of a quarter.
    pub falling: Option<Progress>,
    /// When it had let go of three quarters.
    pub released: Option<Progress>,
    /// Whether another thread freed them.
    pub is_handed_over: bool,
    /// What the rest of its pool held when it began to fall.
    others_bytes: u64,
    /// Whether other blocks took the room as it fell, as they do when a cache turns over.
    pub is_displaced: bool,
}

impl Climb {
    /// The allocations that it took, once it has ended.
    pub fn repeats(&self) -> u64 {
        (self.end.count + 1).saturating_sub(self.start.count)
    }

    /// Whether something worked its way through the blocks, instead of dropping them at once.
    pub fn is_backlog(&self) -> bool {
        self.falling.zip(self.released).is_some_and(|(from, to)| {
            let filled_ns = self.end.at.time_ns.saturating_sub(self.start.at.time_ns);
            to.time_ns.saturating_sub(from.time_ns) >= filled_ns / 8
                && self.held.blocks >= MIN_BACKLOG_BLOCKS
                && (self.is_handed_over || to.tick - from.tick >= self.held.blocks / 4)
        })
    }
}

/// Age is counted in the path's own allocations. Time would age whatever was live in a pause.
#[derive(Clone, Copy, Debug, Default)]
struct OldFrees {
    count: u64,
    longest_life: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Series {
    pub live: Amount,
    pub first: Call,
    pub last: Call,
    pub allocated_bytes: u64,
    /// What it held before its first allocation.
    pub initial: Amount,
    /// What it held just before its last allocation, and just after.
    around_last: [Amount; 2],
    last_size: u64,
    /// Its frees of old blocks, and the same as of its last allocation.
    old_frees: [OldFrees; 2],
    /// How many of those came before the last merging of points.
    early_old_frees: u64,
    /// A block from before this time has outlived about a fifth of them.
    old_before_ns: u64,
    /// Only one from before this time can have lived longest, until the open run ends.
    longest_before_ns: u64,
    thread: u32,
    points: Vec<Point>,
    /// The lowest point of the run that is open.
    lowest: Option<Point>,
    run_end: u64,
    /// When it last held little.
    climb_start: Call,
    pub climb: Climb,
    /// The level below which the climb enters its next stage.
    stage_bytes: u64,
}

impl Series {
    /// `resized` is the block that a `realloc` has just freed, which the new one carries on.
    #[inline(always)]
    pub fn allocate(&mut self, size: u64, resized: Amount, call: Call, thread: u32) {
        let call = Call { count: self.last.count + 1, ..call };
        let mut carried = self.live;
        carried += resized;
        if self.last.count == 0 {
            (self.first, self.initial) = (call, self.live);
        } else {
            self.note(self.latest(carried));
        }
        if carried.bytes <= self.around_last[1].bytes / 4 {
            self.climb_start = call;
        }
        self.live += Amount::block(size);
        self.allocated_bytes = self.allocated_bytes.saturating_add(size);
        (self.last, self.around_last, self.thread) = (call, [carried, self.live], thread);
        (self.last_size, self.old_frees) =
            (size, [self.old_frees[usize::from(resized.blocks > 0)]; 2]);
        if self.live.bytes > self.climb.held.bytes {
            self.climb = Climb { start: self.climb_start, held: self.live, ..Climb::default() };
            self.stage_bytes = self.live.bytes - self.live.bytes / 4;
        }
    }

    #[inline(always)]
    pub fn free(
        &mut self,
        block: &Block,
        now: &Progress,
        thread: u32,
        pool_bytes: impl Fn() -> u64,
    ) {
        self.live -= Amount::block(block.size);
        if block.born_ns <= self.old_before_ns {
            self.old_frees[0].count += 1;
            if block.born_ns <= self.longest_before_ns {
                self.note_life(block.born_ns);
            }
        }
        if self.live.bytes < self.stage_bytes {
            self.let_go(*now, thread, pool_bytes());
        }
    }

    #[cold]
    fn note_life(&mut self, born_ns: u64) {
        let later = self.points.partition_point(|point| point.time_ns < born_ns);
        let born = self.points.get(later).map_or(self.last.count, |point| point.count);
        let longest = &mut self.old_frees[0].longest_life;
        *longest = (self.last.count - born).max(*longest);
    }

    #[cold]
    fn let_go(&mut self, now: Progress, thread: u32, pool_bytes: u64) {
        let climb = &mut self.climb;
        if climb.falling.is_none() {
            (climb.falling, climb.end) = (Some(now), self.last);
            climb.others_bytes = pool_bytes.saturating_sub(self.live.bytes);
        }
        self.stage_bytes = climb.held.bytes / 4 + 1;
        if self.live.bytes < self.stage_bytes {
            (climb.released, climb.is_handed_over) = (Some(now), thread != self.thread);
            let others_bytes = pool_bytes.saturating_sub(self.live.bytes);
            climb.is_displaced =
                others_bytes.saturating_sub(climb.others_bytes) > climb.held.bytes / 4;
            self.stage_bytes = 0;
        }
    }

    /// What its last allocation left, if it now holds `held`.
    #[inline(always)]
    pub fn latest(&self, held: Amount) -> Point {
        let Call { count, at, .. } = self.last;
        Point::new(count, at, held)
    }

    #[inline(always)]
    fn note(&mut self, point: Point) {
        if self.lowest.is_none_or(|lowest| point.held.bytes < lowest.held.bytes) {
            self.lowest = Some(point);
        }
        if point.count >= self.run_end {
            self.close_run(point.count);
        }
    }

    #[cold]
    fn close_run(&mut self, count: u64) {
        self.points.extend(self.lowest.take());
        if self.points.len() >= MAX_POINTS {
            let lower = |two: &[Point]| two.iter().min_by_key(|point| point.held.bytes).copied();
            self.points = self.points.chunks(2).filter_map(lower).collect();
            // What was freed in the first quarter was old only while the series was short.
            for frees in &mut self.old_frees {
                frees.count = frees.count.saturating_sub(self.early_old_frees);
            }
            self.early_old_frees = self.old_frees[0].count;
        }
        let old = self.points.iter().rfind(|point| point.count <= count - count / 5);
        self.old_before_ns = old.map_or(0, |point| point.time_ns);
        self.run_end = count + (count / MAX_POINTS as u64 + 1).next_power_of_two();
        let longest_life = self.old_frees[1].longest_life;
        let longest = self.points.iter().rfind(|point| point.count + longest_life <= self.run_end);
        self.longest_before_ns = longest.map_or(0, |point| point.time_ns);
    }

    /// A series of which only some points are known, and its first and last allocations.
    pub fn from_points(points: &[Point], [first, last]: [Call; 2], live: Amount) -> Self {
        let (around_last, allocated_bytes) = ([live; 2], live.bytes);
        let mut series =
            Self { first, last, live, around_last, allocated_bytes, ..Self::default() };
        points.iter().for_each(|&point| series.note(point));
        series
    }

    /// The sum of series that have freed nothing.
    pub fn sum<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let mut gains = Vec::new();
        for part in parts.clone() {
            let mut before = part.initial;
            for point in part.points().chain([part.before_release()]) {
                let mut held = point.held;
                held -= std::mem::replace(&mut before, point.held);
                gains.push(Point { held, ..point });
            }
        }
        gains.sort_by_key(|point| point.tick);
        let mut held = Amount::default();
        for (count, point) in (1..).zip(&mut gains) {
            held += point.held;
            (point.count, point.held) = (count, held);
        }
        let first = parts.clone().map(|part| part.first).min_by_key(|call| call.at.tick)?;
        let last = parts.map(|part| part.last).max_by_key(|call| call.at.tick)?;
        let last = Call { count: gains.pop()?.count, ..last };
        Some(Self::from_points(&gains, [first, last], held))
    }

    /// Whether its blocks come and go, and leave it holding no more than it did early on.
    pub fn is_temporary(&self) -> bool {
        let floor = |is_late: bool| {
            let half = self.points().filter(|point| (point.count > self.last.count / 2) == is_late);
            half.map(|point| point.held.bytes).min()
        };
        // One block that is kept until the next is made has ragged sizes, and is no rise.
        let holds_one = self.climb.held.blocks == 2 && self.around_last[0].blocks == 1;
        self.climb.held.blocks <= self.last.count / 2
            && !self.evicts()
            && (floor(true) <= floor(false) || holds_one)
    }

    /// Its points, but for what its last allocation left.
    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.points.iter().copied().chain(self.lowest)
    }

    /// Whether it had freed nothing by its last allocation.
    pub fn keeps_all(&self) -> bool {
        self.around_last[1].blocks >= self.initial.blocks + self.last.count
    }

    pub fn has_one_size(&self) -> bool {
        self.allocated_bytes == self.last_size.saturating_mul(self.last.count)
    }

    /// Whether it freed old blocks while it still allocated, as a cache does.
    pub fn evicts(&self) -> bool {
        let OldFrees { count, longest_life } = self.old_frees[1];
        // A few slow requests are no eviction, beside all that a leak holds.
        longest_life > (self.last.count / 4).max(1) && count >= self.climb.held.blocks / 8
    }

    /// Whether it no longer holds what it held for the later half of its allocations.
    pub fn is_released(&self, live: Amount) -> bool {
        let later = self.points().filter(|point| point.count >= self.last.count / 2);
        later.map(|point| point.held.bytes).min().is_some_and(|floor| live.bytes < floor / 2)
    }

    /// What its last allocation left, at the least, in a series that has been released since.
    pub fn before_release(&self) -> Point {
        let [before, after] = self.around_last;
        self.latest(if self.keeps_all() {
            after
        } else {
            before.max(Amount::block(self.last_size))
        })
    }

    /// Whether it is known to have allocated at one of these ticks, and not only estimated to.
    pub fn was_seen_within(&self, ticks: RangeInclusive<u64>) -> bool {
        let next = self.points.partition_point(|point| point.tick < *ticks.start());
        let point = self.points.get(next).or(self.lowest.as_ref()).map(|point| point.tick);
        point
            .into_iter()
            .chain([self.first.at.tick, self.last.at.tick])
            .any(|it| ticks.contains(&it))
    }

    /// How many allocations it had made by a tick. Between its points that is an estimate.
    pub fn count_at(&self, tick: u64) -> u64 {
        let ends = |call: Call| (call.at.tick, call.count);
        if tick < self.first.at.tick {
            return 0;
        } else if tick >= self.last.at.tick {
            return self.last.count;
        }
        let next = self.points.partition_point(|point| point.tick <= tick);
        let known = |at: Option<usize>| self.points.get(at?).map(|point| (point.tick, point.count));
        let (from, low) = known(next.checked_sub(1)).unwrap_or(ends(self.first));
        let (to, high) = known(Some(next)).unwrap_or(ends(self.last));
        let share = u128::from(tick - from) * u128::from(high.saturating_sub(low));
        low + (share / u128::from(to - from)) as u64
    }
}
