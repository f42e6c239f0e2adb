//! Stores the blocks that a span ends, in groups by their age in spans.
//!
//! Group 0 holds those born in the same span, and group `g` those born up to `2^g - 1` spans
//! earlier. So the blocks that outlive one span are found by reading little more than them.
//! A group is a run of batches, each a count and then a [packed](packing) column for each field.

use super::model::{Instant, Life, Span};
use super::packing::{self, READ_AHEAD};
use super::store::{Blob, Store};
use crate::{Error, Result};

/// Few enough that one odd value widens little else, and that a byte counts them.
const BATCH: usize = 128;
const FIELDS: usize = 9;

fn fields(&Life { site, thread, padding, address, size, born, died }: &Life) -> [u64; FIELDS] {
    let [site, thread, padding] = [site, thread, padding].map(u64::from);
    [site, thread, padding, address, size, born.event, born.ns, died.event, died.ns]
}

fn life([site, thread, padding, address, size, instants @ ..]: [u64; FIELDS]) -> Life {
    let [born, died] = [0, 2].map(|at| Instant { event: instants[at], ns: instants[at + 1] });
    let [site, thread, padding] = [site, thread, padding].map(|field| field as u32);
    Life { site, thread, padding, address, size, born, died }
}

struct Group {
    bytes: Vec<u8>,
    columns: [[u64; BATCH]; FIELDS],
    waiting: usize,
}

impl Group {
    fn new() -> Self {
        Self { bytes: Vec::new(), columns: [[0; BATCH]; FIELDS], waiting: 0 }
    }

    #[inline]
    fn push(&mut self, life: &Life) {
        if self.waiting == BATCH {
            self.pack();
        }
        for (column, field) in self.columns.iter_mut().zip(fields(life)) {
            column[self.waiting] = field;
        }
        self.waiting += 1;
    }

    fn pack(&mut self) {
        let count = std::mem::take(&mut self.waiting);
        self.bytes.push(count as u8);
        self.columns.iter().for_each(|column| packing::pack(&column[..count], &mut self.bytes));
    }

    fn put(mut self, store: &mut Store) -> Blob {
        self.pack();
        self.bytes.extend([0; READ_AHEAD]);
        store.put_bytes(&self.bytes)
    }
}

/// Stores the blocks that end in the span which starts at `start_ns`, after the `earlier` ones.
pub fn put(store: &mut Store, lives: &[Life], earlier: &[Span], start_ns: u64) -> Vec<Blob> {
    let ages = (1..).map(|group| (1usize << group) - 1).take_while(|&age| age <= earlier.len());
    let starts = ages.map(|age| earlier[earlier.len() - age].start.ns);
    let starts: Vec<u64> = [start_ns].into_iter().chain(starts).collect();
    let mut groups = Vec::new();
    for life in lives {
        let group = starts.iter().filter(|&&start_ns| life.born.ns < start_ns).count();
        if group >= groups.len() {
            groups.resize_with(group + 1, Group::new);
        }
        groups[group].push(life);
    }
    groups.into_iter().map(|group| group.put(store)).collect()
}

/// Shows `visit` the blocks that `span` ends: all that are `age` spans old or more, and others.
pub fn visit(store: &Store, span: &Span, age: usize, mut visit: impl FnMut(Life)) -> Result<()> {
    let youngest = (usize::BITS - age.leading_zeros()) as usize;
    for &group in span.deaths.iter().skip(youngest) {
        let (bytes, mut columns) = (store.get_bytes(group)?, [[0; BATCH]; FIELDS]);
        let mut rest = &bytes[..];
        while rest.len() > READ_AHEAD {
            let count = usize::from(rest[0]).min(BATCH);
            let unpack =
                |rest, column: &mut [u64; BATCH]| packing::unpack(rest, &mut column[..count]);
            rest = columns.iter_mut().try_fold(&rest[1..], unpack).ok_or(Error::DamagedIndex)?;
            (0..count).for_each(|at| visit(life(std::array::from_fn(|field| columns[field][at]))));
        }
    }
    Ok(())
}
