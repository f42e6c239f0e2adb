//! Finds out what system call a stopped thread was in.
//!
//! Before a tracer sees the thread, this kernel has already set it back to make an interrupted call
//! again, and has hidden whether and how it will. So the call is made again with a stop pending, and
//! its result is read on the way out.

use std::io;

use super::registers::{CALL_REGISTER, General, INSTRUCTION_BYTES, Registers};
use super::vectors::Vectors;
use crate::Obstacle;
use crate::image::Memory;
use crate::process::Process;
use crate::system_call::{
    BlockedCall, EINTR, ERESTARTNOHAND, RESTARTS, fails_when_stopped, is_transfer,
};
use crate::tracee::{STOP_TIMEOUT, Stop, Tracee};

/// `svc #0`
const SYSTEM_CALL: u32 = 0xd400_0001;
const NT_ARM_TLS: i32 = 0x401;
const NT_ARM_SYSTEM_CALL: i32 = 0x404;
/// A signal's frame has the interrupted registers within this distance of the stack pointer.
const SIGNAL_FRAME_WORDS: usize = 768;

struct Thread<'a> {
    process: &'a Process,
    memory: &'a Memory,
    tracee: &'a mut Tracee,
}

/// Returns why the thread is now stopped, and its registers. If our stop made a system call fail,
/// arranges for its restart.
pub fn capture(
    process: &Process,
    memory: &Memory,
    tracee: &mut Tracee,
    stop: Stop,
) -> Result<(Stop, Registers), Obstacle> {
    let (stop, interrupted) =
        Thread { process, memory, tracee }.find_interrupted_call(stop).map_err(|error| {
            if error.kind() == io::ErrorKind::TimedOut {
                Obstacle::Unstoppable
            } else {
                Obstacle::Ended
            }
        })?;
    let general = General::read(tracee).map_err(|_| Obstacle::Ended)?;
    let thread_pointer = tracee.register_set(NT_ARM_TLS).map_err(|_| Obstacle::Ended)?;
    Ok((stop, Registers { general, interrupted, thread_pointer, vectors: Vectors::read(tracee)? }))
}

impl Thread<'_> {
    fn find_interrupted_call(&mut self, stop: Stop) -> io::Result<(Stop, Option<(i64, i64)>)> {
        let found = General::read(self.tracee)?;
        let number = found.x[CALL_REGISTER] as i64;
        let has_failed = !self.ends_wait(stop) && self.has_failed(&found);
        if has_failed {
            let mut again = General { pc: found.pc - INSTRUCTION_BYTES, ..found };
            again.x[0] = self.first_argument(number)?;
            again.write(self.tracee)?;
        }
        // A pending stop would cut a transfer short. Making it again later comes to the same.
        let is_at_call = has_failed || self.is_call(found.pc);
        if stop != Stop::Interrupt || !is_at_call || is_transfer(number, &found.x) {
            return Ok((stop, None));
        }

        self.tracee.trace_calls(true);
        let entered = self.run()?;
        if entered != Stop::Call {
            if has_failed && self.ends_wait(entered) {
                found.write(self.tracee)?;
            }
            return Ok((entered, None));
        }
        self.tracee.ask_to_stop()?;
        if let other @ (Stop::Ended | Stop::Group | Stop::Signal(_)) = self.run()? {
            return Ok((other, None));
        }
        let mut left = General::read(self.tracee)?;
        if left.x[0] as i64 == EINTR && fails_when_stopped(number) {
            left.x[0] = ERESTARTNOHAND as u64;
            left.write(self.tracee)?;
        }
        self.tracee.trace_calls(false);
        self.tracee.ask_to_stop()?;
        let result = left.x[0] as i64;
        let is_interrupted = RESTARTS.contains(&result) && number != libc::SYS_rt_sigreturn;
        Ok((self.run()?, is_interrupted.then_some((number, result))))
    }

    fn run(&mut self) -> io::Result<Stop> {
        self.tracee.resume()?;
        self.tracee.wait(STOP_TIMEOUT).ok_or(io::ErrorKind::TimedOut.into())
    }

    fn is_call(&self, address: u64) -> bool {
        self.memory.read(address) == Some(SYSTEM_CALL)
    }

    /// Whether the call would have failed without us too.
    fn ends_wait(&self, stop: Stop) -> bool {
        match stop {
            Stop::Signal(signal) => self.process.status().is_ok_and(|it| it.has_handler(signal)),
            _ => stop == Stop::Group,
        }
    }

    /// Whether the thread is leaving a call that our stop made fail. It looks the same just after the
    /// handler of a signal that made it fail, but then that signal's frame is still on the stack.
    fn has_failed(&self, registers: &General) -> bool {
        let follows_handler = || {
            let start = registers.sp.wrapping_sub(8 * SIGNAL_FRAME_WORDS as u64);
            let words: Vec<u64> = self.memory.array(start, SIGNAL_FRAME_WORDS).unwrap_or_default();
            words.windows(2).any(|pair| pair == [registers.sp, registers.pc])
        };
        registers.x[0] as i64 == EINTR
            && fails_when_stopped(registers.x[CALL_REGISTER] as i64)
            && self.is_call(registers.pc.wrapping_sub(INSTRUCTION_BYTES))
            && !follows_handler()
    }

    /// The result has overwritten `x0`. The kernel has a copy, which `/proc` shows only during a call.
    fn first_argument(&self, number: i64) -> io::Result<u64> {
        let set_call =
            |number: i32| self.tracee.set_register_set(NT_ARM_SYSTEM_CALL, &number.to_ne_bytes());
        set_call(number as i32)?;
        let call = BlockedCall::of(self.process, self.tracee.tid());
        set_call(-1)?;
        Ok(call.ok_or(io::ErrorKind::NotFound)?.words[0])
    }
}
