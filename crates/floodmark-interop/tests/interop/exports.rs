//! Exports, read back here. `.ci/full.d/interop.sh` has their real consumers read them.

use floodmark_analysis::window::{Bound, Window};
use floodmark_format::{EventKind, Tag, Trace};
use floodmark_interop::export::{self, Selection, Table, TableFormat};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::model::{Block, Program, Step, program, reported_sites};
use crate::{figures, fixture, report, report_on};

fn written<T>(
    trace: &dyn Trace,
    write: impl FnOnce(&Selection<'_>, &mut Vec<u8>) -> Result<T, export::ExportError>,
) -> Vec<u8> {
    let mut out = Vec::new();
    write(&Selection::new(trace, |_| true), &mut out).unwrap();
    out
}

fn blocks_csv(trace: &dyn Trace) -> String {
    String::from_utf8(written(trace, |all, out| {
        export::table(all, Table::Blocks, TableFormat::Csv, out)
    }))
    .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn pprof_and_snapshots_read_back_the_same(program in program()) {
        let trace = program.trace();
        let pprof = written(&trace, |all, out| export::pprof(all, out));
        for file in [pprof, written(&trace, |all, out| export::torch_snapshot(all, out))] {
            let report = report(file);
            prop_assert_eq!(figures(&report), program.figures());
            prop_assert_eq!(reported_sites(&report), program.sites_at_peak());
            prop_assert_eq!(&report["complete"], true);
        }
    }

    #[test]
    fn a_range_is_as_if_recorded_alone(program in program(), a: Index, b: Index) {
        let mut ends = [a, b].map(|end| end.index(program.0.len()));
        ends.sort_unstable();
        let (trace, expected) = (program.trace(), program.figures_of(ends[0]..ends[1] + 1));
        let [from, until] = ends.map(|end| Some(Bound::Time(end as u64 * 1000)));
        let window = Window::new(Box::new(&trace), from, until).unwrap();
        prop_assert_eq!(figures(&report_on(&window)), expected);
        prop_assert_eq!(figures(&report(written(&window, |all, out| export::torch_snapshot(all, out)))), expected);
    }

    #[test]
    fn rows_and_folded_lines_add_up(program in program()) {
        let csv = blocks_csv(&program.trace());
        let rows: Vec<Vec<&str>> = csv.lines().map(|line| line.split(',').collect()).collect();
        let column = |name| rows[0].iter().position(|found| *found == name).unwrap();
        let bytes = |flag| {
            let flagged = rows.iter().filter(|row| row[column(flag)] == "true");
            Some(flagged.map(|row| row[column("size_bytes")].parse::<u64>().unwrap()).sum())
        };
        prop_assert_eq!([Some(rows.len() as u64 - 1), bytes("live_at_peak"), bytes("live_at_end")], program.figures());

        let held = program.sites_at_peak().into_iter().enumerate().filter(|&(_, bytes)| bytes > 0);
        let expected: String = held.map(|(site, bytes)| format!("[heap on cpu];site{site} (a.py:1) {bytes}\n")).collect();
        prop_assert_eq!(written(&program.trace(), |all, out| export::folded(all, None, out)), expected.into_bytes());
    }
}

#[test]
fn a_snapshot_survives_a_round_trip_with_its_segments() {
    let original = floodmark_interop::import_from(&*fixture("protocol-5.pickle")).unwrap();
    let copy = report(written(&*original, |all, out| export::torch_snapshot(all, out)));
    for figure in ["allocations", "frees", "peak_bytes", "peak_reserved_bytes", "fragmentation"] {
        assert_eq!(copy["pools"][0][figure], report_on(&*original)["pools"][0][figure], "{figure}");
    }
}

#[test]
fn memory_that_a_profile_never_showed_has_room_in_a_snapshot() {
    let original = floodmark_interop::import_from(&*fixture("profiler.json")).unwrap();
    let copy = report(written(&*original, |all, out| export::torch_snapshot(all, out)));
    assert_eq!(copy["pools"][1]["end_bytes"], 12_288);
    assert_eq!(copy["pools"][1]["end_reserved_bytes"], 12_288);
}

#[test]
fn a_hostile_label_stays_text() {
    let mut trace =
        Program(vec![Step { allocates: true, block: Block { address: 0, size: 8, site: 0 } }])
            .trace();
    let tag = trace
        .catalog
        .tags
        .intern(Tag { label: Some("=1;\"x\"\nroot 99".into()), ..Tag::default() });
    let EventKind::Alloc(block) = &mut trace.events[0][0].kind else { unreachable!() };
    block.tag = tag;
    assert!(blocks_csv(&trace).contains(",\"'=1;\"\"x\"\"\nroot 99\","));
    let folded = written(&trace, |all, out| export::folded(all, None, out));
    assert_eq!(folded, b"[heap on cpu];site0 (a.py:1);[=1,\"x\" root_99] 8\n");
}

#[test]
fn totals_alone_are_not_passed_off_as_a_timeline() {
    let dhat = floodmark_interop::import_from(&*fixture("grow-dhat.json")).unwrap();
    let error = export::perfetto(&Selection::new(&*dhat, |_| true), &mut Vec::new()).unwrap_err();
    assert!(error.to_string().contains("no timeline"));
    assert!(Window::new(dhat, None, Some(Bound::Time(1))).is_err());
}
