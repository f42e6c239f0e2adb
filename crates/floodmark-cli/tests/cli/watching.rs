//! `top` and `run --metrics`, on a job that has done its work and waits.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::{Sandbox, fail, succeed, text};

/// A job of `rank.c`, which ends when this is dropped.
pub struct Job(pub Child);

impl Job {
    pub fn start(command: &mut Command) -> Self {
        command.envs([("WAIT", "1"), ("RANK", "3")]).stdin(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    /// Makes it keep this many more blocks of 256 KiB.
    pub fn grow(&mut self, blocks: usize) {
        self.0.stdin.as_mut().unwrap().write_all(&vec![0; blocks]).unwrap();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Reads until the text has `expected` in it.
#[track_caller]
pub fn wait_for(expected: &str, read: impl Fn() -> String) -> String {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let found = read();
        if found.contains(expected) {
            return found;
        }
        assert!(Instant::now() < deadline, "{expected} in {found}");
        thread::sleep(Duration::from_millis(100));
    }
}

fn get(address: &str, path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Starts a job, and returns the address of its metrics.
fn serving(sandbox: &Sandbox, command: &[&str]) -> (Job, String) {
    let mut job = Job::start(sandbox.floodmark(&["run", "--metrics", "0"]).args(command));
    let mut notes = BufReader::new(job.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let address = notes.find_map(|note| Some(note.split('/').nth(2)?.to_owned())).unwrap();
    (job, address)
}

#[test]
fn metrics_follow_a_rank_and_keep_its_workers_apart() {
    let sandbox = Sandbox::with("rank.c");
    let (mut job, address) = serving(&sandbox, &["./program", "10"]);
    assert!(address.starts_with("127.0.0.1:") && get(&address, "/").starts_with("HTTP/1.1 404"));
    job.grow(2);
    let sample = |name, process, value: u64| {
        format!(
            r#"floodmark_{name}{{pool="heap",device="cpu",rank="3",process="{process}"}} {value}"#
        ) + "\n"
    };
    wait_for(&sample("live_bytes", "rank", 42 << 18), || get(&address, "/metrics"));
    let metrics = wait_for(&sample("live_bytes", "helper", 0), || get(&address, "/metrics"));
    for expected in [
        sample("peak_bytes", "rank", 11 << 20),
        sample("allocations_total", "rank", 1 + 10 * 101 + 2),
        sample("peak_bytes", "helper", 21 << 20),
        "floodmark_recording_complete 1\n".to_owned(),
    ] {
        assert!(metrics.contains(&expected), "{expected} in {metrics}");
    }
}

#[test]
fn hundreds_of_processes_make_few_series_and_each_counts_once() {
    let sandbox = Sandbox::with("rank.c");
    sandbox.compile("marathon.c", "marathon", &[]);
    let script = "for r in $(seq 100 249); do RANK=$r ./program 1 < /dev/null; done; \
        read line; ./marathon 3000000 1; RANK=100 ./program 1 < /dev/null; read line";
    let (mut job, address) = serving(&sandbox, &["--max-size=16MiB", "sh", "-c", script]);
    let frees = || {
        let metrics = get(&address, "/metrics");
        let own =
            metrics.lines().filter(|line| line.starts_with("floodmark_frees_total{pool=\"heap"));
        assert!(own.clone().count() <= 2 * 65);
        let others = own.filter(|line| !line.contains("rank=\"3\""));
        let sum: u64 =
            others.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
        format!(" {sum} frees")
    };
    let of_runs = |runs: u64| format!(" {} frees", runs * (101 + 1));
    wait_for(&of_runs(150), frees);
    // By then the follower has let go of the oldest processes.
    thread::sleep(Duration::from_secs(3));
    assert_eq!(frees(), of_runs(150));
    // Compaction overtakes the follower, which then meets those processes again.
    job.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    wait_for(&of_runs(151), frees);
}

#[test]
fn a_port_that_is_taken_stops_the_run_before_it_starts() {
    let (sandbox, taken) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port().to_string();
    fail(&mut sandbox.run(&["--metrics", &port, "touch", "ran"]), 2, &[&port, "another port"]);
    assert!(!sandbox.path("ran").exists() && !sandbox.path("run.fmk").exists());
}

#[test]
fn top_prints_one_plain_screen_when_it_is_piped() {
    let sandbox = Sandbox::with("rank.c");
    fail(&mut sandbox.floodmark(&["top", "."]), 2, &["holds no recording"]);
    fail(&mut sandbox.floodmark(&["top", "program"]), 2, &["not a Floodmark recording"]);
    let mut job = Job::start(&mut sandbox.run(&["./program", "10", "\x1b[2J"]));
    job.grow(8);
    let top = || text(&sandbox.floodmark(&["top", "run.fmk"]).output().unwrap().stdout);
    let screen = wait_for("  8  keep_result (rank.c:", top);
    assert!(screen.starts_with("run.fmk · recording for") && !screen.contains('\x1b'), "{screen}");
    assert!(screen.contains("12.00 MiB  12.00 MiB") && screen.contains("(rank 3)"), "{screen}");
    drop(job);
    let screen = text(&succeed(&mut sandbox.floodmark(&["top", ".", "--by", "peak"])).stdout);
    assert!(screen.contains("ended after") && screen.contains("exit 0"), "{screen}");
}
