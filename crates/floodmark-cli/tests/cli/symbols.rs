//! Frames get names, files and lines, which stay with the recording.

use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, functions, items, source, succeed};

fn line_of(file: &str, code: &str) -> usize {
    fs::read_to_string(source(file)).unwrap().lines().position(|line| line.contains(code)).unwrap()
        + 1
}

fn frame<'a>(site: &'a Value, name: &str) -> &'a Value {
    let at = functions(site).iter().position(|function| function.contains(name));
    &items(&site["stack"])[at.unwrap_or_else(|| panic!("{name} in {:?}", functions(site)))]
}

#[test]
fn rust_in_both_manglings_survives_panics_and_backtraces() {
    let sandbox = Sandbox::new();
    for mangling in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let mut rustc = sandbox.command("rustc");
        succeed(
            rustc
                .args(["-O", "-g", "--edition=2024", "-o", "program"])
                .args(mangling)
                .arg(source("panics.rs")),
        );
        let report = sandbox.record(&["--check-stacks", "./program"]);
        assert_eq!(report.allocations(&["panics::steady"]), 100_000);

        let site = report.sites(&["panics::load"])[0];
        let inlined = frame(site, "::with_rows");
        assert!(inlined["function"].as_str().unwrap().contains("panics::Table<"));
        assert_eq!(inlined["kind"], "inlined");
        assert_eq!(inlined["line"], line_of("panics.rs", "Vec::with_capacity"));
        let lead = format!("panics::Table::with_rows  panics.rs:{}", inlined["line"]);
        assert!(sandbox.text_report(&[]).contains(&lead));
    }
}

#[test]
fn cpp_has_inlined_frames_and_the_users_line_leads() {
    let sandbox = Sandbox::with("objects.cpp");
    let report = sandbox.record(&["./program"]);
    let site = &report.pool("heap")["sites"][0];
    assert_eq!(
        frame(site, "store::Cache<int>::grow")["line"],
        line_of("objects.cpp", "items.reserve")
    );
    assert_eq!(frame(site, "store::fill()")["line"], line_of("objects.cpp", "cache.grow"));
    assert!(sandbox.text_report(&[]).contains("store::Cache::grow  objects.cpp:"));
}

#[test]
fn a_stripped_program_uses_its_debug_file_or_shows_offsets() {
    let sandbox = Sandbox::new();
    sandbox.compile("lifecycle.c", "program", &["-Wl,--build-id=0xabcdef01"]);
    let innermost = |setup: &str| {
        succeed(&mut sandbox.shell(setup));
        succeed(sandbox.run(&["./program", "exit", "1000"]).env("FLOODMARK_DEBUG_DIRS", "symbols"));
        sandbox.report().clean().pool("heap")["sites"][0]["stack"][0].clone()
    };
    let whole = innermost("true");
    assert_eq!(whole["function"], "parent_site");
    let by_link = "objcopy --only-keep-debug --compress-debug-sections program program.debug \
        && objcopy --strip-all --add-gnu-debuglink=program.debug program";
    assert_eq!(innermost(by_link), whole);
    let by_build_id =
        "mkdir -p symbols/.build-id/ab && mv program.debug symbols/.build-id/ab/cdef01.debug";
    assert_eq!(innermost(by_build_id), whole);

    let stripped = innermost("rm -r symbols");
    assert!(stripped["function"].is_null() && stripped["line"].is_null());
    assert_eq!((&stripped["module"], &stripped["offset"]), (&whole["module"], &whole["offset"]));
    let page = sandbox.text_report(&[]);
    assert!(page.contains(&format!("program+{:#x}", whole["offset"].as_u64().unwrap())));
    assert!(page.contains("record a build that is not stripped"), "{page}");
}

#[test]
fn names_are_stored_once_per_address_and_outlive_the_program() {
    let sandbox = Sandbox::with("lifecycle.c");
    succeed(&mut sandbox.run(&["./program", "exit", "200000"]));
    fs::remove_file(sandbox.path("program")).unwrap();
    assert_eq!(sandbox.report().clean().allocations(&["parent_site", "main"]), 200_000);
    assert!(fs::metadata(sandbox.path("run.fmk")).unwrap().len() < 50_000);
}

#[test]
fn a_rebuilt_program_lends_no_wrong_names() {
    let sandbox = Sandbox::with("lifecycle.c");
    sandbox.compile("heap.c", "other", &[]);
    succeed(&mut sandbox.run(&["sh", "-c", "./program exit 5000 && mv other program"]));
    let report = sandbox.report();
    assert!(report.warnings().contains("has been rebuilt"));
    let pools = items(&report.0["pools"]);
    let site = pools.iter().map(|pool| &pool["sites"][0]).find(|site| site["allocations"] == 5000);
    assert_eq!(functions(site.unwrap())[0], "?");
}

#[test]
fn a_file_whose_build_id_is_in_no_segment_is_still_named() {
    const PT_NOTE: [u8; 4] = 4u32.to_le_bytes();
    let sandbox = Sandbox::with("large_heap.c");
    let mut file = fs::read(sandbox.path("program")).unwrap();
    let count = usize::from(file[56]);
    for header in file[64..].chunks_mut(56).take(count).filter(|it| it.starts_with(&PT_NOTE)) {
        header[0] = 0;
    }
    fs::write(sandbox.path("program"), file).unwrap();
    assert_eq!(sandbox.record(&["./program"]).allocations(&["take"]), 1000);
}

#[test]
fn a_program_that_is_given_to_the_loader_has_its_own_names() {
    let loader = if cfg!(target_arch = "x86_64") {
        "/lib64/ld-linux-x86-64.so.2"
    } else {
        "/lib/ld-linux-aarch64.so.1"
    };
    let report = Sandbox::with("lifecycle.c").record(&[loader, "./program", "exit", "1000"]);
    assert_eq!(report.allocations(&["parent_site", "main"]), 1000);
}
