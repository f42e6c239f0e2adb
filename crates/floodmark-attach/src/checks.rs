//! The refusals that need no thread to be stopped.

use std::fs::File;
use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use crate::image::{Image, Memory, Role};
use crate::process::{Process, Status};
use crate::{Error, arch};

/// Finds the process, and checks that it can be made to load a library.
pub fn check(pid: u32) -> Result<Process, Error> {
    let process = Process::find(pid).ok_or(Error::NoSuchProcess(pid))?;
    if process.is_kernel_thread() {
        return Err(Error::KernelThread(pid));
    }
    if process.has_ended() {
        return Err(Error::Zombie(pid));
    }
    let leader = process.status()?.number("Tgid");
    if leader != pid {
        return Err(Error::Thread { tid: pid, pid: leader });
    }
    // Another attacher is a tracer for a moment.
    wait_briefly(|| process.status().is_ok_and(|status| status.tracer().is_none()));
    check_state(&process)?;
    // Opening its memory takes the same permission as tracing it.
    Memory::open(&process)?;
    check_program(&process)?;
    Ok(process)
}

fn wait_briefly(is_ready: impl Fn() -> bool) {
    for _ in 0..100 {
        if is_ready() {
            return;
        }
        sleep(Duration::from_millis(5));
    }
}

fn check_state(process: &Process) -> Result<(), Error> {
    let (pid, status) = (process.pid, process.status()?);
    if let Some(tracer) = status.tracer() {
        let leader = Process::find(tracer).and_then(|it| it.status().ok());
        return Err(Error::Traced { pid, tracer: leader.map_or(tracer, |it| it.number("Tgid")) });
    }
    if status.is_stopped() {
        return Err(Error::Stopped(pid));
    }
    check_thread(pid, &status)
}

/// Checks the settings that each thread has for itself.
pub fn check_thread(pid: u32, status: &Status) -> Result<(), Error> {
    if status.seccomp_mode() == libc::SECCOMP_MODE_STRICT {
        return Err(Error::StrictSeccomp(pid));
    }
    if arch::has_shadow_stack(status) {
        return Err(Error::ShadowStack(pid));
    }
    Ok(())
}

fn check_program(process: &Process) -> Result<(), Error> {
    let mut start = [0; 5];
    let read = File::open(process.file("exe")).and_then(|mut file| file.read_exact(&mut start));
    if read.is_ok() && start[libc::EI_CLASS] == libc::ELFCLASS32 {
        return Err(Error::Not64Bit(process.pid));
    }
    wait_briefly(|| process.auxiliary_value(libc::AT_ENTRY).is_some());
    let image = Image::read(process)?;
    // A program that has only just started has its loader, but no C library yet.
    if image.modules().any(|module| module.role == Role::Loader) {
        return Ok(());
    }
    match process.auxiliary_value(libc::AT_BASE) {
        None => Err(Error::Ended(process.pid)),
        Some(0) => Err(Error::Static(process.pid)),
        Some(_) => Err(Error::NotGlibc(process.pid)),
    }
}
