//! A kill loses nothing, and a full disk loses only what it says.

use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{fs, thread};

use crate::support::{Sandbox, fail, number, skip, succeed, text};

/// `FLOODMARK_KILLS` sets how many.
#[test]
fn killing_the_whole_group_loses_no_call_that_had_returned() {
    let kills = std::env::var("FLOODMARK_KILLS").map_or(12, |count| count.parse().unwrap());
    let sandbox = Sandbox::with("heap.c");
    let returned = |kind: usize| -> u64 {
        let page = fs::read(sandbox.path("counters")).unwrap();
        let words = page.as_chunks::<8>().0;
        u64::from_le_bytes(words[kind]) + u64::from_le_bytes(words[16 + kind])
    };
    let mut seed = 1u64;
    for round in 0..kills {
        fs::write(sandbox.path("counters"), [0; 4096]).unwrap();
        let threads = 1 + round % 2;
        let mut command =
            sandbox.run(&["./program", "until_killed", "counters", "two"][..2 + threads as usize]);
        let child = command.stdout(std::process::Stdio::piped()).process_group(0).spawn().unwrap();
        while returned(0) == 0 {
            thread::sleep(Duration::from_micros(200));
        }
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        thread::sleep(Duration::from_micros((seed >> 33) % 40_000));
        // SAFETY: takes no pointer, and the group is the child's own.
        unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
        // The pipe closes when the program, and not only floodmark, is dead.
        child.wait_with_output().unwrap();
        // The kernel may drop floodmark's lock a little later.
        fs::File::open(sandbox.path("run.fmk")).and_then(|file| file.lock_shared()).unwrap();

        let report = sandbox.report();
        assert_eq!(report.0["complete"], true, "{}", report.warnings());
        let recorded = [report.allocations(&["counted"]), number(&report.pool("heap")["frees"])];
        for (kind, recorded) in recorded.into_iter().enumerate() {
            // Each thread may have been inside one more call.
            let allowed = returned(kind)..=returned(kind) + threads;
            assert!(allowed.contains(&recorded), "round {round}: {recorded} is not in {allowed:?}");
        }
    }
}

#[test]
fn the_program_and_its_recording_outlive_floodmark() {
    let sandbox = Sandbox::with("heap.c");
    assert_eq!(
        text(&sandbox.run(&["./program", "orphaned"]).output().unwrap().stdout),
        "finished\n"
    );
    let report = sandbox.report();
    assert_eq!(report.0["complete"], true);
    assert_eq!(report.allocations(&["orphaned"]), 300_000);
    assert_eq!(report.0["processes"][0]["exit_code"], 0);

    let spool = fs::read(sandbox.path("run.fmk")).unwrap();
    fs::write(sandbox.path("run.fmk"), &spool[..spool.len() / 2]).unwrap();
    let report = sandbox.report();
    assert!(report.0["complete"] == false && report.warnings().contains("cut short"));
}

#[test]
fn a_stalled_floodmark_catches_up() {
    let report = Sandbox::with("heap.c").record(&["./program", "stalled"]);
    assert_eq!(report.allocations(&["stalled"]), 900_000);
}

fn check_stopped_early(sandbox: &Sandbox, output: &std::process::Output) {
    assert!(text(&output.stdout).starts_with("checksum"));
    assert!(text(&output.stderr).contains("recording stopped"), "{}", text(&output.stderr));
    let report = sandbox.report();
    assert!(report.0["complete"] == false && report.warnings().contains("recording stopped"));
    assert!((10_000..1_000_000).contains(&report.allocations(&["leaf"])));
}

#[test]
fn at_a_file_size_limit_the_program_runs_on() {
    let sandbox = Sandbox::with("churn.c");
    let script = "$FLOODMARK run -q true && ulimit -f 4000 && $FLOODMARK run -q -o run.fmk -- ./program 1000000 2";
    check_stopped_early(&sandbox, &succeed(&mut sandbox.shell(script)));
}

#[test]
fn recording_stops_before_the_disk_is_full() {
    let sandbox = Sandbox::with("churn.c");
    let on_small_disk = |script: &str| {
        let mut command = sandbox.command("unshare");
        let mount = "mkdir -p disk && mount -t tmpfs -o size=3m tmpfs disk";
        command.args(["--map-root-user", "--mount", "sh", "-ec", &format!("{mount}; {script}")]);
        command
    };
    if !on_small_disk("true").output().is_ok_and(|output| output.status.success()) {
        return skip("a mount namespace, for a small disk");
    }
    let script = "$FLOODMARK run -q -o disk/run.fmk -- ./program 1000000 1; \
        head -c 100000 /dev/zero > disk/checkpoint; cp disk/run.fmk .";
    check_stopped_early(&sandbox, &succeed(&mut on_small_disk(script)));

    let script = "cat /dev/zero > disk/filler || $FLOODMARK run -o disk/run.fmk -- touch started";
    fail(&mut on_small_disk(script), 2, &["disk/run.fmk", "free some space"]);
    assert!(!sandbox.path("started").exists());
}
