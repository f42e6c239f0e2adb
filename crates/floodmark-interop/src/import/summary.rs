//! Gathers the sites of formats that keep totals and no timeline.

use std::collections::BTreeMap;

use floodmark_analysis::Count;
use floodmark_format::{Amount, Catalog, PoolId, Problem, StackId, Summary, TagId, Totals};

/// Bytes and then blocks: allocated, at the peak, and at the end. pprof's may be negative.
pub(super) type Figures = [i128; 6];

#[derive(Default)]
pub(super) struct Sites(BTreeMap<(StackId, TagId), Figures>);

impl Sites {
    pub fn add(&mut self, stack: StackId, tag: TagId, figures: Figures) {
        add(self.0.entry((stack, tag)).or_default(), figures);
    }

    pub fn finish(self, pool: PoolId, catalog: &mut Catalog) {
        let mut sum = Figures::default();
        self.0.values().for_each(|&figures| add(&mut sum, figures));
        let negative = self.0.values().filter(|site| site.iter().any(|&figure| figure < 0)).count();
        if negative > 0 {
            catalog.problems.push(Problem::warning(format!(
                "negative values at {} sites are shown as 0, and count as they are toward the \
                 pool's total. JAX writes them for sizes that it does not know",
                Count(negative as u64)
            )));
        }
        let sites = self.0.into_iter().map(|((stack, tag), site)| (stack, tag, totals(site)));
        catalog.summaries.push(Summary { pool, totals: totals(sum), sites: sites.collect() });
    }
}

fn add(sum: &mut Figures, figures: Figures) {
    sum.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
}

fn totals(figures: Figures) -> Totals {
    let figures = figures.map(|figure| figure.clamp(0, u64::MAX.into()) as u64);
    let amount = |at: usize| Amount { bytes: figures[at], blocks: figures[at + 1] };
    Totals { allocated: amount(0), at_peak: amount(2), at_end: amount(4) }
}
