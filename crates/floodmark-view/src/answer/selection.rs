//! What each site holds at an instant, or allocates in a range.

use super::QueryContext;
use crate::Result;
use crate::index::{Instant, SignedAmount, SiteTotals};
use crate::query::{Range, When};

/// One site's figures.
#[derive(Clone, Copy, Default)]
pub struct SiteFigures {
    /// Live at an instant, or allocated in a range.
    pub amount: SignedAmount,
    /// The count for the whole run.
    pub allocations: i64,
    /// The change in live bytes over a range.
    pub change: i64,
}

impl SiteFigures {
    pub fn add(&mut self, other: Self) {
        self.amount.add(other.amount);
        self.allocations = self.allocations.wrapping_add(other.allocations);
        self.change = self.change.wrapping_add(other.change);
    }

    pub fn is_empty(&self) -> bool {
        self.amount == SignedAmount::default() && self.change == 0
    }
}

/// A [`When`] with the peak and the end resolved to events.
pub enum Selection {
    After(u64),
    During(Range),
}

impl QueryContext<'_> {
    pub(super) fn selection(&self, when: When) -> Result<Selection> {
        self.require_detail(when)?;
        Ok(match when {
            When::Peak => Selection::After(self.pool_set.peak.event),
            When::End => Selection::After(self.index.end.event),
            When::Event(event) => Selection::After(event.min(self.index.end.event)),
            When::Run => Selection::During(Range { from: 0, to: u64::MAX }),
            When::Range(range) => {
                Selection::During(Range { to: range.to.max(range.from), ..range })
            }
        })
    }

    /// The pool set's sites, with their numbers. The profile's figures are used where possible,
    /// since some sources have no events to add up.
    pub(super) fn site_figures(&self, when: When) -> Result<Vec<(u32, SiteFigures)>> {
        self.require_detail(when)?;
        let sums = match when {
            When::Event(event) => self.up_to(event)?,
            When::Range(range) => self.during(range)?,
            _ => Vec::new(),
        };
        let own = (0..).zip(&self.index.sites).zip(self.members()).filter(|&(_, is_own)| is_own);
        let site_figures = own.map(|((number, site), _)| {
            let sum = sums.get(number as usize).copied().unwrap_or_default();
            let (amount, change) = match when {
                When::Peak if self.pool_set.is_device => (site.at_device_peak, 0),
                When::Peak => (site.at_pool_peak, 0),
                When::End => (site.at_end, 0),
                When::Event(_) => (sum.change, 0),
                When::Run => (site.allocated, site.at_end.bytes),
                When::Range(_) => (sum.allocated, sum.change.bytes),
            };
            (number, SiteFigures { amount, allocations: site.allocated.blocks, change })
        });
        Ok(site_figures.collect())
    }

    fn up_to(&self, event: u64) -> Result<Vec<SiteTotals>> {
        let span = self.index.span_of(event);
        let mut sums = vec![SiteTotals::default(); self.index.sites.len()];
        self.reader.add_spans(0..span, &mut sums)?;
        self.reader.add_events(span, |at| at.event <= event, &mut sums)?;
        Ok(sums)
    }

    fn during(&self, Range { from, to }: Range) -> Result<Vec<SiteTotals>> {
        let (first, last) = (self.index.span_at(from), self.index.span_at(to.max(from)));
        let mut sums = vec![SiteTotals::default(); self.index.sites.len()];
        let is_inside = |at: Instant| (from..=to).contains(&at.ns);
        if last > first {
            let add_between = || self.reader.add_spans(first + 1..last, &mut sums);
            self.reader.prefetch([first, last], add_between)?;
            self.reader.add_events(last, is_inside, &mut sums)?;
        }
        self.reader.add_events(first, is_inside, &mut sums)?;
        Ok(sums)
    }
}
