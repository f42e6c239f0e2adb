//! What grows with each step.

use floodmark_analysis::attribution::Attributor;
use floodmark_analysis::growth::{Growth, Steps, total};
use floodmark_analysis::replay::Amount;
use floodmark_analysis::{Bytes, Count};
use floodmark_format::Catalog;

use super::lines::{self, SortBy};
use super::{DIM, Page, ProcessView, shortened};

pub(super) fn per_step(page: &mut Page, view: &ProcessView<'_>) {
    let answers = view.answers;

    for (pool, profile) in answers.state.pools.iter().zip(&answers.pools) {
        let sites = answers.growth.of_pool(pool.id);
        let gained = total(sites.clone(), |trend| trend.gained_bytes);
        let Some(Growth { steps, .. }) = sites.clone().next() else { continue };
        let rates = sites.map(|growth| {
            let blocks = growth.trend.blocks_per_step.round() as u64;
            (answers.state.site(growth.site), Amount { bytes: growth.trend.bytes_per_step, blocks })
        });
        let described = &view.catalog.pools[pool.id.index()];
        let title = format!("Growth per step in {} on {}", described.name, described.device);
        lines::list(page, view, &title, rates, SortBy::Bytes, view.detail.top);
        let forecast = match profile.steps_left {
            Some(left @ 1..) => format!("; there is room for about {} more", Count::roughly(left)),
            _ => String::new(),
        };
        let (gained, count) = (Bytes(gained), Count(steps.count));
        let meaning = meaning(view, *steps);
        page.sentence(
            DIM,
            "  ",
            format_args!("{gained} gained in a run of {count} steps{forecast}. {meaning}"),
        );
    }
}

fn meaning(view: &ProcessView<'_>, steps: Steps) -> String {
    match steps.anchor {
        Some((stack, tag)) => {
            let place = shortened(&view.attributor.describe(stack, tag), 72);
            format!("This loop marks no steps, so one ends at each allocation in {place}.")
        }
        None => "The program marked the steps.".to_owned(),
    }
}

/// A table of growing sites.
pub fn sites(page: &mut Page, catalog: &Catalog, sites: &[&Growth]) {
    let attributor = Attributor::new(catalog);
    let mut rows = vec![["a step", "steps", "site"].map(String::from).to_vec()];
    rows.extend(sites.iter().map(|Growth { stack, tag, trend, .. }| {
        let place = shortened(&attributor.describe(*stack, *tag), 80);
        vec![Bytes(trend.bytes_per_step).to_string(), Count(trend.steps).to_string(), place]
    }));
    page.table(&rows, &[2]);
}
