//! Libraries that are loaded in unusual ways, that are old, or whose hooks are silent.

use crate::support::{Sandbox, number, source, succeed, text};

const MIB: u64 = 1 << 20;

#[test]
fn a_library_with_deep_binding_is_recorded() {
    let sandbox = Sandbox::with("deep_binding.c");
    sandbox.compile("deep_binding.c", "plugin.so", &["-DPLUGIN", "-shared", "-fPIC"]);
    for command in [&["./program"][..], &["./program", "lazy"]] {
        let report = sandbox.record(command);
        assert_eq!(report.sum(&["early_site"], "allocated_bytes"), MIB);
        let figures = ["allocated_bytes", "bytes_at_end"];
        assert_eq!(figures.map(|it| report.sum(&["plugin_site"], it)), [32 * MIB, 2 * MIB]);
    }
}

#[test]
fn such_a_library_keeps_its_own_allocator_and_is_named() {
    let sandbox = Sandbox::with("deep_binding.c");
    sandbox.compile("deep_binding.c", "own.so", &["-DALLOCATOR", "-shared", "-fPIC"]);
    sandbox.compile("deep_binding.c", "plugin.so", &["-DPLUGIN", "-shared", "-fPIC", "./own.so"]);
    for command in [&["./program"][..], &["./program", "lazy"]] {
        assert_eq!(text(&succeed(&mut sandbox.run(command)).stdout), "mmf");
        assert!(sandbox.report().warnings().contains("heap blocks of ./plugin.so are not"));
    }
}

#[test]
fn a_heap_without_mallinfo2_has_its_reserved_bytes() {
    let sandbox = Sandbox::with("large_heap.c");
    sandbox.compile("old_glibc.c", "old.so", &["-shared", "-fPIC"]);
    let output = succeed(sandbox.run(&["./program"]).env("LD_PRELOAD", sandbox.path("old.so")));
    let expected: u64 = text(&output.stdout).parse().unwrap();
    assert!(expected > 5 << 30);
    assert_eq!(number(&sandbox.report().clean().pool("heap")["peak_reserved_bytes"]), expected);
}

#[test]
fn modules_or_parameters_that_cannot_be_read_give_a_warning() {
    let (sandbox, script) = (Sandbox::new(), source("silent_modules.py"));
    sandbox.compile("silent_modules.c", "libtorch_cpu.so", &["-shared", "-fPIC"]);
    let facts = ["modules and their parameters", "roles of parameters and buffers"];
    for (mode, expected) in
        [("usual", [false, false]), ("renamed", [true, false]), ("opaque", [false, true])]
    {
        succeed(sandbox.run(&["python3"]).arg(&script).arg(mode));
        let warnings = sandbox.report().warnings();
        assert_eq!(facts.map(|it| warnings.contains(it)), expected, "{mode}: {warnings}");
    }
}

#[test]
fn a_library_that_starts_before_the_c_library_is_recorded() {
    let sandbox = Sandbox::new();
    sandbox.compile("without_libc.c", "early.so", &["-shared", "-fPIC", "-nostdlib"]);
    sandbox.compile("lifecycle.c", "program", &["-Wl,--no-as-needed", "-lc", "./early.so"]);
    let report = sandbox.record(&["./program", "exit", "1"]);
    assert_eq!(report.sum(&["early_site"], "allocated_bytes"), MIB);
}
