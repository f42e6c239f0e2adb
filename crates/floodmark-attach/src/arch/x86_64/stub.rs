//! The code that makes the call inside the target, and its frame.
//!
//! ```text
//! the thread's own stack
//! its red zone
//! three strings
//! Frame                     <- rbx
//! vector and x87 registers  <- rsp, during the calls
//! ```

use std::arch::x86_64::__cpuid_count;
use std::arch::{global_asm, is_x86_feature_detected};
use std::mem::offset_of;

use super::Registers;
use crate::call::{DONE_SIGNAL, PTHREAD_CANCEL_DISABLE, Parameters};
use crate::system_call::EINTR;

const FXSAVE_BYTES: u64 = 512;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Frame {
    pub parameters: Parameters,
    /// The size of the `xsave` area, or `FXSAVE_BYTES` if the processor has only that.
    state_bytes: u64,
    cancel_state: u64,
    zero_timeout: [u64; 2],
    rax_after_handler: u64,
    rip_after_handler: u64,
    /// In the order of the stub's `pop`s, with `rax` first.
    popped: [u64; 15],
    /// `rip`, `cs`, the flags, `rsp` and `ss`, which `iretq` restores in one step.
    returned: [u64; 5],
}

// SAFETY: it is `repr(C)` and made of `u64`s alone, so it has no padding or invalid values.
unsafe impl object::Pod for Frame {}

impl Frame {
    pub fn new(parameters: Parameters, own: &Registers) -> Self {
        let (r, after_handler) = (own.restarted().0, own.after_handler().0);
        Self {
            parameters,
            state_bytes: state_bytes(),
            cancel_state: 0,
            zero_timeout: [0; 2],
            rax_after_handler: after_handler.rax,
            rip_after_handler: after_handler.rip,
            popped: [
                r.rax, r.rbx, r.rcx, r.rdx, r.rsi, r.rdi, r.rbp, r.r8, r.r9, r.r10, r.r11, r.r12,
                r.r13, r.r14, r.r15,
            ],
            returned: [r.rip, r.cs, r.eflags, r.rsp, r.ss],
        }
    }
}

#[allow(unused_unsafe, reason = "the intrinsic is unsafe only in older versions of Rust")]
fn state_bytes() -> u64 {
    if !is_x86_feature_detected!("xsave") {
        return FXSAVE_BYTES;
    }
    // SAFETY: every processor that has `xsave` has this leaf of `cpuid`.
    u64::from(unsafe { __cpuid_count(0xd, 0) }.ebx)
}

// It is data here, and runs only in the target, at whatever address it is copied to.
global_asm!(
    r#"
    .pushsection .rodata.floodmark_stub, "a"
    .balign 16
    .globl floodmark_stub_start, floodmark_stub_done, floodmark_stub_end
    .hidden floodmark_stub_start, floodmark_stub_done, floodmark_stub_end
floodmark_stub_start:
    lea rsi, [rbx + {call_signal_mask}]
    call .Lset_signal_mask

    // Save the vector and x87 state, and give the callees the state that the ABI promises.
    sub rsp, [rbx + {state_bytes}]
    and rsp, -64
    cmp qword ptr [rbx + {state_bytes}], {FXSAVE_BYTES}
    jne 2f
    fxsave64 [rsp]
    jmp 3f
2:  lea rdi, [rsp + {FXSAVE_BYTES}]  // `xrstor` faults on junk in the header
    xor eax, eax
    mov ecx, 8
    rep stosq
    dec eax
    mov edx, eax
    xsave64 [rsp]
3:  fninit
    push 0x1f80
    ldmxcsr [rsp]
    pop rax

    call [rbx + {errno_location}]
    mov r12, rax
    mov r13d, [rax]
    mov edi, {PTHREAD_CANCEL_DISABLE}
    lea rsi, [rbx + {cancel_state}]
    call [rbx + {set_cancel_state}]

    mov rdi, [rbx + {strings}]
    mov rsi, [rbx + {dlopen_flags}]
    call [rbx + {dlopen}]
    test rax, rax
    jz 4f
    inc qword ptr [rbx + {steps_done}]
    mov rdi, rax
    mov rsi, [rbx + {strings} + 8]
    call [rbx + {dlsym}]
    test rax, rax
    jz 4f
    inc qword ptr [rbx + {steps_done}]
    mov rdi, [rbx + {strings} + 16]
    jmp 5f
4:  mov rax, [rbx + {dlerror}]
    test rax, rax
    jz 6f
5:  call rax
6:  mov [rbx + {message}], rax

    mov edi, [rbx + {cancel_state}]
    xor esi, esi
    call [rbx + {set_cancel_state}]
    mov [r12], r13d
    cmp qword ptr [rbx + {state_bytes}], {FXSAVE_BYTES}
    jne 7f
    fxrstor64 [rsp]
    jmp 8f
7:  or eax, -1
    mov edx, eax
    xrstor64 [rsp]

8:  mov eax, {SYS_getpid}
    syscall
    mov edi, eax
    mov eax, {SYS_gettid}
    syscall
    mov esi, eax
    mov edx, {DONE_SIGNAL}
    mov eax, {SYS_tgkill}
    syscall
floodmark_stub_done:

    // The attacher is gone. An empty `ppoll` runs the handlers of the signals that came
    // meanwhile, and tells whether there were any: they end a wait such as `pause`.
    xor edi, edi
    xor esi, esi
    lea rdx, [rbx + {zero_timeout}]
    lea r10, [rbx + {own_signal_mask}]
    mov r8d, 8
    mov eax, {SYS_ppoll}
    syscall
    cmp eax, {EINTR}
    jne 9f
    push [rbx + {rax_after_handler}]
    pop [rbx + {popped}]
    push [rbx + {rip_after_handler}]
    pop [rbx + {returned}]
9:  mov rsi, r10
    call .Lset_signal_mask
    lea rsp, [rbx + {popped}]
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
    pop \register
    .endr
    iretq

.Lset_signal_mask:
    mov edi, {SIG_SETMASK}
    xor edx, edx
    mov r10d, 8
    mov eax, {SYS_rt_sigprocmask}
    syscall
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
    state_bytes = const offset_of!(Frame, state_bytes),
    cancel_state = const offset_of!(Frame, cancel_state),
    zero_timeout = const offset_of!(Frame, zero_timeout),
    rax_after_handler = const offset_of!(Frame, rax_after_handler),
    rip_after_handler = const offset_of!(Frame, rip_after_handler),
    popped = const offset_of!(Frame, popped),
    returned = const offset_of!(Frame, returned),
    DONE_SIGNAL = const DONE_SIGNAL,
    EINTR = const EINTR,
    FXSAVE_BYTES = const FXSAVE_BYTES,
    PTHREAD_CANCEL_DISABLE = const PTHREAD_CANCEL_DISABLE,
    SIG_SETMASK = const libc::SIG_SETMASK,
    SYS_getpid = const libc::SYS_getpid,
    SYS_gettid = const libc::SYS_gettid,
    SYS_ppoll = const libc::SYS_ppoll,
    SYS_rt_sigprocmask = const libc::SYS_rt_sigprocmask,
    SYS_tgkill = const libc::SYS_tgkill,
);

/// A thread can always be restored at `DONE_SIGNAL`, so the stub needs no last system call.
pub fn last_call_offset(_: &Registers) -> Option<u64> {
    None
}
