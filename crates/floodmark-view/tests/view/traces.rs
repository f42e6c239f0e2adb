//! Recordings of arbitrary events, misuse included, and every state that they pass through.

use std::ops::ControlFlow;

use floodmark_analysis::replay::{Block, ProcessState};
use floodmark_format::wire::{Header, LaneId, StackTop};
use floodmark_format::*;
use proptest::prelude::*;

/// The pools are `heap`, `mmap`, and `arena` within `heap`; after them comes their device.
pub const POOL_SETS: [&[u32]; 4] = [&[0], &[1], &[2], &[0, 1]];
pub const ARENA: usize = 2;
const PAGE: u64 = 4096;
const STACKS: u32 = 6;

/// A lane, the time since the last event of any lane, and what happened.
pub type Step = (usize, u64, EventKind);

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let kind = (0..24, prop::bool::ANY, 0..24u64, 0..5u64, 0..STACKS).prop_map(
        |(choice, is_nested, place, pages, stack)| {
            let (pool, stack) = (PoolId(2 * u32::from(is_nested)), StackId(stack));
            let (address, size, tag) = (place * PAGE, pages * PAGE, TagId::NONE);
            let block = Allocation { pool, address, size: size / 5, padding: 0, stack, tag };
            match choice {
                0..9 => EventKind::Alloc(block),
                9..17 => EventKind::Free { pool, address },
                17 => EventKind::Existing(block),
                18 | 19 => {
                    EventKind::Map { address, size, backing: Backing::Anonymous, stack, tag }
                }
                20 => EventKind::Unmap { address, size, moving: false },
                21 => EventKind::Reserve(Allocation { pool: PoolId(2), size, ..block }),
                22 => EventKind::Release { pool: PoolId(2), address, size },
                _ => EventKind::Step,
            }
        },
    );
    let pause = prop_oneof![4 => Just(0), 5 => 1..4u64, 1 => 0..3000u64];
    prop::collection::vec((0..3usize, pause, kind), 0..250)
}

pub fn bytes_of(steps: &[Step], coverage: Coverage) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &Header::new(None)).unwrap();
    let mut lanes = [0, 1, 2].map(|lane| LaneBuffer::new(LaneId { process: 1, lane }));
    for (id, name) in (0..).zip([Pool::HEAP, Pool::MMAP, "arena"]) {
        let pool = Pool::new(ProcessId(0), name, Pool::CPU, MemoryKind::Host);
        let pool = Pool { parent: (name == "arena").then_some(PoolId(0)), coverage, ..pool };
        lanes[0].define(&Definition::pool(PoolId(id), &pool));
    }
    for id in 1..STACKS {
        let top = StackTop::Native { module: 0, offset: id.into() };
        lanes[0].define(&Definition::Stack { id: StackId(id), callers: StackId(id / 2), top });
    }
    let mut time_ns = 0;
    for (count, &(lane, pause_ns, kind)) in steps.iter().enumerate() {
        time_ns += pause_ns;
        lanes[lane].push(&Event { time_ns, thread: lane as u32 + 1, kind });
        if count % 7 == 0 {
            lanes[lane].flush(&mut writer).unwrap();
        }
    }
    lanes.iter_mut().for_each(|lane| lane.flush(&mut writer).unwrap());
    writer.finish().unwrap()
}

pub fn recording(steps: &[Step], is_timed: bool) -> Recording {
    let missing = if is_timed { Coverage::default() } else { Coverage::TIMES };
    Recording::from_bytes(bytes_of(steps, Coverage::BLOCKS.without(missing)), &mut NoSymbols)
        .unwrap()
}

/// The process just after one event.
#[derive(Default)]
pub struct State {
    /// On the viewer's axis.
    pub ns: u64,
    pub blocks: Vec<Block>,
    /// By pool, since the start.
    pub allocations: [u64; 3],
    pub reserved_bytes: u64,
}

impl State {
    pub fn blocks_of(&self, subject: usize) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| POOL_SETS[subject].contains(&block.pool.0))
    }

    pub fn bytes_of(&self, subject: usize) -> u64 {
        self.blocks_of(subject).map(|block| block.size).sum()
    }
}

/// Indexed by the number of events.
pub fn states(trace: &dyn Trace, is_timed: bool) -> Vec<State> {
    let mut state = ProcessState::new(trace.catalog(), ProcessId(0));
    let mut states = vec![State::default()];
    trace.read(ProcessId(0), &mut |events| {
        for event in events {
            state.apply(event, &mut ());
            states.push(State {
                ns: if is_timed { event.time_ns } else { state.now.events },
                blocks: state.pools.iter().flat_map(|pool| pool.blocks()).collect(),
                allocations: [0, 1, 2].map(|pool| state.pools[pool].allocations),
                reserved_bytes: state.pools[ARENA].segments.bytes(),
            });
        }
        ControlFlow::Continue(())
    });
    states
}
