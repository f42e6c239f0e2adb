//! A scripted program. A site is written as its stack, outermost first: `main/forward:3/linear`.

use floodmark_analysis::Profile;
use floodmark_analysis::json::Report;
use floodmark_format::{
    Allocation, Checkpoint, Ending, Event, EventKind, Frame, FrameKind, Gauge, MemoryKind,
    MemoryTrace, Pool, PoolId, Process, ProcessId, StackId, TagId,
};
use serde_json::Value;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const POOL: PoolId = PoolId(0);

pub struct Program {
    pub trace: MemoryTrace,
    marks_steps: bool,
    blocks: u64,
    time_ns: u64,
    random: u64,
}

impl Program {
    pub fn new(pool: &str, device: &str) -> Self {
        let mut trace = MemoryTrace::default();
        let process = trace.catalog.add_process(Process::default());
        trace.catalog.add_pool(Pool::new(process, pool, device, MemoryKind::Host));
        Self { trace, marks_steps: false, blocks: 0, time_ns: 0, random: 0 }
    }

    pub fn host() -> Self {
        Self::new(Pool::HEAP, Pool::CPU)
    }

    pub fn seeded(seed: u64, marks_steps: bool) -> Self {
        Self { random: seed << 32, marks_steps, ..Self::host() }
    }

    /// SplitMix64.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    pub fn emit(&mut self, kind: EventKind) {
        self.time_ns += 100;
        self.trace.push(ProcessId(0), Event { time_ns: self.time_ns, thread: 1, kind });
    }

    pub fn wait(&mut self, milliseconds: u64) {
        self.time_ns += milliseconds * 1_000_000;
    }

    fn stack(&mut self, site: &str) -> StackId {
        let stacks = &mut self.trace.catalog.stacks;
        site.split('/').fold(StackId::EMPTY, |callers, frame| {
            let (function, line) =
                frame.split_once(':').filter(|_| !frame.contains("::")).unwrap_or((frame, "1"));
            let frame = stacks.intern_frame(Frame {
                function: Some(function.into()),
                file: Some(if function.contains("::") { "/vendor/lib.rs" } else { "app.c" }.into()),
                line: line.parse().ok(),
                ..Frame::new(FrameKind::Native)
            });
            stacks.push(callers, frame)
        })
    }

    pub fn range(&mut self, site: &str, address: u64, size: u64) -> Allocation {
        Allocation { pool: POOL, address, size, stack: self.stack(site), ..Allocation::default() }
    }

    pub fn alloc(&mut self, site: &str, size: u64) -> u64 {
        self.blocks += 1;
        let block = self.range(site, self.blocks << 40, size);
        self.emit(EventKind::Alloc(block));
        block.address
    }

    /// A block of up to 256 KiB.
    pub fn ragged(&mut self, site: &str) -> u64 {
        let size = KIB + self.below(255 * KIB);
        self.alloc(site, size)
    }

    pub fn free(&mut self, addresses: impl IntoIterator<Item = u64>) {
        for address in addresses {
            self.emit(EventKind::Free { pool: POOL, address });
        }
    }

    pub fn scratch(&mut self, site: &str, size: u64) {
        let block = self.alloc(site, size);
        self.free([block]);
    }

    /// Runs the main loop, each step of which holds a request while `body` runs.
    pub fn serve(&mut self, steps: u64, mut body: impl FnMut(&mut Self, u64)) {
        for step in 0..steps {
            let request = self.ragged("main/serve/read");
            body(self, step);
            self.scratch("main/serve/reply", 4 * KIB);
            self.free([request]);
            if self.marks_steps {
                self.emit(EventKind::Step);
            }
        }
    }

    /// A pass through six layers, which returns the output of each.
    pub fn forward(&mut self, size: u64) -> Vec<u64> {
        self.scratch("main/serve/forward:1/embed", size);
        let layer = |_| {
            self.scratch("main/serve/forward:2/forward:8/attention", 4 * size);
            self.alloc("main/serve/forward:2/forward:9/norm", size)
        };
        (0..6).map(layer).collect()
    }

    /// Keeps 90 blocks of 1 MiB in a recording that began late. Each may evict an earlier block.
    pub fn cache_while_attached(&mut self, evicts: bool) {
        self.trace.catalog.processes[0].before_recording_bytes = Some(0);
        for earlier in 1..=90 {
            self.free(evicts.then_some(earlier * MIB));
            self.alloc("main/keep", MIB);
        }
    }

    pub fn gauge(&mut self, gauge: Gauge, value: u64) {
        self.emit(EventKind::Gauge { gauge, pool: None, value });
    }

    pub fn fail(&mut self, size: u64, free_bytes: Option<u64>) {
        let stack = self.stack("main/unlucky");
        self.emit(EventKind::Failure { pool: POOL, size, free_bytes, stack, tag: TagId::NONE });
    }

    /// Marks the events so far as retained by a compaction that kept no history.
    pub fn compact(&mut self) {
        let checkpoint = Checkpoint { until_ns: self.time_ns, ..Checkpoint::default() };
        self.trace.catalog.checkpoints.insert(ProcessId(0), checkpoint.into());
        self.emit(EventKind::Checkpoint);
    }

    pub fn end(&mut self, ending: Ending) {
        self.trace.catalog.processes[0].ending = Some(ending);
    }

    pub fn report(&self) -> Value {
        serde_json::to_value(Report::new(&[Profile::of(&self.trace)], None)).unwrap()
    }

    /// The innermost function, bytes per step and steps of each growing site.
    pub fn growth(&self) -> Vec<(String, u64, u64)> {
        let entry = |entry: &Value| {
            let function = entry["stack"][0]["function"].as_str().unwrap().to_owned();
            (function, entry["bytes_per_step"].as_u64().unwrap(), entry["steps"].as_u64().unwrap())
        };
        self.report()["pools"][0]["growth"].as_array().unwrap().iter().map(entry).collect()
    }
}
