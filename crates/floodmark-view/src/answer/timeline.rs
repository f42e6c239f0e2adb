//! A range of time in columns, each of which shows the fullest instant in it.

use super::QueryContext;
use super::axis::Axis;
use super::compacted::CompactedRange;
use super::layers::{COLOURS, Layers};
use super::marks::{failures, lines, steps};
use crate::Result;
use crate::index::{Delta, Instant, SiteTotals};
use crate::query::Stacking;
use crate::schema::{GaugeLine, Layer, Timeline};

/// One state of the pool set.
#[derive(Clone, Default)]
struct State {
    at: Instant,
    total: i64,
    layers: Vec<i64>,
}

struct Plotter<'a> {
    axis: Axis,
    layers: &'a Layers,
    /// By site, whether it counts toward the total.
    counts: Vec<bool>,
    now: State,
    columns: Vec<State>,
    /// Where the next column starts.
    next_ns: u64,
}

impl Plotter<'_> {
    #[inline]
    fn add(&mut self, site: usize, bytes: i64) {
        if let Some(layer) = self.layers.of_site[site] {
            let sum = &mut self.now.layers[usize::from(layer)];
            *sum = sum.wrapping_add(bytes);
            self.now.total = self.now.total.wrapping_add(bytes * i64::from(self.counts[site]));
        }
    }

    /// Opens the columns that start by `ns`, each with the state that it inherits.
    fn reach(&mut self, ns: u64) {
        while self.columns.len() < self.axis.columns && self.next_ns <= ns {
            self.columns.push(self.now.clone());
            self.next_ns = self.axis.start(self.columns.len());
        }
    }

    #[inline]
    fn step(&mut self, at: Instant, deltas: &[Delta]) {
        if at.ns >= self.next_ns {
            self.reach(at.ns);
        }
        deltas.iter().for_each(|delta| self.add(delta.site as usize, delta.bytes));
        self.now.at = at;
        if let Some(column) = self.columns.last_mut().filter(|c| self.now.total > c.total) {
            (column.at, column.total) = (at, self.now.total);
            column.layers.copy_from_slice(&self.now.layers);
        }
    }
}

pub fn timeline(cx: &QueryContext<'_>, by: Stacking, axis: Axis) -> Result<Timeline> {
    let range = axis.range;
    let layers = cx.layers(by)?;
    let mut states = plot(cx, layers, axis)?;
    for state in &mut states {
        for &(inner, outer) in &layers.nested {
            state.layers[inner] = state.layers[inner].min(state.layers[outer]);
            state.layers[outer] = state.layers[outer].wrapping_sub(state.layers[inner]);
        }
    }
    let unlayered = cx.compacted().map(|part| part.fill(&mut states, layers, by, axis));

    let drawn = layers.names.iter().enumerate().filter_map(|(layer, name)| {
        let colour = Some(layer).filter(|layer| layer + 1 < layers.names.len());
        let bytes = Vec::from_iter(states.iter().map(|state| state.layers[layer]));
        let is_used = colour.is_some() || bytes.iter().any(|&bytes| bytes != 0);
        is_used.then(|| Layer { name: name.clone(), colour, bytes })
    });
    let merged_layer = unlayered
        .filter(|bytes| bytes.iter().any(|&bytes| bytes > 0))
        .map(|bytes| Layer { name: "compacted, by bucket".to_owned(), colour: None, bytes });
    Ok(Timeline {
        range,
        events: states.iter().map(|state| state.at.event).collect(),
        times: states.iter().map(|state| state.at.ns).collect(),
        totals: states.iter().map(|state| state.total).collect(),
        layers: drawn.chain(merged_layer).collect(),
        lines: if by == Stacking::Growth { Vec::new() } else { lines(cx, axis) },
        steps: steps(cx, range),
        failures: failures(cx, range),
    })
}

impl Timeline {
    /// A timeline of sampled values, whose columns have no event numbers.
    pub fn of_layers(
        axis: Axis,
        layers: impl Iterator<Item = (String, Vec<u64>)>,
        lines: Vec<GaugeLine>,
    ) -> Self {
        let layer = |(at, (name, bytes)): (usize, (String, Vec<u64>))| {
            let bytes = bytes.into_iter().map(|bytes| bytes as i64).collect();
            Layer { name, colour: Some(at % COLOURS), bytes }
        };
        let layers = Vec::from_iter(layers.enumerate().map(layer));
        let total = |column| {
            layers.iter().fold(0, |sum, it: &Layer| i64::wrapping_add(sum, it.bytes[column]))
        };
        Self {
            range: axis.range,
            times: (0..axis.columns).map(|column| axis.start(column)).collect(),
            totals: (0..axis.columns).map(total).collect(),
            layers,
            lines,
            events: Vec::new(),
            steps: Vec::new(),
            failures: Vec::new(),
        }
    }
}

impl CompactedRange<'_> {
    /// Replaces the compacted columns, and returns the bytes of each that belong to no layer.
    fn fill(&self, states: &mut [State], layers: &Layers, by: Stacking, axis: Axis) -> Vec<i64> {
        let minima = (by == Stacking::Growth).then(|| self.minima(layers));
        let mut unlayered = vec![0; states.len()];
        for (column, state) in (0..axis.columns_before(self.until_ns)).zip(states) {
            if let Some(minima) = &minima {
                state.layers = minima(axis.start(column));
                state.total = state.layers.iter().fold(0, |sum, &bytes| bytes.wrapping_add(sum));
            } else {
                state.layers.fill(0);
                let max_bytes = self.max_live_bytes(axis.times(column)).unwrap_or(0);
                state.total = state.total.max(max_bytes as i64);
                unlayered[column] = state.total;
            }
        }
        unlayered
    }
}

fn plot(cx: &QueryContext<'_>, layers: &Layers, axis: Axis) -> Result<Vec<State>> {
    let (index, reader, range) = (cx.index, &cx.reader, axis.range);
    let spans = index.span_at(range.from)..=index.span_at(range.to);
    let level = |span: usize| {
        let span = &index.spans[span];
        axis.level_for(span.end.ns.saturating_sub(span.start.ns.max(index.start_ns)))
    };
    let mut to_replay = spans.clone().filter(|&span| level(span).is_none());
    let ends = [to_replay.next(), to_replay.next_back()].into_iter().flatten();
    let mut before = vec![SiteTotals::default(); index.sites.len()];
    reader.prefetch(ends, || reader.add_spans(0..*spans.start(), &mut before))?;

    let at = index.spans[*spans.start()].start;
    let now = State { at, total: 0, layers: vec![0; layers.names.len()] };
    let (counts, next_ns) = (cx.members(), range.from);
    let mut plotter = Plotter { axis, layers, counts, now, columns: Vec::new(), next_ns };
    before.iter().enumerate().for_each(|(site, totals)| plotter.add(site, totals.change.bytes));
    for span in spans {
        reader.with_series(span, level(span), |series| {
            let shown = series.iter().take_while(|(at, _)| at.ns <= range.to);
            shown.for_each(|(at, deltas)| plotter.step(at, deltas));
        })?;
    }
    plotter.reach(u64::MAX);
    Ok(plotter.columns)
}
