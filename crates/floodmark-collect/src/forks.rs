//! Estimates the anonymous memory that a process still shares with others since a fork.
//!
//! Only a scan of the page tables tells, at a cost that grows with RSS. But a copy is a page fault
//! that adds nothing to RSS, so those faults say when a scan is due, and stand in between scans.

use crate::pagemap::Scan;
use crate::proc::page_bytes;

/// Fewer suspected copies than this are not worth a scan.
const MIN_SUSPECTED_BYTES: u64 = 4 << 20;

/// One process of a *family*: a process and its forks.
#[derive(Clone, Debug)]
pub(crate) struct Sharing {
    /// The number of the family's first process.
    pub family: u32,
    pub is_fork: bool,
    /// What it shared at the last scan or fork, and its copies up to then.
    scanned_bytes: u64,
    copied_bytes: u64,
    /// Its minor faults and anonymous RSS at the last sample.
    last: (u64, u64),
    /// The pages faulted in since the scan beyond the rise in RSS, and the falls in RSS.
    suspected_bytes: u64,
    freed_bytes: u64,
    /// The share of the suspected copies that the last scan confirmed, if that was most.
    confirmed_share: f64,
    /// The suspected copies that the next scan waits for, after scans that found none.
    backoff_bytes: u64,
}

impl Sharing {
    pub fn new(family: u32, shared_bytes: u64, is_fork: bool, last: (u64, u64)) -> Self {
        Self {
            family,
            is_fork,
            scanned_bytes: shared_bytes,
            copied_bytes: 0,
            last,
            suspected_bytes: 0,
            freed_bytes: 0,
            confirmed_share: 0.0,
            backoff_bytes: 0,
        }
    }

    /// A new fork shares all that its parent has, even what the parent had copied.
    pub fn fork_again(&mut self, shared_bytes: u64) {
        if self.is_fork {
            (self.scanned_bytes, self.confirmed_share) = (shared_bytes, 0.0);
        } else {
            *self = Self::new(self.family, shared_bytes, false, self.last);
        }
    }

    pub fn is_backing_off(&self) -> bool {
        self.backoff_bytes > 0
    }

    pub fn update(&mut self, minor_faults: u64, anonymous_bytes: u64) {
        let (faults, before) = std::mem::replace(&mut self.last, (minor_faults, anonymous_bytes));
        let faulted = minor_faults.saturating_sub(faults) * page_bytes();
        self.suspected_bytes += faulted.saturating_sub(anonymous_bytes.saturating_sub(before));
        self.freed_bytes += before.saturating_sub(anonymous_bytes);
        self.scanned_bytes = self.scanned_bytes.min(anonymous_bytes);
    }

    /// An estimate, capped at the copies that scans have confirmed.
    fn copied_since_scan(&self) -> u64 {
        let estimate = (self.suspected_bytes as f64 * self.confirmed_share) as u64;
        estimate.min(self.copied_bytes).min(self.scanned_bytes)
    }

    pub fn shared_bytes(&self) -> u64 {
        self.scanned_bytes - self.copied_since_scan()
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes + self.copied_since_scan()
    }

    /// How far the estimate may be out, if that is enough for a scan.
    pub fn uncertain_bytes(&self) -> Option<u64> {
        let uncertain = (self.suspected_bytes + self.freed_bytes).min(self.scanned_bytes);
        let enough = (self.copied_bytes / 2).min(self.scanned_bytes / 2).max(MIN_SUSPECTED_BYTES);
        let is_worth_it = uncertain >= enough.max(self.last.1 / 32);
        (is_worth_it && self.suspected_bytes + self.freed_bytes >= self.backoff_bytes)
            .then_some(uncertain)
    }

    /// Without a scan, as when the process may not be inspected, it only resets the uncertainty.
    pub fn correct(&mut self, scan: Option<&Scan>) {
        let Some(scan) = scan else {
            (self.suspected_bytes, self.freed_bytes) = (0, 0);
            return;
        };
        let later_bytes = self.last.0.saturating_sub(scan.minor_faults) * page_bytes();
        let later_bytes = later_bytes.min(self.suspected_bytes);
        let unshared = self.scanned_bytes.saturating_sub(scan.shared_bytes);
        let share = unshared as f64 / (self.suspected_bytes - later_bytes).max(1) as f64;
        self.confirmed_share = if share >= 0.75 { share.min(1.0) } else { 0.0 };
        self.copied_bytes = (self.copied_bytes + unshared).min(scan.exclusive_bytes);
        self.scanned_bytes -= unshared;
        self.backoff_bytes = match unshared < MIN_SUSPECTED_BYTES / 4 {
            true => (2 * self.backoff_bytes)
                .clamp(2 * MIN_SUSPECTED_BYTES, self.scanned_bytes.max(2 * MIN_SUSPECTED_BYTES)),
            false => 0,
        };
        self.last.0 = self.last.0.max(scan.minor_faults);
        (self.suspected_bytes, self.freed_bytes) = (later_bytes, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn after_faults(copied: u64) -> Sharing {
        let mut sharing = Sharing::new(1, 100 * MIB, true, (0, 100 * MIB));
        sharing.update(20 * 256, 100 * MIB);
        assert_eq!(sharing.uncertain_bytes(), Some(20 * MIB));
        let (shared_bytes, exclusive_bytes) = ((100 - copied) * MIB, copied * MIB);
        let scan = Scan { minor_faults: 20 * 256, shared_bytes, exclusive_bytes, ranges: vec![] };
        sharing.correct(Some(&scan));
        sharing.update(35 * 256, 105 * MIB);
        sharing
    }

    #[test]
    fn faults_count_as_copies_only_where_a_scan_found_them_to_be() {
        let (copying, churning) = (after_faults(20), after_faults(2));
        assert_eq!([copying.copied_bytes(), copying.shared_bytes()], [30 * MIB, 70 * MIB]);
        assert_eq!([churning.copied_bytes(), churning.shared_bytes()], [2 * MIB, 98 * MIB]);
    }
}
