//! The memory of objects that are defined in C, such as JAX's and Arrow's arrays and images.
//!
//! Their layouts are unknown, so words that point to glibc's blocks are followed, a step at a time.
//! Unused parts of a block often hold stale pointers. A true field lies at the same offsets in like
//! objects, so only the routes that many of them share are followed far.

use std::ops::Range;

use floodmark_format::{Reach, SearchExtent};
use foldhash::{HashMap, HashSet};

use super::walk::{EntryId, Walk};
use crate::memory::Fallible;
use crate::python::mix;
use crate::references::memory::{WORD, may_be_pointer};

const MAX_DEPTH: usize = 10;
/// For an object that has too few like it to compare with.
const MAX_LONE_DEPTH: usize = 2;
const MIN_LIKE_OBJECTS: usize = 3;
/// A larger block is taken to be data.
const MAX_SCANNED_BYTES: usize = 2 << 10;
/// A block that more pointers lead to at once is no object's own, but a runtime's client or a type.
const MAX_SHARERS: usize = 8;
/// Blocks are aligned to this. A pointer may have flags in the bits below, or skip a header of this
/// size, as one from `make_shared` does.
const ALIGNMENT: usize = 16;
const BUFFER_ALIGNMENT: usize = 64;

/// A block that an object leads to.
#[derive(Clone)]
struct Link {
    entry: EntryId,
    /// How many objects have that one's type and path.
    like_objects: usize,
    /// A hash of those, and of the offset of each pointer on the way.
    route: u64,
    block: Range<usize>,
}

fn counts<K: Eq + std::hash::Hash>(keys: impl Iterator<Item = K>) -> HashMap<K, usize> {
    let mut counts = HashMap::default();
    for key in keys {
        match counts.get_mut(&key) {
            Some(count) => *count += 1,
            None => _ = counts.try_add((key, 1)),
        }
    }
    counts
}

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
        let objects = Vec::of_what_fits(objects.into_iter().filter_map(|(entry, object)| {
            let route = mix(object.kind().0.address() as u64, u64::from(self.path(entry)?.0) << 47);
            Some((entry, object, route))
        }));
        let (like, mut links) = (counts(objects.iter().map(|it| it.2)), Vec::new());
        for (entry, object, route) in objects {
            let class = self.classes.of(object.kind())?;
            let from = Link { entry, like_objects: *like.get(&route)?, route, block: 0..0 };
            for word in self.instance(object, &class).native_words().enumerate() {
                self.link(&from, word).and_then(|link| links.try_add(link));
            }
            self.has_budget().then_some(())?;
        }
        let mut reached = HashSet::default();
        let follow = |links, depth| self.follow_links(links, depth, &mut reached);
        (0..MAX_DEPTH).try_fold(links, follow).map(drop)
    }

    /// Notes the blocks that can be trusted, and returns those that they lead to. A block goes to
    /// the nearest object, but each object follows its own route to the end.
    fn follow_links(
        &mut self,
        links: Vec<Link>,
        depth: usize,
        reached: &mut HashSet<(EntryId, usize)>,
    ) -> Option<Vec<Link>> {
        let routes = counts(links.iter().map(|it| it.route));
        let sharers = counts(links.iter().map(|it| it.block.start));
        let is_trusted = |link: &Link| {
            let takers = routes.get(&link.route).copied().unwrap_or(0);
            sharers.get(&link.block.start).is_some_and(|&count| count <= MAX_SHARERS)
                && 3 * takers >= link.like_objects
                && (depth < MAX_LONE_DEPTH || takers >= MIN_LIKE_OBJECTS)
        };
        let mut next = Vec::new();
        for from in links.into_iter().filter(is_trusted) {
            if reached.contains(&(from.entry, from.block.start)) {
                continue;
            }
            reached.try_add((from.entry, from.block.start))?;
            if self.inferred.insert(from.block.start) {
                self.add_block(from.entry, Reach::Inferred, (from.block.start, from.block.len()))?;
            }
            // The last word of a block lies in the next one's header.
            let words =
                (from.block.len() <= MAX_SCANNED_BYTES).then(|| from.block.len() / WORD + 1);
            for index in 0..words.unwrap_or(0) {
                let word = self.memory.field(from.block.start, index * WORD).unwrap_or(0);
                self.link(&from, (index, word)).and_then(|link| next.try_add(link));
            }
            self.has_budget().then_some(())?;
        }
        Some(next)
    }

    /// The block that the word at an index points to, unless that is an object's or a tensor's.
    fn link(&mut self, from: &Link, (index, word): (usize, usize)) -> Option<Link> {
        let aligned = Some(word & !(ALIGNMENT - 1)).filter(|&it| may_be_pointer(it))?;
        let starts = [aligned, aligned - ALIGNMENT].into_iter();
        let is_open =
            |&start: &usize| !self.visited.contains(start) || self.inferred.contains(start);
        let mut starts = starts.take_while(is_open);
        let block = starts.find_map(|start| Some(start..start + self.memory.block_size(start)?));
        let block = block.or_else(|| self.bundled_buffer(from.block.start + index * WORD, word))?;
        Some(Link { route: mix(from.route, index as u64 + 1), block, ..*from })
    }

    /// A bundled allocator's blocks have no header to go by. But Arrow aligns its buffers, and keeps
    /// each one's size after its address. The size is rounded, being the program's data.
    fn bundled_buffer(&mut self, place: usize, word: usize) -> Option<Range<usize>> {
        let is_new = word.is_multiple_of(BUFFER_ALIGNMENT) && !self.visited.contains(word);
        (is_new && crate::bundled::is_any_followed()).then(|| self.memory.word(word))??;
        let size = self
            .memory
            .field(place, WORD)
            .filter(|it| (MAX_SCANNED_BYTES + 1..1 << 40).contains(it))?;
        Some(word..word + size.next_power_of_two())
    }
}
