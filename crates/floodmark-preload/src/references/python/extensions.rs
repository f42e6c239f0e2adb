//! The memory of objects that are defined in C, such as JAX's and Arrow's arrays and images.
//!
//! Their layouts are unknown, so any word that points to the start of one of glibc's blocks is
//! followed, a few steps deep. Each block goes to the nearest object.

use std::ops::Range;

use floodmark_format::{Reach, SearchExtent};

use super::walk::{EntryId, Walk};
use crate::memory::Fallible;
use crate::references::memory::{WORD, may_be_pointer};

const MAX_DEPTH: usize = 8;
/// A larger block is taken to be data.
const MAX_SCANNED_BYTES: usize = 2 << 10;
/// An object that leads to more has reached something that is shared, such as a runtime's client.
const MAX_BLOCKS_OF_AN_OBJECT: u8 = 64;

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
        let mut sources = Vec::of_what_fits(objects.iter().map(|&(entry, _)| (entry, 0)));
        let mut level = Vec::new();
        for ((index, source), &(_, object)) in sources.iter_mut().enumerate().zip(&objects) {
            let class = self.classes.of(object.kind())?;
            for word in self.instance(object, &class).native_words() {
                self.follow(source, word).and_then(|block| level.try_add((index, block)));
            }
            self.may_go_on().then_some(())?;
        }
        for _ in 1..MAX_DEPTH {
            for (index, block) in std::mem::take(&mut level) {
                let source = sources.get_mut(index)?;
                for address in block.step_by(WORD) {
                    let word = self.memory.word(address).unwrap_or(0);
                    self.follow(source, word).and_then(|block| level.try_add((index, block)));
                }
                self.may_go_on().then_some(())?;
            }
        }
        Some(())
    }

    /// Notes the block that a word points to, if it is new, and returns it if it may hold pointers.
    fn follow(&mut self, (entry, count): &mut (EntryId, u8), word: usize) -> Option<Range<usize>> {
        if !may_be_pointer(word) || *count == MAX_BLOCKS_OF_AN_OBJECT || self.visited.contains(word)
        {
            return None;
        }
        let size = self.memory.block_size(word)?;
        *count += 1;
        self.add_block(*entry, Reach::Inferred, (word, size))?;
        (size <= MAX_SCANNED_BYTES).then_some(word..word + size + WORD)
    }
}
