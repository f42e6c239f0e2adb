//! What changed between two runs, by pool, scope and site.

mod align;
mod basis;
mod matching;
mod summary;
mod target;

pub use basis::Basis;
pub use summary::{Change, SiteGroup};
pub use target::{Figures, MergedSite, Target, pair_up};

use std::cmp::Reverse;

use crate::Profile;
use crate::replay::Measure;

/// One pool or device in two runs. A side on which it does not exist held nothing.
pub struct Comparison<'a> {
    /// It in the earlier run.
    pub old: Option<&'a Target<'a>>,
    /// It in the later run.
    pub new: Option<&'a Target<'a>>,
    /// Every site of either side, by the change in the first measure that both sides have.
    pub sites: Vec<SitePair<'a>>,
}

/// One site in two runs. At least one side is there.
#[derive(Clone, Copy)]
pub struct SitePair<'a> {
    /// It in the earlier run.
    pub old: Option<&'a MergedSite<'a>>,
    /// It in the later run.
    pub new: Option<&'a MergedSite<'a>>,
}

/// The pools of two runs, ready to compare.
pub struct Diff<'a> {
    old: Vec<Target<'a>>,
    new: Vec<Target<'a>>,
}

impl<'a> Diff<'a> {
    /// Takes the traces of each run.
    pub fn new(old: &'a [Profile<'a>], new: &'a [Profile<'a>]) -> Self {
        Self { old: Target::pools(old), new: Target::pools(new) }
    }

    /// Each pool of either run, largest change first.
    pub fn pools(&self) -> Vec<Comparison<'_>> {
        let pairs = pair_up(&self.old, &self.new).into_iter();
        let mut pools: Vec<_> = pairs.map(|(old, new)| Comparison::new(old, new)).collect();
        pools.sort_by_cached_key(|pool| Reverse(pool.lead().and_then(|it| pool.stake_bytes(it))));
        pools
    }
}

impl<'a> Comparison<'a> {
    /// Matches the sites of two targets, of which at least one is given.
    pub fn new(old: Option<&'a Target<'a>>, new: Option<&'a Target<'a>>) -> Self {
        let sides = || [old, new].into_iter().flatten();
        let measure =
            Measure::ALL.into_iter().find(|&m| sides().all(|side| side.bytes(m).is_some()));
        let sites_of = |side: Option<&'a Target<'a>>| side.map_or(&[][..], |side| &side.sites);
        let mut sites = matching::match_sites(sites_of(old), sites_of(new));
        sites.sort_by_cached_key(|pair| {
            let sizes = Measure::ALL.map(|measure| pair.change(measure).size());
            let change = pair.change(measure.unwrap_or(Measure::Peak));
            Reverse((change.size(), change.new, sizes))
        });
        Self { old, new, sites }
    }

    /// The later side, or else the earlier.
    pub fn target(&self) -> &'a Target<'a> {
        self.new.or(self.old).expect("a comparison has a side")
    }

    /// The change in the whole, if both sides can tell that figure.
    pub fn change(&self, basis: Basis) -> Option<Change> {
        self.change_in(|side| side.figure(basis))
    }

    /// The figure to tell first: the most telling, unless a later one changed over twice as much.
    /// A leak that stays below a spike at start-up leaves the peak as it was.
    pub fn lead(&self) -> Option<Basis> {
        let stake = |basis| Some((basis, self.stake_bytes(basis)?));
        let held = [Basis::Peak, Basis::Growth, Basis::End].into_iter().filter_map(stake);
        let lead = held.reduce(|lead, later| if later.1 / 2 > lead.1 { later } else { lead });
        lead.or_else(|| stake(Basis::Allocated)).map(|(basis, _)| basis)
    }

    /// Whether either side held or allocated anything, or cannot tell.
    pub fn is_used(&self) -> bool {
        self.lead().and_then(|basis| self.change(basis)) != Some(Change::default())
    }

    fn stake_bytes(&self, basis: Basis) -> Option<u64> {
        self.change_in(|side| side.stake_bytes(basis)).map(Change::size)
    }

    fn change_in(&self, figure: impl Fn(&Target<'_>) -> Option<u64>) -> Option<Change> {
        let [old, new] = [self.old, self.new].map(|side| side.map_or(Some(0), &figure));
        Some(Change { old: old?, new: new? })
    }
}

impl<'a> SitePair<'a> {
    /// The later side, or else the earlier.
    pub fn site(&self) -> &'a MergedSite<'a> {
        self.new.or(self.old).expect("a pair has a side")
    }

    /// The change in one figure.
    pub fn change(&self, measure: Measure) -> Change {
        let bytes = |side: Option<&MergedSite<'_>>| {
            side.map_or(0, |site| site.figures[measure as usize].bytes)
        };
        Change { old: bytes(self.old), new: bytes(self.new) }
    }
}
