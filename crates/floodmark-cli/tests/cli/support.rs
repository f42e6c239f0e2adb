//! Builds test programs, records them, and reads the JSON report.

use std::ffi::OsStr;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use floodmark_format::{Event, NoSymbols, Recording, Trace};
use serde_json::Value;
use tempfile::TempDir;

/// A folder that a test works in.
pub struct Sandbox(TempDir);

/// The test program of this name, in whichever folder of `programs/` has it.
pub fn source(name: &str) -> PathBuf {
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../programs");
    let paths = ["host", "gpu", "workloads"].map(|folder| programs.join(folder).join(name));
    paths.into_iter().find(|path| path.exists()).unwrap_or_else(|| panic!("no program {name}"))
}

/// Gives up a test that needs something this machine lacks. Under `.ci/run`, which installs
/// everything that the tests need, it fails the test instead.
#[track_caller]
pub fn skip(missing: &str) {
    assert!(std::env::var_os("FLOODMARK_TEST_NO_SKIP").is_none(), "this test needs {missing}");
    eprintln!("skipped: needs {missing}");
}

/// The interpreters that `FLOODMARK_TEST_PYTHONS` lists, as `PATH` lists folders, or `python3`.
pub fn pythons() -> Vec<PathBuf> {
    let listed = std::env::var_os("FLOODMARK_TEST_PYTHONS").unwrap_or_else(|| "python3".into());
    std::env::split_paths(&listed).collect()
}

/// A file among Debian's libraries.
pub fn library(name: &str) -> String {
    format!("/usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH)
}

pub fn is_free_threaded(python: &Path) -> bool {
    text(&succeed(Command::new(python).arg("-VV")).stdout).contains("free-threading")
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, text(&output.stderr));
    output
}

/// Checks the exit code, and that standard error holds each of `words`.
#[track_caller]
pub fn fail(command: &mut Command, code: i32, words: &[&str]) {
    let output = command.output().unwrap();
    let message = text(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// A sandbox with a C or C++ program built in it as `./program`.
    pub fn with(program: &str) -> Self {
        let sandbox = Self::new();
        sandbox.compile(program, "program", &[]);
        sandbox
    }

    pub fn compile(&self, name: &str, output: &str, flags: &[&str]) {
        let mut compiler = self.command(if name.ends_with(".cpp") { "g++" } else { "gcc" });
        compiler.args(["-O2", "-g", "-w", "-pthread", "-fomit-frame-pointer", "-o", output]);
        succeed(compiler.arg(source(name)).args(flags));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command.env("FLOODMARK", env!("CARGO_BIN_EXE_floodmark"));
        command
    }

    /// A shell script, in which `$FLOODMARK` is the command under test.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", script]);
        command
    }

    pub fn floodmark(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_floodmark"));
        command.args(arguments);
        command
    }

    /// `floodmark run` into a fresh `run.fmk`. Options may come before the command.
    pub fn run(&self, arguments: &[&str]) -> Command {
        let _ = fs::remove_file(self.path("run.fmk"));
        let mut command = self.floodmark(&["run", "--quiet", "-o", "run.fmk"]);
        command.args(arguments);
        command
    }

    /// Records a command that succeeds, and checks that the recording is clean.
    #[track_caller]
    pub fn record(&self, arguments: &[&str]) -> Report {
        succeed(&mut self.run(arguments));
        self.report().clean()
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        let output = succeed(&mut self.floodmark(&["report", "run.fmk", "--json", "--top", "0"]));
        Report(serde_json::from_slice(&output.stdout).unwrap())
    }

    pub fn recording(&self) -> Recording {
        Recording::open(&self.path("run.fmk"), &mut NoSymbols).unwrap()
    }

    #[track_caller]
    pub fn text_report(&self, options: &[&str]) -> String {
        text(&succeed(self.floodmark(&["report", "run.fmk"]).args(options)).stdout)
    }
}

/// The events of each process.
pub fn events(recording: &Recording) -> Vec<Vec<Event>> {
    let events_of = |process| {
        let mut all = Vec::new();
        let problems = recording.read(process, &mut |events| {
            all.extend_from_slice(events);
            ControlFlow::Continue(())
        });
        assert_eq!(problems, []);
        all
    };
    recording.catalog().process_ids().map(events_of).collect()
}

pub struct Report(pub Value);

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// A site's function names, innermost first, with `?` for those that have none.
pub fn functions(site: &Value) -> Vec<&str> {
    items(&site["stack"]).iter().map(|frame| frame["function"].as_str().unwrap_or("?")).collect()
}

impl Report {
    /// Checks what holds of every recording that lost nothing.
    #[track_caller]
    pub fn clean(self) -> Self {
        assert_eq!(
            (&self.0["complete"], items(&self.0["warnings"])),
            (&Value::Bool(true), &[][..])
        );
        for pool in items(&self.0["pools"]).iter().filter(|it| it["bundled"]["hidden"].is_null()) {
            let at_peak = items(&pool["sites"]).iter().map(|site| number(&site["bytes_at_peak"]));
            assert_eq!(at_peak.sum::<u64>(), number(&pool["peak_bytes"]));
            assert!(
                pool["unmatched_frees"] == 0 || pool["bundled"].is_object(),
                "{}",
                pool["name"]
            );
        }
        self
    }

    /// The first pool of this name.
    pub fn pool(&self, name: &str) -> &Value {
        items(&self.0["pools"]).iter().find(|pool| pool["name"] == name).unwrap()
    }

    /// The first ledger of this device.
    pub fn ledger(&self, device: &str) -> &Value {
        items(&self.0["ledgers"]).iter().find(|ledger| ledger["device"] == device).unwrap()
    }

    /// The sites, of any pool, whose stacks hold these functions in a row.
    pub fn sites(&self, calls: &[&str]) -> Vec<&Value> {
        let sites = items(&self.0["pools"]).iter().flat_map(|pool| items(&pool["sites"]));
        sites.filter(|site| functions(site).windows(calls.len()).any(|run| run == calls)).collect()
    }

    /// One figure, added up over [`Report::sites`].
    pub fn sum(&self, calls: &[&str], figure: &str) -> u64 {
        self.sites(calls).iter().map(|site| number(&site[figure])).sum()
    }

    pub fn allocations(&self, calls: &[&str]) -> u64 {
        self.sum(calls, "allocations")
    }

    pub fn warnings(&self) -> String {
        self.0["warnings"].to_string()
    }

    pub fn finding_kinds(&self) -> Vec<&str> {
        items(&self.0["findings"]).iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
    }
}
