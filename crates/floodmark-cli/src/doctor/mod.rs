//! `floodmark doctor`: records this executable while it makes known allocations, on the host and on
//! each GPU, and compares the recording with the calls that it logged.

mod driver;
mod host;
mod log;
mod verdict;
mod vulkan;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use crate::input::Input;
use crate::output;
use crate::run::{self, Destination};
use crate::text::{BOLD, CAUTION, DIM, PLAIN, Page};
use log::{CallLog, DeviceInfo};

#[derive(clap::Args)]
pub struct Args {
    /// Print the devices of this back end
    #[arg(long, hide = true)]
    list: Option<String>,
    /// Run as the recorded program, on this device
    #[arg(long, hide = true, requires = "notes")]
    probe: Option<String>,
    /// The file in which the recorded program logs its calls
    #[arg(long, hide = true)]
    notes: Option<PathBuf>,
}

/// Each back end, with the hardware that it was tested on.
const BACK_ENDS: [(&str, &str); 3] = [
    ("cuda", "hardware-tested on NVIDIA H100 and H200"),
    ("hip", "tested only on a mock runtime, so please report this result"),
    ("vulkan", "hardware-tested on an NVIDIA H100"),
];

pub fn main(args: Args) -> Result<ExitCode> {
    if let Some(back_end) = args.list {
        output::print_json(&list(&back_end).map_err(|error| format!("{error:#}")))?;
    } else if let Some((device, path)) = args.probe.zip(args.notes) {
        let mut log = CallLog::default();
        log.error = probe(&device, &mut log).err().map(|error| format!("{error:#}"));
        fs::write(path, serde_json::to_vec(&log)?)?;
    } else {
        return examine_all();
    }
    Ok(ExitCode::SUCCESS)
}

fn list(back_end: &str) -> Result<Vec<DeviceInfo>> {
    match back_end {
        "cuda" => driver::CUDA.list(),
        "hip" => driver::HIP.list(),
        "vulkan" => vulkan::list(),
        _ => bail!("there is no back end called {back_end}"),
    }
}

fn probe(device: &str, log: &mut CallLog) -> Result<()> {
    match device.split_once(':') {
        Some(("cuda", number)) => driver::CUDA.probe(number.parse()?, log),
        Some(("hip", number)) => driver::HIP.probe(number.parse()?, log),
        Some(("vulkan", number)) => vulkan::probe(number.parse()?, log),
        _ => host::probe(log),
    }
}

fn examine_all() -> Result<ExitCode> {
    let program = std::env::current_exe().context("cannot find this executable")?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
    let mut page = Page::default();
    page.line(BOLD, format_args!("floodmark {}", env!("CARGO_PKG_VERSION")));
    let mut passed = examine(&mut page, scratch.path(), &host::describe());

    for (back_end, history) in BACK_ENDS {
        match find(&program, back_end) {
            Ok(devices) => {
                for device in devices {
                    passed &= examine(&mut page, scratch.path(), &device);
                    page.line(DIM, format_args!("  This back end is {history}."));
                }
            }
            Err(error) => page.section().line(DIM, format_args!("{back_end}: none ({error:#})")),
        }
    }
    page.section().sentence(
        DIM,
        "",
        "Metal is not recorded at the driver. A program that uses it can report its \
         pools through the floodmark library.",
    );
    match passed {
        true => page.section().line(BOLD, "Every check passed."),
        false => page.section().line(CAUTION.bold(), "A check failed. Please report all of this."),
    }
    output::print(&page)?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Lists devices in a child process, since a broken driver may crash it.
fn find(program: &Path, back_end: &str) -> Result<Vec<DeviceInfo>> {
    let output = Command::new(program).args(["doctor", "--list", back_end]).output()?;
    ensure!(output.status.success(), "its driver crashed when asked, with {}", output.status);
    let answer: Result<Vec<DeviceInfo>, String> = serde_json::from_slice(&output.stdout)?;
    let devices = answer.map_err(anyhow::Error::msg)?;
    ensure!(!devices.is_empty(), "its driver lists no device");
    Ok(devices)
}

/// Returns whether every check passed.
fn examine(page: &mut Page, scratch: &Path, found: &DeviceInfo) -> bool {
    page.section().put(BOLD, &found.device).line(PLAIN, format_args!("  {}", found.description));
    let checks = match record(scratch, &found.device) {
        Ok((input, log)) => verdict::compare(&input, &found.device, &log),
        Err(error) => vec![verdict::Check::failed("recording", format!("{error:#}"))],
    };
    let mut rows = vec![["check", "result", "figures"].map(String::from).to_vec()];
    rows.extend(checks.iter().map(verdict::Check::row));
    page.table(&rows, &[0, 1, 2]);
    checks.iter().all(|check| check.passed != Some(false))
}

fn record(scratch: &Path, device: &str) -> Result<(Input, CallLog)> {
    let log = scratch.join(device).with_extension("json");
    let words = ["floodmark", "doctor", "--probe", device, "--notes"].map(OsString::from);
    let arguments: Vec<_> = words.into_iter().chain([log.clone().into()]).collect();
    let destination =
        Destination { output: Some(log.with_extension("fmk")), force: false, spool: None };
    Ok((
        run::record_self("the test program", &arguments, &destination)?,
        serde_json::from_slice(&fs::read(log)?)?,
    ))
}
