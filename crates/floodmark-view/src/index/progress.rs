//! How far indexing has come, and a preview of the process that is being read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use floodmark_analysis::replay::ProcessState;
use floodmark_format::{Catalog, ProcessId};
use serde_json::{Value, json};

use crate::answer::{Axis, greatest};
use crate::query::Range;
use crate::schema::{self, GaugeLine, Timeline};

const COLUMNS: usize = 512;

/// Shared between the thread that indexes and those that tell how far it is.
#[derive(Debug, Default)]
pub struct Progress {
    /// The events that have been indexed.
    pub done: AtomicU64,
    /// The events of all sources.
    pub(crate) all: AtomicU64,
    preview: Mutex<Option<Preview>>,
}

#[derive(Debug)]
struct Preview {
    name: String,
    range: Range,
    /// The sampled RSS of the whole run, which needs no replay.
    resident: Vec<(u64, u64)>,
    /// Each device's live bytes at the end of each span so far.
    devices: Vec<(String, Vec<(u64, u64)>)>,
}

impl Progress {
    /// The progress and the preview, in the JSON that the page expects.
    pub fn json(&self) -> Value {
        let preview = self.preview();
        json!(schema::Progress {
            done: self.done.load(Relaxed),
            all: self.all.load(Relaxed),
            process: preview.as_ref().map(|it| it.name.clone()),
            preview: preview.as_ref().map(Preview::timeline),
        })
    }

    pub(crate) fn restart(&self, events: u64) {
        self.done.store(0, Relaxed);
        self.all.store(events, Relaxed);
        *self.preview() = None;
    }

    /// Begins the preview of a process, if its length is known.
    pub(super) fn begin(&self, catalog: &Catalog, id: ProcessId) {
        let process = &catalog.processes[id.index()];
        let last_sample_ns = catalog.host_samples.last().map(|sample| sample.time_ns);
        let end_ns = process.end_ns.or(last_sample_ns);
        let own = catalog.host_samples.iter().filter_map(|sample| {
            Some((sample.time_ns, sample.member(process.pid?)?.anonymous_bytes))
        });
        *self.preview() = end_ns.map(|to| Preview {
            name: floodmark_analysis::host::name_of(catalog, id),
            range: Range { from: process.start_ns, to },
            resident: own.collect(),
            devices: Vec::new(),
        });
    }

    pub(super) fn reach(&self, state: &ProcessState) {
        let Some(Preview { devices, .. }) = &mut *self.preview() else { return };
        for (at, device) in state.devices.iter().enumerate() {
            if at == devices.len() {
                devices.push((device.name.clone(), Vec::new()));
            }
            devices[at].1.push((state.now.time_ns, device.live.bytes));
        }
    }

    fn preview(&self) -> MutexGuard<'_, Option<Preview>> {
        self.preview.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Preview {
    fn timeline(&self) -> Timeline {
        let axis = Axis::new(self.range, COLUMNS);
        let so_far = |(device, points): &(String, Vec<(u64, u64)>)| {
            let read = axis.columns_before(points.last().map_or(0, |&(ns, _)| ns));
            let bytes = greatest(points, axis).into_iter().enumerate();
            let bytes = bytes.map(|(column, bytes)| bytes.filter(|_| column < read).unwrap_or(0));
            (format!("live on {device}"), bytes.collect())
        };
        let resident = (!self.resident.is_empty()).then(|| GaugeLine {
            name: "RSS".to_owned(),
            is_sampled: true,
            bytes: greatest(&self.resident, axis),
        });
        Timeline::of_layers(axis, self.devices.iter().map(so_far), Vec::from_iter(resident))
    }
}
