//! Which of the process's addresses can hold the program's pointers, by the kernel's account.

use std::ops::Range;

use floodmark_record::sys;

use crate::memory::Fallible;

/// The ranges that are private and writable, in order.
pub(super) struct WritableRegions(Vec<Range<u64>>);

impl WritableRegions {
    pub fn read() -> Option<Self> {
        let (mut regions, mut line) = (Vec::new(), Vec::new());
        sys::read_in_parts(c"/proc/self/maps", &mut [0; 4096], |part| {
            for &byte in part {
                if byte == b'\n' {
                    regions.try_add_all(writable_range(&line))?;
                    line.clear();
                } else if line.len() < "ffffffffffffffff-ffffffffffffffff rwxp ".len() {
                    line.try_add(byte)?;
                }
            }
            Some(())
        })?;
        Some(Self(regions))
    }

    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        self.overlapping(&(address..address.saturating_add(1))).next().cloned()
    }

    /// The writable parts of a range.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        self.overlapping(&range).map(move |it| it.start.max(range.start)..it.end.min(range.end))
    }

    fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &Range<u64>> + use<'_> {
        let (first, end) = (self.0.partition_point(|it| it.end <= range.start), range.end);
        self.0.iter().skip(first).take_while(move |it| it.start < end)
    }
}

fn writable_range(line: &[u8]) -> Option<Range<u64>> {
    let mut fields = line.split(|byte| b"- ".contains(byte));
    let mut address = || u64::from_str_radix(str::from_utf8(fields.next()?).ok()?, 16).ok();
    let range = address()?..address()?;
    let permissions = line.split(|&byte| byte == b' ').nth(1)?;
    matches!(permissions, [b'r', b'w', _, b'p']).then_some(range)
}
