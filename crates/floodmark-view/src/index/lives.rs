//! Stores the blocks that a span ends, in groups by their age in spans.
//!
//! Group 0 holds those born in the same span, and group `g` those born up to `2^g - 1` spans
//! earlier. So the blocks that outlive one span are found by reading little more than them.

use serde::{Deserialize, Serialize, Serializer};

use super::model::{Instant, Life, Span};
use super::store::{Blob, Store};
use crate::Result;

/// A block as its differences from the one before it, which are short.
#[derive(Serialize, Deserialize)]
struct Packed {
    site: u32,
    thread: u32,
    padding: u32,
    size: u64,
    born_event: u64,
    address: i64,
    born_ns: i64,
    died_event: u64,
    died_ns: u64,
}

impl Packed {
    #[inline]
    fn new(life: &Life, before: &Life) -> Self {
        Self {
            site: life.site,
            thread: life.thread ^ before.thread,
            padding: life.padding,
            size: life.size,
            born_event: life.born.event,
            address: life.address.wrapping_sub(before.address) as i64,
            born_ns: life.born.ns.wrapping_sub(before.born.ns) as i64,
            died_event: life.died.event.wrapping_sub(before.died.event),
            died_ns: life.died.ns.wrapping_sub(before.died.ns),
        }
    }

    #[inline]
    fn after(&self, before: &Life) -> Life {
        Life {
            site: self.site,
            thread: self.thread ^ before.thread,
            padding: self.padding,
            size: self.size,
            address: before.address.wrapping_add_signed(self.address),
            born: Instant {
                event: self.born_event,
                ns: before.born.ns.wrapping_add_signed(self.born_ns),
            },
            died: Instant {
                event: before.died.event.wrapping_add(self.died_event),
                ns: before.died.ns.wrapping_add(self.died_ns),
            },
        }
    }
}

struct Group<'a>(Vec<&'a Life>);

impl Serialize for Group<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut before = &Life::default();
        serializer.collect_seq(
            self.0.iter().map(|&life| Packed::new(life, std::mem::replace(&mut before, life))),
        )
    }
}

/// Stores the blocks that end in the span which starts at `start_ns`, after the `earlier` ones.
pub fn put(store: &mut Store, lives: &[Life], earlier: &[Span], start_ns: u64) -> Vec<Blob> {
    let ages = (1..).map(|group| (1usize << group) - 1).take_while(|&age| age <= earlier.len());
    let starts = ages.map(|age| earlier[earlier.len() - age].start.ns);
    let starts: Vec<u64> = [start_ns].into_iter().chain(starts).collect();
    let mut groups: Vec<Group<'_>> = Vec::new();
    for life in lives {
        let group = starts.iter().filter(|&&start_ns| life.born.ns < start_ns).count();
        if group >= groups.len() {
            groups.resize_with(group + 1, || Group(Vec::new()));
        }
        groups[group].0.push(life);
    }
    groups.iter().map(|group| store.put(group)).collect()
}

/// Shows `visit` the blocks that `span` ends: all that are `age` spans old or more, and others.
pub fn visit(store: &Store, span: &Span, age: usize, mut visit: impl FnMut(Life)) -> Result<()> {
    let youngest = (usize::BITS - age.leading_zeros()) as usize;
    for &group in span.deaths.iter().skip(youngest) {
        let mut life = Life::default();
        for packed in store.get::<Vec<Packed>>(group)? {
            life = packed.after(&life);
            visit(life);
        }
    }
    Ok(())
}
