//! heaptrack files.

use std::io::Write;

use proptest::prelude::*;

use crate::model::{Program, SITES, program, reported_sites};
use crate::{figures, fixture, report};

fn interpreted(program: &Program, version: u32) -> String {
    let mut lines = vec![format!("v 10400 {version}")];
    for site in 0..SITES {
        lines.push(if version < 3 { format!("s site{site}") } else { format!("s 5 site{site}") });
        lines.extend([format!("i 1000 0 {}", site + 1), format!("t {} 0", site + 1)]);
    }
    let mut classes = Vec::new();
    for step in &program.0 {
        let class = format!("{:x} {:x}", step.block.size, step.block.site + 1);
        if version > 0 && !classes.contains(&class) {
            lines.push(format!("a {class}"));
            classes.push(class.clone());
        }
        lines.push(match (classes.iter().position(|known| *known == class), step.allocates) {
            (Some(index), allocates) => format!("{} {index:x}", if allocates { '+' } else { '-' }),
            (None, true) => format!("+ {class} {:x}", step.block.address),
            (None, false) => format!("- {:x}", step.block.address),
        });
    }
    lines.join("\n") + "\n# strings: 4\n"
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn every_version_replays_to_the_programs_figures(program in program(), version in 0..4u32) {
        let report = report(interpreted(&program, version));
        prop_assert_eq!(figures(&report), program.figures());
        prop_assert_eq!(reported_sites(&report), program.sites_at_peak());
    }
}

/// heaptrack 1.4 recorded `grow.c`, and added 72,704 bytes of its own C++ runtime.
#[test]
fn a_real_file_and_its_raw_form_agree_with_the_source() {
    let (named, raw) = (report(fixture("grow.heaptrack")), report(fixture("grow-raw.heaptrack")));
    assert_eq!(figures(&named), [Some(8), Some(72_704 + 11_000), Some(4000)]);
    assert_eq!(figures(&raw), figures(&named));
    let [named, raw] = [&named, &raw].map(|report| &report["pools"][0]["sites"][1]["stack"][0]);
    assert_eq!((&named["function"], &named["line"]), (&"grow".into(), &5.into()));
    assert_eq!(raw["module"], "./grow");
}

#[test]
fn a_file_cut_short_is_read_as_far_as_it_goes() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(&fixture("grow.heaptrack")).unwrap();
    let file = encoder.finish().unwrap();
    let report = report(&file[..file.len() - 50]);
    assert_eq!(report["complete"], false);
    assert_eq!(figures(&report)[0], Some(8));
}

#[test]
fn a_raw_file_that_ends_within_a_line_is_incomplete() {
    let file = fixture("grow-raw.heaptrack");
    assert_eq!(report(&file)["complete"], true);
    assert_eq!(report(&file[..file.len() - 3])["complete"], false);
}

#[test]
fn a_command_line_may_hold_newlines() {
    let plain = interpreted(&Program(Vec::new()), 3);
    let command = "X python -c a=1\ns = 2\n\nprint(s)\nI 1000 5e26b9\n";
    let report = report(plain.replacen('\n', &format!("\n{command}"), 1));
    let expected = ["python", "-c", "a=1", "s", "=", "2", "print(s)"];
    assert_eq!(report["processes"][0]["command"], serde_json::json!(expected));
}
