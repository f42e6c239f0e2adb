//! The text output of `fit`.

use floodmark_analysis::Bytes;
use floodmark_whatif::fit::{Change, Check, Fit, Prediction, Share, Sizes};
use itertools::Itertools;

use crate::text::{BOLD, CAUTION, DIM, PLAIN, Page, or_unknown, shortened};

pub fn fit(page: &mut Page, fit: &Fit) {
    for warning in &fit.warnings {
        page.sentence(CAUTION, "warning: ", warning);
    }
    if !fit.changes.is_empty() {
        return fit
            .changes
            .chunk_by(|a, b| {
                (&a.device, a.recorded_peak_bytes) == (&b.device, b.recorded_peak_bytes)
            })
            .for_each(|it| changes(page, it));
    }
    for largest in &fit.largest_points {
        let (sizes, capacity) = (named(largest), or_unknown(fit.capacity_bytes.map(Bytes)));
        let text = match fit.trusted {
            true => format!("The largest that fits in {capacity} is {sizes}."),
            false => format!("{sizes} probably fits in {capacity}, but the fit is not trusted."),
        };
        page.section().sentence(BOLD, "", text);
    }
    predictions(page, fit);
    let last = fit.predictions.last().map(|it| &it.at);
    fit.predictions.iter().filter(|it| Some(&it.at) == last).for_each(|it| breakdown(page, it));
    page.section();
    fit.checks.iter().for_each(|it| check(page, it));
    fit.notes.iter().for_each(|note| page.sentence(DIM, "", note));
}

fn named(sizes: &Sizes) -> String {
    sizes.iter().map(|(name, value)| format!("{name}={value}")).join(", ")
}

fn predictions(page: &mut Page, fit: &Fit) {
    type Column = (&'static str, fn(&Prediction) -> Option<String>);
    fn bytes(figure: Option<u64>) -> Option<String> {
        figure.map(|it| Bytes(it).to_string())
    }
    let columns: [Column; 7] = [
        ("at", |it| Some(named(&it.at))),
        ("device", |it| Some(it.device.clone())),
        ("predicted peak", |it| {
            let range = it.peak_range_bytes.map(|it| it.map(Bytes).iter().join(" to "));
            bytes(it.peak_bytes).or(range)
        }),
        ("reserved", |it| bytes(it.peak_reserved_bytes)),
        ("context and other pools", |it| bytes(it.outside_bytes)),
        ("reserved on a GPU (estimate)", |it| bytes(it.gpu_estimate_bytes)),
        ("fits", |it| it.fits.map(|fits| if fits { "yes" } else { "no" }.to_owned())),
    ];
    let shown =
        columns.iter().filter(|(_, cell)| fit.predictions.iter().any(|it| cell(it).is_some()));
    let row =
        |it| shown.clone().map(|(_, cell)| cell(it).unwrap_or_else(|| "unknown".into())).collect();
    let mut rows = vec![shown.clone().map(|(title, _)| (*title).to_owned()).collect()];
    rows.extend(fit.predictions.iter().map(row));
    page.section().table(&rows, &[0, 1]);
}

fn breakdown(page: &mut Page, prediction: &Prediction) {
    let Some(peak) = prediction.peak_bytes else { return };
    let list = |page: &mut Page, shares: &[Share]| {
        for Share { name, bytes, .. } in shares.iter().filter(|it| it.bytes >= peak / 200) {
            let percent = (*bytes as f64 / peak.max(1) as f64 * 100.0).round();
            let name = shortened(name.as_deref().unwrap_or("(none)"), 80);
            page.put(BOLD, format_args!("{:>12}", Bytes(*bytes)));
            page.line(PLAIN, format_args!(" {percent:>3}%  {name}"));
        }
    };
    page.heading(format_args!(
        "Live at the peak on {}, at {}",
        prediction.device,
        named(&prediction.at)
    ));
    if prediction.roles.iter().any(|it| it.name.is_some()) {
        list(page, &prediction.roles);
        page.heading("The largest lines");
    }
    list(page, &prediction.lines);
}

fn check(page: &mut Page, check: &Check) {
    let (predicted, measured) = (check.predicted_bytes, check.measured_bytes);
    let error = (predicted as f64 / measured.max(1) as f64 - 1.0) * 100.0;
    let text = format!(
        "Checked on {} at {}, which it was not fitted to: predicted {}, measured {}, an error of {error:.2}%.",
        check.device,
        named(&check.at),
        Bytes(predicted),
        Bytes(measured),
    );
    page.sentence(PLAIN, "", text);
}

fn changes(page: &mut Page, changes: &[Change]) {
    let (device, recorded) = (&changes[0].device, changes[0].recorded_peak_bytes);
    page.heading(format_args!(
        "Tensors on {device} peak at {}. Each change alone, by replay:",
        Bytes(recorded)
    ));
    let row = |change: &Change| {
        let percent = (change.peak_bytes as f64 / recorded.max(1) as f64 - 1.0) * 100.0;
        let mark = if change.validated { "" } else { " (not validated)" };
        let description = format!("{}{mark}", shortened(&change.description, 72));
        vec![Bytes(change.peak_bytes).to_string(), format!("{percent:+.0}%"), description]
    };
    let mut rows = vec![["estimated peak", "change", "with"].map(String::from).to_vec()];
    rows.extend(changes.iter().map(row));
    page.table(&rows, &[2]);
    page.section()
        .line(DIM, "For another batch size or length: floodmark fit --vary NAME=A,B -- CMD");
}
