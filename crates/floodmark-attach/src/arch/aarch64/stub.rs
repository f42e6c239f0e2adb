//! The code that makes the call inside the target, and its frame.
//!
//! No instruction can set every register and the `pc` at once, so a stub that is left alone ends by
//! returning from a signal that never came.
//!
//! ```text
//! the thread's own stack
//! three strings
//! Frame                     <- x19, and sp during the calls
//! ```

use std::arch::global_asm;
use std::mem::offset_of;

use libc::{mcontext_t, siginfo_t, ucontext_t};

use super::Registers;
use super::vectors::RECORDS_BYTES;
use crate::arch::offset_in_stub;
use crate::call::{DONE_SIGNAL, PTHREAD_CANCEL_DISABLE, Parameters};
use crate::system_call::{EINTR, ERESTART_RESTARTBLOCK, ERESTARTNOHAND};

/// Offsets in the kernel's `rt_sigframe`, which ends with its records.
const CONTEXT: usize = size_of::<siginfo_t>();
const REGISTERS: usize =
    CONTEXT + offset_of!(ucontext_t, uc_mcontext) + offset_of!(mcontext_t, regs);
const PC: usize = CONTEXT + offset_of!(ucontext_t, uc_mcontext) + offset_of!(mcontext_t, pc);
const SIGNAL_FRAME_BYTES: usize = CONTEXT + size_of::<ucontext_t>();

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Frame {
    pub parameters: Parameters,
    cancel_state: u64,
    zero_timeout: [u64; 2],
    /// `x0` and the `pc`.
    after_handler: [u64; 2],
    /// The `pc` after a wait that has a deadline to keep, or 0.
    after_deadline: u64,
    padding: u64,
    signal_frame: [u8; SIGNAL_FRAME_BYTES],
}

const _: () = assert!(offset_of!(Frame, signal_frame) % 16 == 0);

// SAFETY: it is `repr(C)` and made of whole words, so it has no padding or invalid values.
unsafe impl object::Pod for Frame {}

impl Frame {
    pub fn new(parameters: Parameters, own: &Registers) -> Self {
        let (result, failed) = (own.interrupted.map(|it| it.1), own.general.after_call(EINTR));
        // As the kernel would leave them after a handler that has `SA_RESTART`.
        let after_handler = match result {
            Some(ERESTARTNOHAND | ERESTART_RESTARTBLOCK) => failed,
            _ => own.general,
        };
        let mut signal_frame = [0; SIGNAL_FRAME_BYTES];
        let mut put =
            |at: usize, bytes: &[u8]| signal_frame[at..][..bytes.len()].copy_from_slice(bytes);
        put(
            CONTEXT + offset_of!(ucontext_t, uc_sigmask),
            &parameters.own_signal_mask.to_ne_bytes(),
        );
        put(REGISTERS, object::bytes_of(&own.general));
        put(SIGNAL_FRAME_BYTES - RECORDS_BYTES, &own.vectors.signal_records());
        Self {
            parameters,
            cancel_state: 0,
            zero_timeout: [0; 2],
            after_handler: [after_handler.x[0], after_handler.pc],
            after_deadline: if result == Some(ERESTART_RESTARTBLOCK) { failed.pc } else { 0 },
            padding: 0,
            signal_frame,
        }
    }
}

// It is data here, and runs only in the target, at whatever address it is copied to.
global_asm!(
    r#"
    .macro floodmark_system_call number
    mov x8, #\number
    svc #0
    .endm
    .macro floodmark_call offset
    ldr x16, [x19, #\offset]
    blr x16
    .endm

    .pushsection .rodata.floodmark_stub, "a"
    .balign 16
    .globl floodmark_stub_start, floodmark_stub_done, floodmark_stub_last_call, floodmark_stub_end
    .hidden floodmark_stub_start, floodmark_stub_done, floodmark_stub_last_call, floodmark_stub_end
floodmark_stub_start:
    add x1, x19, #{call_signal_mask}
    bl .Lset_signal_mask
    msr fpcr, xzr

    floodmark_call {errno_location}
    mov x20, x0
    ldr w21, [x0]
    mov w0, #{PTHREAD_CANCEL_DISABLE}
    add x1, x19, #{cancel_state}
    floodmark_call {set_cancel_state}

    ldr x0, [x19, #{strings}]
    ldr x1, [x19, #{dlopen_flags}]
    floodmark_call {dlopen}
    cbz x0, 4f
    mov x1, #1
    str x1, [x19, #{steps_done}]
    ldr x1, [x19, #{strings} + 8]
    floodmark_call {dlsym}
    cbz x0, 4f
    mov x1, #2
    str x1, [x19, #{steps_done}]
    mov x16, x0
    ldr x0, [x19, #{strings} + 16]
    b 5f
4:  ldr x16, [x19, #{dlerror}]
    cbz x16, 6f
5:  blr x16
6:  str x0, [x19, #{message}]

    ldr w0, [x19, #{cancel_state}]
    mov x1, xzr
    floodmark_call {set_cancel_state}
    str w21, [x20]

    floodmark_system_call {SYS_gettid}
    mov x1, x0
    floodmark_system_call {SYS_getpid}
    mov x2, #{DONE_SIGNAL}
    floodmark_system_call {SYS_tgkill}
floodmark_stub_done:

    // The kernel keeps these two from the start of a call, whatever a tracer sets at its end.
    add x20, x19, #{signal_frame}
    ldr x0, [x20, #{REGISTERS}]
    ldr x7, [x20, #{REGISTERS} + 56]
    floodmark_system_call {SYS_getpid}
floodmark_stub_last_call:

    // The attacher is gone. An empty `ppoll` runs the handlers of the signals that came
    // meanwhile, and tells whether there were any: they end a wait such as `pause`.
    mov x0, xzr
    mov x1, xzr
    add x2, x19, #{zero_timeout}
    add x3, x19, #{own_signal_mask}
    mov x4, #8
    floodmark_system_call {SYS_ppoll}
    cmn x0, #-({EINTR})
    ldp x0, x21, [x19, #{after_handler}]
    b.eq 7f

    // `rt_sigreturn` forgets a wait's deadline, so that wait is finished here.
    ldr x21, [x19, #{after_deadline}]
    cbz x21, 8f
    mov x1, x3
    bl .Lset_signal_mask
    floodmark_system_call {SYS_restart_syscall}
7:  str x0, [x20, #{REGISTERS}]
    str x21, [x20, #{PC}]
8:  mov x0, xzr
    add x1, x20, #{ALTERNATE_STACK}
    floodmark_system_call {SYS_sigaltstack}
    mov sp, x20
    floodmark_system_call {SYS_rt_sigreturn}

.Lset_signal_mask:
    mov x0, #{SIG_SETMASK}
    mov x2, xzr
    mov x3, #8
    floodmark_system_call {SYS_rt_sigprocmask}
    ret
    .balign 16
floodmark_stub_end:
    .popsection
    "#,
    dlopen = const offset_of!(Frame, parameters.dlopen),
    dlopen_flags = const offset_of!(Frame, parameters.dlopen_flags),
    dlsym = const offset_of!(Frame, parameters.dlsym),
    dlerror = const offset_of!(Frame, parameters.dlerror),
    errno_location = const offset_of!(Frame, parameters.errno_location),
    set_cancel_state = const offset_of!(Frame, parameters.set_cancel_state),
    strings = const offset_of!(Frame, parameters.strings),
    call_signal_mask = const offset_of!(Frame, parameters.call_signal_mask),
    own_signal_mask = const offset_of!(Frame, parameters.own_signal_mask),
    steps_done = const offset_of!(Frame, parameters.steps_done),
    message = const offset_of!(Frame, parameters.message),
    cancel_state = const offset_of!(Frame, cancel_state),
    zero_timeout = const offset_of!(Frame, zero_timeout),
    after_handler = const offset_of!(Frame, after_handler),
    after_deadline = const offset_of!(Frame, after_deadline),
    signal_frame = const offset_of!(Frame, signal_frame),
    ALTERNATE_STACK = const CONTEXT + offset_of!(ucontext_t, uc_stack),
    DONE_SIGNAL = const DONE_SIGNAL,
    EINTR = const EINTR,
    PC = const PC,
    PTHREAD_CANCEL_DISABLE = const PTHREAD_CANCEL_DISABLE,
    REGISTERS = const REGISTERS,
    SIG_SETMASK = const libc::SIG_SETMASK,
    SYS_getpid = const libc::SYS_getpid,
    SYS_gettid = const libc::SYS_gettid,
    SYS_ppoll = const libc::SYS_ppoll,
    SYS_restart_syscall = const libc::SYS_restart_syscall,
    SYS_rt_sigprocmask = const libc::SYS_rt_sigprocmask,
    SYS_rt_sigreturn = const libc::SYS_rt_sigreturn,
    SYS_sigaltstack = const libc::SYS_sigaltstack,
    SYS_tgkill = const libc::SYS_tgkill,
);

unsafe extern "C" {
    static floodmark_stub_last_call: u8;
}

/// The offset of the stub's last system call, if the thread must be restored as it leaves that call.
/// At a signal's stop the kernel has already decided what to restart.
pub fn last_call_offset(own: &Registers) -> Option<u64> {
    own.interrupted.map(|_| offset_in_stub(&raw const floodmark_stub_last_call))
}
