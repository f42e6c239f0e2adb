//! A range of time in columns, each of which shows the fullest instant in it.

use floodmark_format::{Gauge, Pool};
use serde_json::{Value, json};

use super::Scene;
use super::layers::Layers;
use crate::Result;
use crate::index::{Delta, Instant, Tally, WINDOWS};
use crate::query::{Range, Stacking};

const MOST_COLUMNS: usize = 8192;
const MOST_MARKS: usize = 200;

/// Divides a range into columns.
#[derive(Clone, Copy)]
struct Axis {
    range: Range,
    columns: usize,
}

impl Axis {
    fn nanos(self) -> u128 {
        u128::from(self.range.to - self.range.from) + 1
    }

    /// The first time in a column.
    fn start(self, column: usize) -> u64 {
        let offset = (self.nanos() * column as u128).div_ceil(self.columns as u128);
        self.range.from.saturating_add(offset.try_into().unwrap_or(u64::MAX))
    }

    /// The coarsest outline of a span that has a window for every two columns.
    fn outline_for(self, span_ns: u64) -> Option<usize> {
        let covered = u128::from(span_ns) * self.columns as u128 / self.nanos();
        WINDOWS.iter().rposition(|&windows| u128::from(windows) * 2 >= covered)
    }
}

/// One state of the subject.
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

pub fn timeline(scene: &Scene<'_>, by: Stacking, range: Range, columns: usize) -> Result<Value> {
    let range = Range { to: range.to.max(range.from), ..range };
    let most = (range.to - range.from).saturating_add(1).min(MOST_COLUMNS as u64) as usize;
    let axis = Axis { range, columns: columns.clamp(1, most) };
    let layers = scene.layers(by)?;
    let mut states = plot(scene, layers, axis)?;
    for state in &mut states {
        for &(inner, outer) in &layers.nested {
            state.layers[inner] = state.layers[inner].min(state.layers[outer]);
            state.layers[outer] = state.layers[outer].wrapping_sub(state.layers[inner]);
        }
    }

    let column = |of: &dyn Fn(&State) -> Value| Vec::from_iter(states.iter().map(of));
    let drawn = layers.names.iter().enumerate().filter_map(|(layer, name)| {
        let colour = Some(layer).filter(|layer| layer + 1 < layers.names.len());
        let is_used = colour.is_some() || states.iter().any(|state| state.layers[layer] != 0);
        let bytes = column(&|state| state.layers[layer].into());
        is_used.then(|| json!({ "name": name, "colour": colour, "bytes": bytes }))
    });
    Ok(json!({
        "range": range,
        "events": column(&|state| state.at.event.into()),
        "times": column(&|state| state.at.ns.into()),
        "totals": column(&|state| state.total.into()),
        "layers": Vec::from_iter(drawn),
        "lines": if by == Stacking::Growth { Vec::new() } else { lines(scene, axis) },
        "steps": steps(scene, range),
        "failures": failures(scene, range),
    }))
}

fn plot(scene: &Scene<'_>, layers: &Layers, axis: Axis) -> Result<Vec<State>> {
    let (index, reader, range) = (scene.index, &scene.reader, axis.range);
    let spans = index.span_at(range.from)..=index.span_at(range.to);
    let outline = |span: usize| {
        let span = &index.spans[span];
        axis.outline_for(span.end.ns.saturating_sub(span.start.ns.max(index.start_ns)))
    };
    let whole: Vec<_> = spans.clone().filter(|&span| outline(span).is_none()).collect();
    if let [first, .., last] = whole[..] {
        reader.prepare(first, last);
    }

    let at = index.spans[*spans.start()].start;
    let now = State { at, total: 0, layers: vec![0; layers.names.len()] };
    let (counts, next_ns) = (scene.members(), range.from);
    let mut plotter = Plotter { axis, layers, counts, now, columns: Vec::new(), next_ns };
    let mut before = vec![Tally::default(); index.sites.len()];
    reader.add_spans(0..*spans.start(), &mut before)?;
    before.iter().enumerate().for_each(|(site, tally)| plotter.add(site, tally.change.bytes));
    for span in spans {
        reader.with_series(span, outline(span), |series| {
            let shown = series.iter().take_while(|(at, _)| at.ns <= range.to);
            shown.for_each(|(at, deltas)| plotter.step(at, deltas));
        })?;
    }
    plotter.reach(u64::MAX);
    Ok(plotter.columns)
}

/// The gauges that say something of the subject. A pool lacking one takes its parent's.
fn lines(scene: &Scene<'_>, axis: Axis) -> Vec<Value> {
    let (pools, marks) = (&scene.names.pools, &scene.index.marks);
    let parent = |&pool: &usize| pools.iter().position(|(id, _)| Some(*id) == pools[pool].1.parent);
    let own = scene.subject.pools.iter().copied();
    let outward = own.flat_map(|pool| std::iter::successors(Some(pool), parent).take(pools.len()));
    let of_pools = |gauge| outward.clone().find_map(|pool| marks.line(gauge, Some(pool)));
    let is_host = scene.subject.pools.iter().any(|&pool| pools[pool].1.device == Pool::CPU);
    let of_host = |gauge| marks.line(gauge, None).filter(|_| is_host);
    let limits = [Gauge::AddressSpaceLimit, Gauge::CgroupLimit, Gauge::MachineMemory];
    let tightest = limits.into_iter().filter_map(of_host).min_by_key(|line| line[line.len() - 1].1);
    let reserved = match scene.subject.pools[..] {
        [pool] => marks.line(Gauge::Reserved, Some(pool)),
        _ => None,
    };
    let found = [
        ("reserved", reserved),
        ("RSS", of_host(Gauge::Rss)),
        ("device use", of_pools(Gauge::DeviceUse)),
        ("capacity", of_pools(Gauge::Capacity).or(tightest)),
    ];
    let line = |(name, points)| Some(json!({ "name": name, "bytes": greatest(points?, axis) }));
    found.into_iter().filter_map(line).collect()
}

/// A gauge's greatest value in each column, from its first reading on.
fn greatest(points: &[(u64, u64)], axis: Axis) -> Vec<Option<u64>> {
    let before = |column| points.partition_point(|&(ns, _)| ns < axis.start(column));
    let held = |column| &points[before(column).saturating_sub(1)..before(column + 1)];
    (0..axis.columns).map(|column| held(column).iter().map(|&(_, value)| value).max()).collect()
}

/// The ends of steps, or of every so many, and the end of the one that leaves the range.
fn steps(scene: &Scene<'_>, range: Range) -> Vec<Value> {
    let steps = &scene.index.marks.steps;
    let first = steps.partition_point(|&(_, ns)| ns < range.from);
    let end = (steps.partition_point(|&(_, ns)| ns <= range.to) + 1).min(steps.len());
    let stride = (end - first).div_ceil(MOST_MARKS).next_power_of_two();
    let shown = (first..end).filter(|at| (at + 1) % stride == 0).map(|at| steps[at]);
    shown.map(|(number, ns)| json!({ "number": number, "ns": ns })).collect()
}

fn failures(scene: &Scene<'_>, range: Range) -> Vec<Value> {
    let device = |pool: usize| &scene.names.pools[pool].1.device;
    let shown = scene.index.marks.failures.iter().rev().filter(|failure| {
        scene.subject.pools.iter().any(|&pool| device(pool) == device(failure.pool))
            && (range.from..=range.to).contains(&failure.at.ns)
    });
    let mark =
        |failure: &crate::index::Failure| json!({ "at": failure.at, "bytes": failure.bytes });
    shown.take(MOST_MARKS).map(mark).collect()
}
