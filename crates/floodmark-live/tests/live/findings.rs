//! Every rule gives a bounded recording the findings of the whole one, or says that it cannot tell.

use std::collections::BTreeSet;

use floodmark_analysis::{Kind, Profile};
use floodmark_format::{
    AccessMode, Allocation, Coverage, Definition, EventKind, Gauge, MemoryKind, Outcome, Pool,
    PoolId, StackId, TagId, Trace,
};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::program::{HEAP, Program, TORCH};
use crate::spool::{compacted, plain, rounds};
use crate::{open, seeded};

const MIB: u64 = 1 << 20;
const STEPS: u64 = 1100;
const THREADS: PoolId = PoolId(5);

/// Does something wrong in a step. Each gets the step at which its rare part happens.
type Fault = fn(&mut Program, u64, bool);

fn tensor(program: &mut Program, address: u64, size: u64, padding: u32, stack: u32) {
    let (stack, tag) = (StackId(stack), TagId::NONE);
    program.emit(EventKind::Alloc(Allocation { pool: TORCH, address, size, padding, stack, tag }));
}

fn access(program: &mut Program, address: u64, offset: Option<u64>) {
    program.emit(EventKind::Access {
        pool: TORCH,
        address,
        mode: AccessMode::Read,
        bytes: 4,
        offset,
    });
}

fn resident(program: &mut Program, rss: u64, reserved: Option<u64>) {
    reserved.into_iter().for_each(|value| {
        program.emit(EventKind::Gauge { gauge: Gauge::Reserved, pool: Some(HEAP), value })
    });
    for (gauge, value) in [(Gauge::RssFile, 0), (Gauge::Rss, rss)].repeat(2) {
        program.emit(EventKind::Gauge { gauge, pool: None, value });
    }
}

const FAULTS: &[Fault] = &[
    // A leak.
    |p, step, _| p.allocate((1 << 40) + (step << 20), 64 << 10, 9),
    // Results that are kept for a third of the run.
    |p, step, _| match step {
        0..400 => p.allocate((1 << 45) + (step << 20), MIB, 10),
        400 => (0..400)
            .for_each(|n| p.emit(EventKind::Free { pool: HEAP, address: (1 << 45) + (n << 20) })),
        _ => {}
    },
    // A thread in each step that is never joined.
    |p, step, _| {
        let stack =
            Allocation { pool: THREADS, address: step << 23, size: 8 * MIB, ..Default::default() };
        p.emit(EventKind::Alloc(stack));
    },
    // A large buffer that is touched bit by bit.
    |p, step, _| match step {
        0 => p.allocate(1 << 46, 2000 * MIB, 3),
        _ if step % 10 == 5 => resident(p, step * MIB, None),
        _ => {}
    },
    // Blocks that outlive the last requests, beside a cache that fills.
    |p, step, _| {
        let (pool, address, owner) = (HEAP, (1 << 47) + (step << 20), step + 1);
        if step % 10 == 0 {
            p.allocate(address, 64 << 10, 6);
            p.emit(EventKind::Evictable { pool, address, is_evictable: true });
        }
        if step == STEPS - 1 {
            for (address, owner) in (1..4).map(|n| (address + (n << 17), owner + n)) {
                p.allocate(address, 64 << 10, 7);
                p.emit(EventKind::Own { pool, address, owner });
                let (outcome, tag) = (Outcome::Cancelled, TagId::NONE);
                p.emit(EventKind::OwnerEnd { pool, owner, outcome, peak_bytes: Some(1), tag });
            }
        }
    },
    // Requests that keep failing.
    |p, step, is_due| {
        if is_due || step >= STEPS - 9 {
            let (stack, tag) = (StackId(4), TagId::NONE);
            p.emit(EventKind::Failure {
                pool: TORCH,
                size: 1 << 40,
                free_bytes: Some(0),
                stack,
                tag,
            });
        }
    },
    // Small blocks that pin large segments.
    |p, _, is_due| {
        for address in (0..8).map(|n| (1 << 41) + n * 32 * MIB).filter(|_| is_due) {
            p.emit(EventKind::Reserve(Allocation {
                pool: TORCH,
                address,
                size: 16 * MIB,
                ..Default::default()
            }));
            tensor(p, address, 512, 0, 5);
        }
    },
    // A block that is rounded up and never used.
    |p, _, is_due| _ = is_due.then(|| tensor(p, 1 << 42, 5 * MIB, 3 << 20, 6)),
    // A block that is used once, long ago.
    |p, step, is_due| {
        if step == 0 {
            tensor(p, 1 << 43, 2 * MIB, 0, 7);
            access(p, 1 << 43, None);
        }
        p.time_ns += if is_due { 20_000_000_000 } else { 0 };
    },
    // One size again and again.
    |p, _, _| {
        tensor(p, 1 << 44, 4096, 0, 8);
        access(p, 1 << 44, None);
        p.emit(EventKind::Free { pool: TORCH, address: 1 << 44 });
    },
    // Small uploads from pageable memory, and reads at random.
    |p, _, _| {
        p.emit(EventKind::Copy {
            from_pool: None,
            from: 0,
            to_pool: Some(TORCH),
            to: 0,
            bytes: 4096,
        });
        let offset = p.below(1 << 30);
        access(p, 0, Some(offset));
    },
    // A free of nothing.
    |p, _, is_due| _ = is_due.then(|| p.emit(EventKind::Free { pool: TORCH, address: 1 })),
    // Resident memory that the heap keeps, or does not, or may.
    |p, step, is_due| match step {
        _ if is_due => resident(p, 900 * MIB, [Some(900 * MIB), Some(0), None][step as usize % 3]),
        _ if step % 50 == 0 => resident(p, MIB, None),
        _ => {}
    },
];

fn program(seed: u64, faults: &[Option<u64>]) -> Program {
    let mut program = Program::new(seed, 7, 0);
    program.define(Definition::Property {
        pool: TORCH,
        key: Pool::INSTRUMENTED.as_bytes(),
        value: b"",
    });
    program.define(Definition::Pool {
        id: THREADS,
        parent: None,
        name: Pool::THREAD_STACKS.as_bytes(),
        device: b"cpu",
        kind: MemoryKind::Host,
        coverage: Coverage::BLOCKS,
    });
    tensor(&mut program, 0, 4096, 0, 3);
    for step in 0..STEPS {
        for index in 0..10 {
            let size = 1000 + program.below(1 << 16);
            program.allocate(index << 4, size, 1 + (index as u32).min(1));
        }
        (0..10).for_each(|index| program.emit(EventKind::Free { pool: HEAP, address: index << 4 }));
        access(&mut program, 0, None);
        for (fault, due) in FAULTS.iter().zip(faults) {
            due.iter().for_each(|&due| fault(&mut program, step, step == due));
        }
        program.emit(EventKind::Step);
    }
    program
}

#[test]
fn each_rule_agrees_on_a_bounded_recording_or_says_that_it_cannot_tell() {
    let faults = prop::collection::vec(prop::option::of(1..STEPS), FAULTS.len());
    let (fired, agreed) =
        (std::cell::RefCell::new(BTreeSet::new()), std::cell::RefCell::new(BTreeSet::new()));
    let check = |(seed, faults): (u64, Vec<_>)| {
        let rounds = rounds(&[program(seed, &faults)]);
        let recordings = [plain(&rounds), compacted(&rounds, 22)].map(open);
        prop_assert!(!recordings[1].catalog().checkpoints.is_empty());
        let [whole, bounded] = recordings.each_ref().map(|it| Profile::of(it).processes.remove(0));
        prop_assert_eq!(&whole.unjudged, &[]);
        for &kind in Kind::ALL {
            let [expected, found] = [&whole, &bounded].map(|process| {
                let own = process.findings.iter().filter(|finding| finding.kind == kind.name());
                // How long ago growth began is an estimate once compacted. Its line and rate are not.
                let words = |it: &'_ floodmark_analysis::Finding| match kind {
                    Kind::Growth => it.summary.split(": ").next().map(str::to_owned),
                    _ => Some(format!("{} {:?}", it.summary, it.saving_bytes)),
                };
                Vec::from_iter(own.map(|it| (it.severity, words(it))))
            });
            let cannot_tell = bounded.unjudged.iter().any(|&(unjudged, _)| unjudged == kind);
            prop_assert!(
                found == expected || (cannot_tell && found.is_empty()),
                "{found:#?} {expected:#?}"
            );
            fired.borrow_mut().extend((!expected.is_empty()).then_some(kind));
            agreed.borrow_mut().extend((!found.is_empty()).then_some(kind));
        }
        Ok(())
    };
    TestRunner::new(seeded(60)).run(&(any::<u64>(), faults), check).unwrap();

    // `rank` compares recordings, and `reference-cycle` needs a search. `heap-overhead` and
    // `allocator-cache` read the fact that `heap-fragmentation` does.
    let silent: Vec<_> = Kind::ALL.iter().filter(|kind| !fired.borrow().contains(kind)).collect();
    use Kind::{AllocatorCache, CopyOnWrite, HeapOverhead, Rank, ReferenceCycle};
    assert_eq!(silent, [&Rank, &ReferenceCycle, &CopyOnWrite, &HeapOverhead, &AllocatorCache]);
    let planned =
        [Kind::OutOfMemory, Kind::Misuse, Kind::Growth, Kind::Fragmentation, Kind::WastefulSize];
    assert!(planned.iter().all(|kind| agreed.borrow().contains(kind)), "{agreed:?}");
}
