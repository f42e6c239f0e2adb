//! The index's answers against a plain replay, which keeps everything and skips nothing.

mod caching;
mod instants;
mod ranges;
mod traces;

use floodmark_format::Trace;
use floodmark_view::{Options, Progress, Run, Source, Viewer};
use serde_json::{Value, json};

/// With spans so short that a small trace has dozens.
fn viewer(trace: &dyn Trace, span_events: u64) -> Viewer<'_> {
    let progress = Progress::default();
    let mut options = Options::new(&progress);
    options.span_events = span_events;
    open(Source::new("trace".to_owned(), trace), &options)
}

fn open<'a>(source: Source<'a>, options: &Options<'_>) -> Viewer<'a> {
    let name = source.name.clone();
    Viewer::new(vec![Run { name, sources: vec![source], problems: Vec::new() }], options)
}

/// Asks about one subject of the first process, for all rows.
fn try_ask(viewer: &Viewer<'_>, subject: usize, mut query: Value) -> Result<Value, String> {
    query["process"] = 0.into();
    query["subject"] = subject.into();
    if query["rows"].is_null() {
        query["rows"] =
            json!({ "search": "", "sort": "bytes", "ascending": false, "limit": 10_000 });
    }
    viewer.answer(&serde_json::from_value(query).unwrap()).map_err(|error| error.to_string())
}

#[track_caller]
fn ask(viewer: &Viewer<'_>, subject: usize, query: Value) -> Value {
    try_ask(viewer, subject, query).unwrap()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}
