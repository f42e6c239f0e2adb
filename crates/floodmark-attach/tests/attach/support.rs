//! Builds and runs the programs in `programs/attach/`.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use floodmark_attach::{Error, Target};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Runs the rest of a command as the user nobody.
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// A folder that any user can read, with `./program` and `probe.so` in it.
pub struct Sandbox(TempDir);

/// A process that is killed when the test ends.
pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
    library: PathBuf,
}

/// Gives up a test that needs something this machine lacks, or fails it under `.ci/run`.
#[track_caller]
pub fn skip(missing: &str) {
    assert!(std::env::var_os("FLOODMARK_TEST_NO_SKIP").is_none(), "this test needs {missing}");
    eprintln!("skipped: needs {missing}");
}

pub fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip("root");
    }
    is_root
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let holds = (0..60_000).any(|_| {
        sleep(Duration::from_millis(1));
        condition()
    });
    assert!(holds, "it never happened");
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, words: &str) {
    let message = result.err().expect("it succeeded").to_string();
    assert!(message.contains(words), "{message}");
}

impl Sandbox {
    /// `arguments` are the program's sources and flags.
    pub fn with(arguments: &str) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        fs::set_permissions(sandbox.0.path(), Permissions::from_mode(0o755)).unwrap();
        sandbox.compile("probe.so", "probe.c -shared -fPIC");
        sandbox.compile("program", arguments);
        sandbox
    }

    #[track_caller]
    pub fn compile(&self, output: &str, arguments: &str) {
        self.compile_with("gcc", output, &format!("-pthread -rdynamic {arguments} -lm -ldl"));
    }

    #[track_caller]
    pub fn compile_with(&self, compiler: &str, output: &str, arguments: &str) {
        let mut command = Command::new(compiler);
        command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../programs/attach"));
        command.args(["-O2", "-w", "-o"]).arg(self.path(output)).args(arguments.split(' '));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces a shell with this command.
    pub fn spawn(&self, command: &str, variables: &[(&str, &OsStr)]) -> Running {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {command}")]).current_dir(self.0.path());
        shell.env("TMPDIR", self.0.path()).envs(variables.iter().copied());
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Running { child, output, library: self.path("probe.so") }
    }

    /// Spawns a program, and waits until it says that it is ready.
    #[track_caller]
    pub fn start(&self, command: &str) -> Running {
        let mut running = self.spawn(command, &[]);
        assert_eq!(running.line(), "ready");
        running
    }

    #[track_caller]
    pub fn start_blocked(&self, command: &str) -> Running {
        let running = self.start(command);
        running.await_state(&['S', 'Z']);
        running
    }

    /// Calls `function` from another process, which a prefix such as `AS_NOBODY` may start.
    /// That process prints a line that begins with `outcome:`.
    pub fn attacher(&self, prefix: &str, target: &Running, function: &str) -> Running {
        if !self.path("attacher").exists() {
            // Another user may be unable to reach the build folder. Copying in a child keeps the
            // file from being open for writing in the children of other tests.
            let mut copy = Command::new("cp");
            copy.arg(std::env::current_exe().unwrap()).arg(self.path("attacher"));
            assert!(copy.status().unwrap().success());
        }
        let request = format!("{} {function}", target.pid());
        let command =
            format!("{prefix} ./attacher --ignored --nocapture --exact support::attacher");
        self.spawn(&command, &[("ATTACH_REQUEST", request.as_ref())])
    }
}

#[test]
#[ignore = "the other process of `Sandbox::attacher`"]
fn attacher() {
    let Ok(request) = std::env::var("ATTACH_REQUEST") else { return };
    let (pid, function) = request.split_once(' ').unwrap();
    let (library, function) = (fs::canonicalize("probe.so").unwrap(), CString::new(function));
    let call = |target: Target| target.call(&library, &function.unwrap(), c"stay");
    match Target::open(pid.parse().unwrap()).and_then(call) {
        Ok(_) => println!("\noutcome: called"),
        Err(error) => println!("\noutcome: {error}"),
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn target(&self) -> Target {
        Target::open(self.pid()).unwrap()
    }

    pub fn call(&self, function: &CStr) -> Result<Duration, Error> {
        self.target().call(&self.library, function, c"called")
    }

    pub fn proc(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.pid())).unwrap()
    }

    #[track_caller]
    pub fn await_state(&self, states: &[char]) {
        eventually(|| self.proc("stat").rsplit_once(") ").unwrap().1.starts_with(states));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn send_line(&mut self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn outcome(mut self) -> String {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        lines.find(|line| line.starts_with("outcome:")).unwrap()
    }

    /// Checks its next line, and that it then exits with success.
    #[track_caller]
    pub fn ends_with(mut self, line: &str) {
        assert_eq!(self.line(), line);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
