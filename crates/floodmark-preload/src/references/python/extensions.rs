//! The memory of objects that are defined in C, such as JAX's and Arrow's arrays and images.
//!
//! Their layouts are unknown, so any word that points to the start of one of glibc's blocks, or
//! just inside it, is followed a few steps deep. Each block goes to the nearest object.

use std::ops::Range;

use floodmark_format::{Reach, SearchExtent};
use foldhash::HashMap;

use super::walk::{EntryId, Walk};
use crate::memory::Fallible;
use crate::references::memory::{WORD, may_be_pointer};

const MAX_DEPTH: usize = 9;
/// A larger block is taken to be data.
const MAX_SCANNED_BYTES: usize = 2 << 10;
const MAX_BLOCKS_OF_AN_OBJECT: u8 = 64;
/// A block that more objects lead to at once is none of theirs, but a runtime's client or a type.
const MAX_SHARERS: u8 = 3;
/// Blocks are aligned to this. A pointer may have flags in the bits below, or skip a header of this
/// size, as one from `make_shared` does.
const ALIGNMENT: usize = 16;

/// The blocks that are a given number of steps from the objects.
#[derive(Default)]
struct Level {
    /// The position of each one's object, and its words.
    blocks: Vec<(usize, Range<usize>)>,
    /// By address: the last object that led to it, and how many have.
    sharers: HashMap<usize, (usize, u8)>,
}

/// An object's position and entry, and how many blocks it has led to.
type Source = (usize, EntryId, u8);

impl Walk<'_> {
    /// Follows the objects that have been met. With `only_items`, leaves out those that are in no
    /// collection: libraries have many thousands, and they do not multiply.
    pub fn follow_extensions(&mut self, only_items: bool) -> Option<()> {
        let mut objects = std::mem::take(&mut self.extensions);
        if !crate::heap::is_glibc() || !self.memory.is_allowed() {
            self.limit(SearchExtent::Sampled);
            return None;
        }
        objects.retain(|&(entry, _)| !only_items || self.is_item(entry));
        let mut sources = Vec::of_what_fits((0..).zip(&objects).map(|(at, it)| (at, it.0, 0)));
        let mut level = Level::default();
        for (source, &(_, object)) in sources.iter_mut().zip(&objects) {
            let class = self.classes.of(object.kind())?;
            for word in self.instance(object, &class).native_words() {
                self.follow(source, word, &mut level);
            }
            self.may_go_on().then_some(())?;
        }
        for _ in 1..MAX_DEPTH {
            let Level { blocks, sharers } = std::mem::take(&mut level);
            let is_own = |block: &Range<usize>| {
                sharers.get(&block.start).is_some_and(|it| it.1 <= MAX_SHARERS)
            };
            for (at, block) in blocks.into_iter().filter(|(_, block)| is_own(block)) {
                for address in block.step_by(WORD) {
                    let word = self.memory.word(address).unwrap_or(0);
                    self.follow(sources.get_mut(at)?, word, &mut level);
                }
                self.may_go_on().then_some(())?;
            }
        }
        Some(())
    }

    /// Notes the block that a word points to, and adds it to the level if it may hold pointers.
    fn follow(
        &mut self,
        (at, entry, count): &mut Source,
        word: usize,
        level: &mut Level,
    ) -> Option<()> {
        let aligned = Some(word & !(ALIGNMENT - 1)).filter(|&it| may_be_pointer(it))?;
        for start in [aligned, aligned - ALIGNMENT] {
            if self.visited.contains(start) {
                let (last, sharers) = level.sharers.get_mut(&start)?;
                *sharers = sharers.saturating_add(u8::from(std::mem::replace(last, *at) != *at));
                return None;
            } else if let Some(size) = self.memory.block_size(start) {
                *count = Some(*count + 1).filter(|&it| it <= MAX_BLOCKS_OF_AN_OBJECT)?;
                self.add_block(*entry, Reach::Inferred, (start, size))?;
                (size <= MAX_SCANNED_BYTES).then_some(())?;
                level.sharers.try_add((start, (*at, 1)))?;
                return level.blocks.try_add((*at, start..start + size + WORD));
            }
        }
        None
    }
}
