//! The viewer's queries, asked of a PyTorch snapshot that has segments and a failure.

#![no_main]

use floodmark_format::Trace;
use floodmark_view::{Error, Query, Viewer};

const SNAPSHOT: &[u8] =
    include_bytes!("../../crates/floodmark-whatif/tests/fixtures/stand-in-holes-oom.pickle.gz");

fn open() -> Viewer<'static> {
    let trace: &'static dyn Trace = Box::leak(floodmark_interop::import_from(SNAPSHOT).unwrap());
    floodmark_fuzz::viewer(trace, 16)
}

thread_local! {
    static VIEWER: Viewer<'static> = open();
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(query) = serde_json::from_slice::<Query>(data) {
        let answer = VIEWER.with(|viewer| viewer.answer(&query));
        assert!(!matches!(answer, Err(Error::DamagedIndex | Error::Changed)));
    }
});
