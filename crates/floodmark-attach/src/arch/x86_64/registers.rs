//! A stopped thread's general registers.

use std::io;

use crate::Obstacle;
use crate::image::Memory;
use crate::process::Process;
use crate::system_call::{
    EINTR, ERESTART_RESTARTBLOCK, ERESTARTNOHAND, RESTARTS, fails_when_stopped,
};
use crate::tracee::{Stop, Tracee};

/// How many registers the unwinder follows, and which is the stack pointer.
pub const DWARF_REGISTERS: usize = 16;
pub const DWARF_STACK_POINTER: usize = 7;

const SYSCALL_INSTRUCTION_BYTES: u64 = 2;
/// Interrupts enabled, and the direction and alignment-check flags clear.
const PLAIN_FLAGS: u64 = 0x202;

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Registers(pub(super) libc::user_regs_struct);

// SAFETY: it is made of `u64`s alone, so it has no padding or invalid values.
unsafe impl object::Pod for Registers {}

/// Returns why the thread is now stopped, and its registers. If our stop made a system call fail,
/// arranges for its restart.
pub fn capture(
    _: &Process,
    _: &Memory,
    tracee: &mut Tracee,
    stop: Stop,
) -> Result<(Stop, Registers), Obstacle> {
    let mut registers = Registers::read(tracee).map_err(|_| Obstacle::Ended)?;
    let has_failed =
        matches!(registers.system_call(), Some((call, EINTR)) if fails_when_stopped(call));
    if has_failed && stop != Stop::Group {
        registers.0.rax = ERESTARTNOHAND as u64;
        let _ = registers.restore(tracee);
    }
    Ok((stop, registers))
}

impl Registers {
    fn read(tracee: &Tracee) -> io::Result<Self> {
        tracee.register_set(libc::NT_PRSTATUS)
    }

    /// Gives the thread these registers.
    pub fn restore(&self, tracee: &Tracee) -> io::Result<()> {
        tracee.set_register_set(libc::NT_PRSTATUS, object::bytes_of(self))
    }

    pub fn current_pc(tracee: &Tracee) -> io::Result<u64> {
        Ok(Self::read(tracee)?.pc())
    }

    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    /// Where glibc's `struct pthread` is.
    pub fn thread_descriptor(&self) -> u64 {
        self.0.fs_base
    }

    pub fn second_argument(&self) -> u64 {
        self.0.rsi
    }

    pub fn in_dwarf_order(&self) -> [u64; DWARF_REGISTERS] {
        let r = &self.0;
        [
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15,
        ]
    }

    /// The number and the result of the system call that the thread is leaving.
    fn system_call(&self) -> Option<(i64, i64)> {
        Some((self.0.orig_rax as i64, self.0.rax as i64)).filter(|&(number, _)| number >= 0)
    }

    /// The system call that the thread was blocked in.
    pub fn interrupted_call(&self) -> Option<i64> {
        self.system_call().filter(|(_, result)| RESTARTS.contains(result)).map(|it| it.0)
    }

    /// As the kernel would leave them if no signal handler ran.
    pub(super) fn restarted(mut self) -> Self {
        if let Some(number) = self.interrupted_call() {
            let has_deadline = self.0.rax as i64 == ERESTART_RESTARTBLOCK;
            self.0.rax = if has_deadline { libc::SYS_restart_syscall } else { number } as u64;
            self.0.rip -= SYSCALL_INSTRUCTION_BYTES;
        }
        self
    }

    /// As the kernel would leave them after a handler that has `SA_RESTART`.
    pub(super) fn after_handler(mut self) -> Self {
        if let Some((_, ERESTARTNOHAND | ERESTART_RESTARTBLOCK)) = self.system_call() {
            self.0.rax = EINTR as u64;
        }
        self.restarted()
    }

    pub fn enter_stub(
        &self,
        tracee: &Tracee,
        stub_address: u64,
        frame_address: u64,
    ) -> io::Result<()> {
        let mut r = self.0;
        (r.rip, r.rsp, r.rbx, r.rbp) = (stub_address, frame_address, frame_address, 0);
        r.eflags = PLAIN_FLAGS;
        // Or the kernel would restart the system call, two bytes before the stub.
        r.orig_rax = u64::MAX;
        Self(r).restore(tracee)
    }
}
