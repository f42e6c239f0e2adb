//! Known allocations on the host.

use std::ffi::CStr;
use std::fs;
use std::hint::black_box;

use anyhow::{Result, ensure};
use floodmark_format::Pool;

use super::log::{CallKind, CallLog, DeviceInfo};

pub(super) fn describe() -> DeviceInfo {
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    // SAFETY: the version is a constant string.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let description =
        format!("{}, Linux {}, glibc {glibc}", floodmark_record::arch::NAME, kernel.trim());
    DeviceInfo { device: Pool::CPU.to_owned(), description }
}

pub(super) fn probe(log: &mut CallLog) -> Result<()> {
    let size = log.next_size();
    drop(black_box(vec![1u8; size as usize]));
    log.add("malloc", CallKind::Block, Pool::HEAP, size);

    let size = log.next_size();
    let block = std::thread::spawn(move || black_box(vec![1u8; size as usize])).join();
    drop(block);
    log.add("free on another thread", CallKind::Block, Pool::HEAP, size);

    let size = log.next_size();
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: unmaps just what it has mapped.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), size as usize, libc::PROT_READ, flags, -1, 0);
        ensure!(start != libc::MAP_FAILED, "mmap failed");
        libc::munmap(start, size as usize);
    }
    log.add("mmap", CallKind::Block, Pool::MMAP, size);

    let size = 1 << 60;
    let mut too_large = Vec::<u8>::new();
    ensure!(too_large.try_reserve_exact(size).is_err(), "an exbibyte was granted");
    black_box(too_large);
    log.add("a request that fails", CallKind::Failure, Pool::HEAP, size as u64);
    Ok(())
}
