//! The first few of many rows, without holding them all.

use std::cmp::Ordering;

/// No table or plot is given more rows than this at once.
const MAX_ROWS: usize = 20_000;

pub struct TopN<T, F> {
    rows: Vec<T>,
    limit: usize,
    order: F,
    /// Whether the row at `limit` is a cutoff: no row that sorts after it can be kept.
    has_cutoff: bool,
}

impl<T, F: Fn(&T, &T) -> Ordering> TopN<T, F> {
    pub fn new(limit: usize, order: F) -> Self {
        Self { rows: Vec::new(), limit: limit.min(MAX_ROWS), order, has_cutoff: false }
    }

    #[inline]
    pub fn offer(&mut self, row: T) {
        if self.has_cutoff && (self.order)(&row, &self.rows[self.limit]).is_ge() {
            return;
        }
        self.rows.push(row);
        if self.rows.len() > 2 * self.limit + 64 {
            self.rows.select_nth_unstable_by(self.limit, &self.order);
            self.rows.truncate(self.limit + 1);
            self.has_cutoff = true;
        }
    }

    /// Whether it already has enough rows that sort before this one.
    pub fn would_refuse(&self, row: &T) -> bool {
        self.rows.iter().filter(|kept| (self.order)(kept, row).is_lt()).count() >= self.limit
    }

    pub fn into_sorted(mut self) -> Vec<T> {
        self.rows.sort_unstable_by(self.order);
        self.rows.truncate(self.limit);
        self.rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_a_full_sort_would() {
        for limit in [0, 1, 50, 2000] {
            let mut top = TopN::new(limit, u32::cmp);
            (0..1009).for_each(|n| top.offer(n * 389 % 1009));
            assert_eq!(top.into_sorted(), Vec::from_iter((0..1009).take(limit)));
        }
    }
}
