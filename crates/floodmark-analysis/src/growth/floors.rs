//! A cheap first look at a site, which decides whether it earns a second pass.

const STRETCHES: usize = 32;

/// The least that a site held in each equal stretch of its own allocations.
///
/// Levels are taken only when it allocates, so frees at teardown never show.
#[derive(Debug)]
pub(super) struct Floors {
    least: Vec<u64>,
    /// Allocations in a stretch, which doubles whenever the stretches run out.
    stretch: u64,
    current: u64,
    left_in_current: u64,
}

impl Floors {
    /// A site that has held less is not followed yet.
    pub const SMALLEST_BYTES: u64 = 1 << 10;

    pub fn new(level: u64) -> Self {
        Self { least: vec![level], stretch: 1, current: u64::MAX, left_in_current: 1 }
    }

    #[inline]
    pub fn push(&mut self, level: u64) {
        self.current = self.current.min(level);
        self.left_in_current -= 1;
        if self.left_in_current == 0 {
            self.close_stretch();
        }
    }

    #[cold]
    fn close_stretch(&mut self) {
        self.least.push(std::mem::replace(&mut self.current, u64::MAX));
        if self.least.len() == STRETCHES {
            self.least = self.least.chunks(2).map(|two| two[0].min(two[1])).collect();
            self.stretch *= 2;
        }
        self.left_in_current = self.stretch;
    }

    /// The least in the whole, the middle third and the last third.
    fn thirds(&self) -> [u64; 3] {
        let (count, third) = (self.least.len(), self.least.len().div_ceil(3));
        let least = |from: usize| self.least[from..].iter().copied().min().unwrap_or(0);
        [least(0), least(count.saturating_sub(2 * third)), least(count - third)]
    }

    /// Whether it ended above where it began, which warm-up does too.
    pub fn rose(&self) -> bool {
        let [whole, _, late] = self.thirds();
        late > whole
    }

    /// Whether it rose late on: by more than a busy site's noise, or with no noise at all.
    pub fn kept_rising(&self) -> bool {
        let [_, middle, late] = self.thirds();
        let later = &self.least[self.least.len() / 3..];
        late - middle > middle / 5 || (later.is_sorted() && later.first() < later.last())
    }
}
