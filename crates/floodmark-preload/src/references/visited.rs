//! A set of addresses, at one bit for each 16 bytes of the regions that it touches.

use foldhash::HashMap;

use crate::memory::Fallible;

const GRAIN_BYTES: usize = 16;
const REGION_BYTES: usize = 64 << 10;
const REGION_WORDS: usize = REGION_BYTES / GRAIN_BYTES / 64;

#[derive(Default)]
pub(super) struct Visited {
    regions: HashMap<usize, usize>,
    bits: Vec<[u64; REGION_WORDS]>,
    /// One more than the last region that was used, and its position.
    last: (usize, usize),
}

impl Visited {
    /// Whether the address is new. Without memory for it, it counts as seen.
    #[inline]
    pub fn insert(&mut self, address: usize) -> bool {
        let region = address / REGION_BYTES + 1;
        if self.last.0 != region {
            let Some(position) = self.position_of(region) else { return false };
            self.last = (region, position);
        }
        let (word, bit) = place(address);
        let word = self.bits.get_mut(self.last.1).and_then(|words| words.get_mut(word));
        word.is_some_and(|word| std::mem::replace(word, *word | bit) & bit == 0)
    }

    fn position_of(&mut self, region: usize) -> Option<usize> {
        if let Some(&position) = self.regions.get(&region) {
            return Some(position);
        }
        let position = self.bits.len();
        self.bits.try_add([0; REGION_WORDS])?;
        self.regions.try_add((region, position)).map(|()| position)
    }

    pub fn contains(&self, address: usize) -> bool {
        let (word, bit) = place(address);
        let words = self.regions.get(&(address / REGION_BYTES + 1));
        words.and_then(|&at| self.bits.get(at)?.get(word)).is_some_and(|word| word & bit != 0)
    }
}

fn place(address: usize) -> (usize, u64) {
    let grain = address % REGION_BYTES / GRAIN_BYTES;
    (grain / 64, 1 << (grain % 64))
}
