//! A comparison in the user's terms: by scope, and by the user's own line.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::{Basis, Comparison, MergedSite, Target};
use crate::Bytes;
use crate::attribution::{Attributor, Place};

/// One figure in two runs. It displays as a signed size: `+1.50 MiB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// Bytes in the earlier run.
    pub old: u64,
    /// Bytes in the later run.
    pub new: u64,
}

impl Change {
    /// How far it moved, either way.
    pub fn size(self) -> u64 {
        self.old.abs_diff(self.new)
    }

    /// The rise as a percentage of the old figure, unless that was 0.
    pub fn percent(self) -> Option<f64> {
        (self.old > 0).then(|| (self.new as f64 / self.old as f64 - 1.0) * 100.0)
    }

    fn add(&mut self, other: Self) {
        *self = Self {
            old: self.old.saturating_add(other.old),
            new: self.new.saturating_add(other.new),
        };
    }
}

impl std::iter::Sum for Change {
    fn sum<I: Iterator<Item = Self>>(changes: I) -> Self {
        let mut sum = Self::default();
        changes.for_each(|change| sum.add(change));
        sum
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sign = if self.new < self.old { "-" } else { "+" };
        f.pad(&format!("{sign}{}", Bytes(self.size())))
    }
}

/// The sites that share a leading line, the library function under it, a scope and a label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteGroup<'a> {
    /// The leading line, as it is in the later run if it is there.
    pub place: Option<Place>,
    /// The library function that allocated, when `place` is further out.
    pub within: Option<Place>,
    /// The scope.
    pub scope: Option<&'a str>,
    /// The label.
    pub label: Option<&'a str>,
}

impl<'a> Comparison<'a> {
    /// The scopes that changed, most first. Blocks in no scope come under `None`.
    pub fn by_scope(&self, basis: Basis) -> Vec<(Option<&'a str>, Change)> {
        self.grouped(basis, |site, _| site.scope)
    }

    /// The groups of sites that changed, most first.
    pub fn by_line(&self, basis: Basis) -> Vec<(SiteGroup<'a>, Change)> {
        let attributor =
            |side: Option<&'a Target<'a>>| Some(Attributor::new(side?.sites.first()?.catalog));
        let attributors = [attributor(self.old), attributor(self.new)];
        self.grouped(basis, |site, is_new| {
            let attributor =
                attributors[usize::from(is_new)].as_ref().expect("the side has this site");
            let frames = attributor.key_frames(site.stack);
            let [place, within] =
                [frames.lead, frames.within].map(|frame| Some(attributor.place(frame?)));
            SiteGroup { place, within, scope: site.scope, label: site.label }
        })
    }

    fn grouped<K: Ord>(
        &self,
        basis: Basis,
        key: impl Fn(&'a MergedSite<'a>, bool) -> K,
    ) -> Vec<(K, Change)> {
        let mut groups: BTreeMap<K, Change> = BTreeMap::new();
        for pair in self.change(basis).map_or(&[][..], |_| &self.sites) {
            let [old, new] = [pair.old, pair.new].map(|side| side.map_or(0, |it| it.figure(basis)));
            if (old, new) != (0, 0) {
                let group = groups.entry(key(pair.site(), pair.new.is_some())).or_default();
                group.add(Change { old, new });
            }
        }
        let mut changed: Vec<_> =
            groups.into_iter().filter(|(_, change)| change.size() > 0).collect();
        changed.sort_by_key(|(_, change)| std::cmp::Reverse(change.size()));
        changed
    }
}
