//! Decides whether a stopped thread can call `dlopen` and `malloc`.
//!
//! It can if its whole stack is known, and looks like this from the innermost frame:
//!
//! ```text
//! the C library, entered through a harmless function    (or nothing)
//! the program and its libraries, but no allocator, loader or signal frame
//! the C library's start of the thread or of `main`
//! ```
//!
//! So a callback from the C library is never safe, which rules out `dl_iterate_phdr`, the handlers
//! of `fork` and `exit`, and `pthread_once`.

mod functions;
mod stack;
mod unwind;

use functions::Functions;
use unwind::{Frame, Unwinder};

use crate::Obstacle;
use crate::arch::Registers;
use crate::image::{Image, Role};
use crate::process::Process;
use crate::tracee::Tracee;

pub struct SafePointChecker<'a> {
    image: &'a Image,
    functions: Functions,
    unwinder: Unwinder<'a>,
    main_stack_limit_bytes: u64,
}

fn is_libc(frame: &&Frame) -> bool {
    matches!(frame.module.role, Role::Libc | Role::Vdso)
}

fn awaits_input_or_exit(registers: &Registers) -> bool {
    match registers.interrupted_call() {
        Some(libc::SYS_read | libc::SYS_wait4) => true,
        // glibc's own locks are private futexes, and the wait for a thread's end is a shared one.
        Some(libc::SYS_futex) => {
            (registers.second_argument() as i32 & libc::FUTEX_PRIVATE_FLAG) == 0
        }
        _ => false,
    }
}

impl<'a> SafePointChecker<'a> {
    /// `None` while the loader has yet to map the C library.
    pub fn new(process: &Process, image: &'a Image) -> Option<Self> {
        let functions = Functions::find(image);
        (!functions.start_main.is_empty()).then(|| Self {
            image,
            functions,
            unwinder: Unwinder::new(image),
            main_stack_limit_bytes: process.stack_limit_bytes().unwrap_or(0),
        })
    }

    pub fn check(
        &mut self,
        tracee: &Tracee,
        registers: &Registers,
        stack_bytes: u64,
    ) -> Result<(), Obstacle> {
        let room = stack::room(self.image, self.main_stack_limit_bytes, registers);
        let frames = match (self.unwinder.unwind(registers), room) {
            (Err(Obstacle::NoUnwindInformation), None) => Err(Obstacle::ForeignStack),
            (frames, _) => frames,
        }?;
        frames.iter().try_for_each(|frame| self.check_module(frame))?;
        self.check_libc(self.above_base(&frames).ok_or(Obstacle::ForeignStack)?, registers)?;
        if room.ok_or(Obstacle::ForeignStack)? < stack_bytes {
            return Err(Obstacle::SmallStack);
        }
        match self.is_in_restartable_sequence(tracee, registers.pc()) {
            Some(true) => Err(Obstacle::RestartableSequence),
            _ => Ok(()),
        }
    }

    fn check_module(&self, frame: &Frame) -> Result<(), Obstacle> {
        let is_program = || self.image.program().is_some_and(|it| it.bias == frame.module.bias);
        match frame.module.role {
            Role::Loader => Err(Obstacle::Loader),
            Role::Recorder => Err(Obstacle::Recorder),
            Role::Allocator if !is_program() => Err(Obstacle::Allocator),
            Role::Allocator if self.functions.allocator.contains(&frame.function) => {
                Err(Obstacle::Allocator)
            }
            _ => Ok(()),
        }
    }

    /// The frames without those that start the thread. `None` if the stack began some other way.
    fn above_base<'f>(&self, frames: &'f [Frame<'a>]) -> Option<&'f [Frame<'a>]> {
        let is_start_main = |frame: &Frame| self.functions.start_main.contains(&frame.function);
        match frames {
            // `_start` calls `__libc_start_main`, which since glibc 2.34 has a helper call `main`.
            [rest @ .., helper, start, _] if is_start_main(start) && is_libc(&helper) => Some(rest),
            [rest @ .., start, _] if is_start_main(start) => Some(rest),
            [rest @ .., start, clone] if is_libc(&start) && is_libc(&clone) => Some(rest),
            _ => None,
        }
    }

    fn check_libc(&self, frames: &[Frame], registers: &Registers) -> Result<(), Obstacle> {
        let (top, callers) = frames.split_at(frames.iter().take_while(is_libc).count());
        let is_harmless = |entered: &Frame| {
            entered.module.role == Role::Vdso
                || self.functions.harmless.contains(&entered.function)
                || (self.functions.harmless_while_blocked.contains(&entered.function)
                    && awaits_input_or_exit(registers))
        };
        let is_called_back = callers.iter().any(|frame| is_libc(&frame));
        // With no callers, the thread is starting or ending.
        if callers.is_empty() || is_called_back || !top.last().is_none_or(is_harmless) {
            return Err(Obstacle::Libc);
        }
        Ok(())
    }

    /// The kernel aborts such a sequence when it preempts the thread, but could not if the thread
    /// went to the stub and came back.
    fn is_in_restartable_sequence(&self, tracee: &Tracee, pc: u64) -> Option<bool> {
        let memory = &self.image.memory;
        let sequence: u64 = memory.element(tracee.rseq_address()?, 1)?;
        let (start, length): (u64, u64) =
            (memory.element(sequence, 1)?, memory.element(sequence, 2)?);
        Some(pc.wrapping_sub(start) < length)
    }
}
