//! Readings that only the process itself can take, or time exactly: at a failure, and at its exit.

use std::ffi::CStr;

use floodmark_format::{Definition, EventKind, Gauge, PoolId, TagId};
use floodmark_record::{Caller, Lane, LoadedModule, Scratch, has_earlier_blocks, sys};

use crate::heap::record_reserved;

const STATUS: &CStr = c"/proc/self/status";
/// A module with less zero-filled data does not renew the gauge of static data.
const MIN_STATIC_BYTES: u64 = 4 << 20;

/// Records the kernel's figures, and returns how much address space a limit still leaves.
#[inline(never)]
pub(crate) fn record_memory(lane: &mut Lane) -> Option<u64> {
    lane.with_scratch(|lane, Scratch { bytes, .. }| {
        record_status(lane, sys::read_file(STATUS, bytes).unwrap_or_default())
    })?
}

/// As [`record_memory`], for a process that was already running: also says what it held.
pub(crate) fn record_baseline(lane: &mut Lane) {
    lane.with_scratch(|lane, Scratch { bytes, .. }| {
        let status = sys::read_file(STATUS, bytes).unwrap_or_default();
        if let Some(bytes) = bytes_in(status, b"RssAnon:") {
            let bytes = bytes.saturating_sub(floodmark_record::own_bytes() as u64);
            lane.define(&Definition::BeforeRecording { bytes });
        }
        record_status(lane, status);
    });
}

/// Records the size of all static data, if a new module has added much. CUDA's libraries fill
/// 100 MiB of it as they load, which would pass for the memory of an unknown allocator.
pub(crate) fn record_static_data(new: &LoadedModule) {
    let zero_filled = |module: &LoadedModule| {
        let loaded = module.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        loaded.map(|header| header.p_memsz.saturating_sub(header.p_filesz)).sum::<u64>()
    };
    if zero_filled(new) < MIN_STATIC_BYTES || new.is_recorder() {
        return;
    }
    // A running sum would keep modules that have been unloaded, and count the program twice.
    let mut value = 0;
    LoadedModule::find(|module| {
        value += if module.is_recorder() { 0 } else { zero_filled(module) };
        false
    });
    if let Some(mut lane) = Lane::enter() {
        lane.event_now(EventKind::Gauge { gauge: Gauge::StaticData, pool: None, value });
    }
}

fn bytes_in(status: &[u8], name: &[u8]) -> Option<u64> {
    let line = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name))?;
    let kibibytes = str::from_utf8(line.strip_suffix(b"kB")?).ok()?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

fn record_status(lane: &mut Lane, status: &[u8]) -> Option<u64> {
    let bytes = |name: &[u8]| bytes_in(status, name);
    let (rss, mapped) = (bytes(b"VmRSS:"), bytes(b"VmSize:"));
    let limit = sys::limit(libc::RLIMIT_AS);
    let tick = lane.exact_now();
    for (gauge, value) in [
        (Gauge::AddressSpace, mapped),
        (Gauge::AddressSpaceLimit, limit),
        // The kernel's peak may be older than the recording.
        (Gauge::PeakRss, bytes(b"VmHWM:").filter(|_| !has_earlier_blocks())),
        (Gauge::Recorder, Some(floodmark_record::own_bytes() as u64)),
        (Gauge::RssShared, bytes(b"RssShmem:")),
        (Gauge::RssFile, rss.zip(bytes(b"RssAnon:")).map(|(all, own)| all.saturating_sub(own))),
        (Gauge::Rss, rss),
    ] {
        if let Some(value) = value {
            lane.event(tick, &EventKind::Gauge { gauge, pool: None, value });
        }
    }
    Some(limit?.saturating_sub(mapped?))
}

#[cold]
pub(crate) fn record_failure(lane: &mut Lane, pool: PoolId, size: usize, caller: Caller) {
    record_reserved(lane);
    let free_bytes = record_memory(lane);
    let stack = lane.stack(caller);
    let (size, tag) = (size as u64, TagId::NONE);
    lane.event_now(EventKind::Failure { pool, size, free_bytes, stack, tag });
    crate::references::python::note_failure(lane);
}
