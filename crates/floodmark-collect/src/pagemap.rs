//! Finds which of a process's anonymous pages are its alone, and which it shares since a fork.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use floodmark_format::CopiedPages;

use crate::proc::{Resident, Stat, page_bytes};

const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;
/// Pages are counted in aligned stretches of at least this, and a sample is this much of a stretch.
const WINDOW_BYTES: u64 = 128 << 10;
const MAX_READ_BYTES: u64 = 512 << 20;
/// A larger mapping is a reservation, as a sanitizer's is, and would take minutes.
const MAX_MAPPING_BYTES: u64 = 1 << 40;

pub(crate) struct Scan {
    /// The process's minor faults as the scan began.
    pub minor_faults: u64,
    pub shared_bytes: u64,
    pub exclusive_bytes: u64,
    /// As in [`CopiedPages`].
    pub ranges: Vec<(Range<u64>, u64)>,
}

/// Reading takes about 20 ms for each GiB, so of a large process it reads only a sample.
pub(crate) fn scan(pid: u32) -> Option<Scan> {
    let minor_faults = Stat::of(pid)?.minor_faults;
    let stride = (Resident::of(pid)?.anonymous_bytes() / MAX_READ_BYTES + 1).next_power_of_two();
    let width = WINDOW_BYTES * stride;
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let pagemap = File::open(format!("/proc/{pid}/pagemap")).ok()?;
    let (mut stretches, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    let step = if stride > 1 { width } else { buffer.len() as u64 / 8 * page_bytes() };
    for mapping in String::from_utf8_lossy(&maps).lines().filter_map(private_mapping) {
        for aligned in (mapping.start / step * step..mapping.end).step_by(step as usize) {
            let part = aligned.max(mapping.start)..(aligned + step).min(mapping.end);
            let read = if stride > 1 { window(&part) } else { part.clone() };
            let entries = &mut buffer[..((read.end - read.start) / page_bytes() * 8) as usize];
            pagemap.read_exact_at(entries, read.start / page_bytes() * 8).ok()?;
            let weight = page_bytes() * (part.end - part.start) / (read.end - read.start);
            let addresses = (read.start..).step_by(page_bytes() as usize);
            for (address, entry) in addresses.zip(entries.as_chunks::<8>().0) {
                let flags = u64::from_ne_bytes(*entry) & (PRESENT | FILE_OR_SHARED | EXCLUSIVE);
                if flags == PRESENT | EXCLUSIVE {
                    add(&mut stretches, address / width, weight);
                }
            }
        }
    }
    // A process that has exited meanwhile reads as empty.
    let anonymous_bytes = Resident::of(pid).filter(|it| it.bytes > 0)?.anonymous_bytes();
    let exclusive_bytes = stretches.iter().map(|&(_, bytes)| bytes).sum();
    let shared_bytes = anonymous_bytes.saturating_sub(exclusive_bytes);
    Some(Scan { minor_faults, shared_bytes, exclusive_bytes, ranges: ranges(stretches, width) })
}

/// The sample of a range. Its place is hashed, so that it keeps step with no pattern of the program's.
fn window(range: &Range<u64>) -> Range<u64> {
    let places = ((range.end - range.start) / WINDOW_BYTES).max(1);
    let hash = (range.start / page_bytes()).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let start = range.start + hash % places * WINDOW_BYTES;
    start..(start + WINDOW_BYTES).min(range.end)
}

fn private_mapping(line: &str) -> Option<Range<u64>> {
    let (addresses, rest) = line.split_once(' ')?;
    let (start, end) = addresses.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    let is_private = matches!(rest.as_bytes(), [_, b'w', _, b'p', ..]);
    (is_private && range.end - range.start <= MAX_MAPPING_BYTES).then_some(range)
}

fn add(stretches: &mut Vec<(u64, u64)>, number: u64, bytes: u64) {
    match stretches.last_mut() {
        Some((last, sum)) if *last == number => *sum += bytes,
        _ => stretches.push((number, bytes)),
    }
}

/// Joins neighbouring stretches that are about as full, and widens them until few ranges are left.
fn ranges(mut stretches: Vec<(u64, u64)>, mut width: u64) -> Vec<(Range<u64>, u64)> {
    loop {
        let quarter = |bytes: u64| (bytes - 1) / (width / 4);
        let runs = stretches.chunk_by(|a, b| a.0 + 1 == b.0 && quarter(a.1) == quarter(b.1));
        if runs.clone().count() <= CopiedPages::MAX_RANGES {
            let range = |run: &[(u64, u64)]| {
                let addresses = run[0].0 * width..(run[run.len() - 1].0 + 1) * width;
                (addresses, run.iter().map(|&(_, bytes)| bytes).sum())
            };
            return runs.map(range).collect();
        }
        for (number, bytes) in std::mem::take(&mut stretches) {
            add(&mut stretches, number / 2, bytes);
        }
        width *= 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_pages_become_few_ranges_with_the_same_sum() {
        let found = ranges(
            (0..100_000).map(|at| (at * 3, page_bytes() * (1 + at % 16))).collect(),
            WINDOW_BYTES,
        );
        assert!(found.len() <= CopiedPages::MAX_RANGES);
        assert_eq!(found.iter().map(|it| it.1).sum::<u64>(), 850_000 * page_bytes());
        assert!(found.windows(2).all(|two| two[0].0.end <= two[1].0.start));
    }
}
