//! Runs a seccomp filter on a system call's number, to learn whether it lets the call through.

use floodmark_record::sys;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD,
    BPF_RET, SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_LOG, sock_filter, sock_fprog,
};

use crate::arch::SECCOMP_ARCHITECTURE;

/// False too for a filter that cannot be read, which the kernel will refuse.
///
/// # Safety
/// If the address can be read, it must be that of a `sock_fprog`.
pub(super) unsafe fn forbids_any(address: usize, calls: &[i64]) -> bool {
    let is_readable = |address: usize| sys::is_readable(address as u64);
    // SAFETY: passed on. A filter is at most a few pages, and its ends have been tried.
    let filter = is_readable(address).then(|| unsafe {
        let sock_fprog { len, filter } = (address as *const sock_fprog).read_unaligned();
        let last = filter.wrapping_add(usize::from(len).checked_sub(1)?);
        (is_readable(filter as usize) && is_readable(last as usize))
            .then(|| std::slice::from_raw_parts(filter, len.into()))
    });
    filter
        .flatten()
        .is_some_and(|filter| calls.iter().any(|&call| allows(filter, call as u32) != Some(true)))
}

/// `None` if the answer depends on the call's arguments.
fn allows(filter: &[sock_filter], call: u32) -> Option<bool> {
    let (mut instructions, mut value) = (filter.iter(), 0);
    loop {
        let &sock_filter { code, jt, jf, k } = instructions.next()?;
        let branch = |is_taken| u32::from(if is_taken { jt } else { jf });
        let mut skipped = 0;
        match (u32::from(code) & 7, u32::from(code) & !7) {
            (BPF_LD, BPF_ABS) if k == 0 => value = call,
            (BPF_LD, BPF_ABS) if k == 4 => value = SECCOMP_ARCHITECTURE,
            (BPF_ALU, BPF_AND) => value &= k,
            (BPF_JMP, BPF_JA) => skipped = k,
            (BPF_JMP, BPF_JEQ) => skipped = branch(value == k),
            (BPF_JMP, BPF_JGT) => skipped = branch(value > k),
            (BPF_JMP, BPF_JGE) => skipped = branch(value >= k),
            (BPF_JMP, BPF_JSET) => skipped = branch(value & k != 0),
            (BPF_RET, 0) => {
                return Some(matches!(
                    k & SECCOMP_RET_ACTION_FULL,
                    SECCOMP_RET_ALLOW | SECCOMP_RET_LOG
                ));
            }
            _ => return None,
        }
        instructions = instructions.as_slice().get(skipped as usize..)?.iter();
    }
}
