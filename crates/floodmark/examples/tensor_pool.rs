//! A caching tensor pool with two planted faults, and the calls that let Floodmark find them.
//!
//!     cargo run --example tensor_pool [RECORDING.fmk]
//!
//! Each step keeps a few bytes of statistics, which pin the segment that they land in, and one
//! workspace is never used.

use std::ops::Range;

use floodmark::{Access, Block, Kind, Pool, Profiler, Role, Tag};

const MIB: u64 = 1 << 20;
const ALIGNMENT: u64 = 512;

/// A first-fit allocator over made-up device addresses, which never gives a segment back.
struct TensorPool {
    /// Each free range with its segment's start, by address.
    free: Vec<(u64, Range<u64>)>,
    next_segment: u64,
    tracked: Pool,
}

struct Tensor {
    segment: u64,
    range: Range<u64>,
    block: Block,
}

impl TensorPool {
    fn new(profiler: &Profiler) -> Self {
        let tracked = profiler.pool("tensors", "cuda:0", Kind::Device);
        Self { free: Vec::new(), next_segment: 0x7f00_0000_0000, tracked }
    }

    /// `track_caller` makes the site the model's line, and not this one.
    #[track_caller]
    fn alloc(&mut self, size: u64, tag: Tag) -> Tensor {
        let rounded = size.next_multiple_of(ALIGNMENT);
        let fits = self.free.iter().position(|(_, free)| free.end - free.start >= rounded);
        let at = fits.unwrap_or_else(|| self.grow(rounded.next_multiple_of(2 * MIB)));
        let (segment, free) = &mut self.free[at];
        let range = free.start..free.start + rounded;
        free.start = range.end;
        let block = self.tracked.alloc_at(range.start, size, tag.padding(rounded - size));
        Tensor { segment: *segment, range, block }
    }

    fn free(&mut self, tensor: Tensor) {
        self.tracked.free(tensor.block);
        self.free.push((tensor.segment, tensor.range));
        self.free.sort_by_key(|(_, free)| (free.start, free.end));
        self.free.dedup_by(|(segment, next), (last_segment, last)| {
            let touches = segment == last_segment && last.end == next.start;
            if touches {
                last.end = next.end;
            }
            touches
        });
    }

    fn grow(&mut self, size: u64) -> usize {
        let start = self.next_segment;
        self.next_segment += size;
        self.tracked.reserve(start, size);
        self.free.push((start, start..start + size));
        self.free.len() - 1
    }

    fn launch(&self, input: &Tensor, output: &Tensor) {
        for (tensor, mode) in [(input, Access::Read), (output, Access::Write)] {
            self.tracked.access(tensor.block, mode, tensor.range.end - tensor.range.start, None);
        }
    }
}

fn train(profiler: &Profiler, faulty: bool) {
    let mut pool = TensorPool::new(profiler);
    let weights = pool.alloc(16 * MIB, Tag::new("weights").role(Role::Parameter));
    let _workspace = faulty.then(|| pool.alloc(8 * MIB, Tag::new("workspace").role(Role::Scratch)));
    for step in 0..8 {
        let _forward = floodmark::scope("forward");
        // Batches get longer, so each needs a range larger than any before it.
        let size = if faulty { (4 + 2 * step) * MIB } else { 18 * MIB };
        let hidden = pool.alloc(size - ALIGNMENT, Tag::new("hidden").role(Role::Activation));
        pool.launch(&weights, &hidden);
        // The first fit would put it in an old segment, so take the end of this one.
        pool.free.reverse();
        let statistics = pool.alloc(64, Tag::new("statistics"));
        pool.launch(&hidden, &statistics);
        pool.free(hidden);
        if !faulty {
            pool.free(statistics);
        }
        profiler.step();
    }
}

fn main() -> std::io::Result<()> {
    let profiler = floodmark::global();
    let recording = std::env::args_os().nth(1).map(|path| profiler.record_to(path)).transpose()?;
    train(profiler, true);
    print!("{}", profiler.snapshot());
    recording.map_or(Ok(()), floodmark::Recording::finish)
}

#[test]
fn both_faults_are_found_and_nothing_without_them() {
    let found = |faulty| {
        let profiler = Profiler::default();
        train(&profiler, faulty);
        let findings = profiler.snapshot().findings().into_iter();
        let label = |finding: &floodmark::Finding| finding.evidence.clone()?.origin?.label;
        findings.map(|f| (f.kind.clone(), label(&f).unwrap(), f.saving_bytes)).collect::<Vec<_>>()
    };
    let stranded = (4 + 6 + 8 + 10 + 12 + 14 + 16) * MIB - 7 * ALIGNMENT;
    assert_eq!(
        found(true),
        [
            ("fragmentation".to_owned(), "statistics".to_owned(), Some(stranded)),
            ("unused".to_owned(), "workspace".to_owned(), Some(8 * MIB)),
        ]
    );
    assert_eq!(found(false), []);
}
