//! A stopped thread's registers.

use std::io;

use super::vectors::Vectors;
use crate::tracee::Tracee;

/// How many registers the unwinder follows, and which is the stack pointer.
pub const DWARF_REGISTERS: usize = 32;
pub const DWARF_STACK_POINTER: usize = 31;

pub(super) const INSTRUCTION_BYTES: u64 = 4;
/// Holds the number of a system call.
pub(super) const CALL_REGISTER: usize = 8;
/// Says which kind of indirect branch has just been taken.
const BRANCH_TYPE: u64 = 3 << 10;
/// glibc's `struct pthread` is shorter than this, and ends at the thread pointer.
const MAX_DESCRIPTOR_BYTES: u64 = 2048;

/// The kernel's `user_pt_regs`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct General {
    pub x: [u64; 31],
    pub sp: u64,
    pub pc: u64,
    pub pstate: u64,
}

// SAFETY: it is `repr(C)` and made of `u64`s alone, so it has no padding or invalid values.
unsafe impl object::Pod for General {}

impl General {
    pub fn read(tracee: &Tracee) -> io::Result<Self> {
        tracee.register_set(libc::NT_PRSTATUS)
    }

    pub fn write(&self, tracee: &Tracee) -> io::Result<()> {
        tracee.set_register_set(libc::NT_PRSTATUS, object::bytes_of(self))
    }

    /// Just after the system call that these are about to make.
    pub fn after_call(mut self, result: i64) -> Self {
        (self.x[0], self.pc) = (result as u64, self.pc + INSTRUCTION_BYTES);
        self
    }
}

pub struct Registers {
    /// In an interrupted call, these are set to make it again.
    pub(super) general: General,
    /// That call's number, and the kernel's result for it, which says how it is restarted.
    pub(super) interrupted: Option<(i64, i64)>,
    pub(super) thread_pointer: u64,
    pub(super) vectors: Vectors,
}

impl Registers {
    pub fn current_pc(tracee: &Tracee) -> io::Result<u64> {
        Ok(General::read(tracee)?.pc)
    }

    pub fn pc(&self) -> u64 {
        self.general.pc
    }

    pub fn stack_pointer(&self) -> u64 {
        self.general.sp
    }

    /// Where glibc's `struct pthread` is, or a little below.
    pub fn thread_descriptor(&self) -> u64 {
        self.thread_pointer.wrapping_sub(MAX_DESCRIPTOR_BYTES)
    }

    pub fn second_argument(&self) -> u64 {
        self.general.x[1]
    }

    pub fn in_dwarf_order(&self) -> [u64; DWARF_REGISTERS] {
        std::array::from_fn(|number| self.general.x.get(number).copied().unwrap_or(self.general.sp))
    }

    /// The system call that the thread was blocked in.
    pub fn interrupted_call(&self) -> Option<i64> {
        self.interrupted.map(|(number, _)| number)
    }

    /// Sends the thread to the stub. The kernel then restarts nothing, since the `pc` has changed.
    pub fn enter_stub(
        &self,
        tracee: &Tracee,
        stub_address: u64,
        frame_address: u64,
    ) -> io::Result<()> {
        let mut r = self.general;
        (r.pc, r.sp, r.x[19], r.x[29]) = (stub_address, frame_address, frame_address, 0);
        r.pstate &= !BRANCH_TYPE;
        r.write(tracee)
    }

    /// Gives the thread these registers back. With an interrupted call, it must be stopped as it leaves
    /// the stub's [last call](super::stub::last_call_offset), in whose place the kernel restarts it.
    pub fn restore(&self, tracee: &Tracee) -> io::Result<()> {
        self.vectors.write(tracee)?;
        let general = self.general;
        self.interrupted.map_or(general, |(_, result)| general.after_call(result)).write(tracee)
    }
}
