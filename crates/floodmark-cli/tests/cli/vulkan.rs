//! Vulkan programs, on Mesa's software driver. They need `libvulkan-dev`, `mesa-vulkan-drivers`
//! and `vulkan-validationlayers`, and skip where those are missing.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Sandbox, items, number, skip, succeed, text};

const MIB: u64 = 1 << 20;
const DRIVER: &str = "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json";
const VALIDATION: &str = "/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json";

fn program() -> Option<Sandbox> {
    let needs = [DRIVER, VALIDATION, "/usr/include/vulkan/vulkan.h"];
    if let Some(missing) = needs.iter().find(|path| !Path::new(path).exists()) {
        skip(missing);
        return None;
    }
    let sandbox = Sandbox::new();
    sandbox.compile("vulkan_calls.c", "program", &["-lvulkan"]);
    Some(sandbox)
}

fn in_software(command: &mut Command) -> &mut Command {
    command.env("VK_ICD_FILENAMES", DRIVER)
}

#[test]
fn aliases_count_once_and_use_counts_at_submission() {
    let Some(sandbox) = program() else { return };
    succeed(in_software(&mut sandbox.run(&["./program"])));
    let report = sandbox.report().clean();
    let pool = report.pool("vulkan");
    let figures = ["peak_bytes", "end_bytes", "peak_reserved_bytes"];
    assert_eq!(figures.map(|name| number(&pool[name]) / MIB), [27, 21, 64]);
    let sizes = |site: &Value| ["bytes_at_peak", "bytes_at_end"].map(|n| number(&site[n]) / MIB);
    let sites = items(&pool["sites"]).iter().map(|site| json!([site["label"], sizes(site)]));
    let expected = json!([
        ["first", [8, 0]],
        ["vertices", [7, 7]],
        ["unsubmitted", [5, 5]],
        ["described", [3, 3]],
        ["alias", [2, 4]],
        ["target", [2, 2]],
    ]);
    assert_eq!(sites.collect::<Value>(), expected);

    let unused = items(&report.0["findings"]).iter().filter(|finding| finding["kind"] == "unused");
    let savings: Vec<_> = unused.map(|finding| number(&finding["saving_bytes"]) / MIB).collect();
    assert_eq!(savings, [8, 5], "only `first` and `unsubmitted` are known to be unused");
    let ledger = report.ledger("vulkan:0");
    assert_eq!(
        (&ledger["copies"][0]["bytes"], &ledger["is_on_host"]),
        (&json!(10 * MIB), &json!(true))
    );
}

#[test]
fn a_limit_shrinks_the_heap() {
    let Some(sandbox) = program() else { return };
    let mut run = sandbox.run(&["--limit", "vulkan:0=70MiB", "./program", "fill"]);
    assert_eq!(text(&in_software(&mut run).output().unwrap().stdout), "70 4\n");
    let report = sandbox.report().clean();
    assert_eq!(report.pool("vulkan")["ooms"][0]["verdict"], "leak");
    assert!(sandbox.text_report(&[]).contains("cache"));
}

#[test]
fn the_users_own_layers_stay_and_find_nothing_wrong() {
    let Some(sandbox) = program() else { return };
    let mut run = sandbox.run(&["./program"]);
    run.env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation").env("VK_LOADER_DEBUG", "layer");
    run.env("VK_LAYER_PATH", Path::new(VALIDATION).parent().unwrap());
    let output = succeed(in_software(&mut run));
    assert!(
        text(&output.stderr).contains(r#"Inserted device layer "VK_LAYER_KHRONOS_validation""#)
    );
    assert_eq!(text(&output.stdout), "");
    assert!(sandbox.text_report(&[]).contains("Peak on vulkan:0: 27.00 MiB"));
}

#[test]
fn the_doctor_tests_the_device() {
    let Some(sandbox) = program() else { return };
    let page = text(&succeed(in_software(&mut sandbox.floodmark(&["doctor"]))).stdout);
    assert!(page.contains("vulkan:0  llvmpipe") && page.contains("vkCmdCopyBuffer"), "{page}");
}

#[test]
fn a_loader_that_will_not_load_the_layer_gets_a_warning() {
    let Some(sandbox) = program() else { return };
    succeed(in_software(&mut sandbox.run(&["env", "-u", "VK_INSTANCE_LAYERS", "./program"])));
    assert!(sandbox.report().warnings().contains("not given the VK_INSTANCE_LAYERS"));

    // Any library that does not know VK_ADD_LAYER_PATH serves as an old loader.
    sandbox.compile("plugin.c", "libvulkan.so.1", &["-DPADDING=1", "-shared", "-fPIC"]);
    let with_it = || {
        let mut run = sandbox.run(&["true"]);
        run.env("LD_PRELOAD", sandbox.path("libvulkan.so.1"));
        run
    };
    succeed(&mut with_it());
    assert!(sandbox.report().warnings().contains("older than 1.3.207"));
    succeed(with_it().env("VK_LAYER_PATH", "."));
    sandbox.report().clean();
}
