//! A small plot of memory over time.

use floodmark_analysis::{Bytes, Nanos};

use super::{ACCENT, DIM, Page};

pub(super) const COLUMNS: usize = 72;
const ROWS: u128 = 6;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Each column is the greatest value in its stretch of time, so the peak is always drawn.
pub(super) fn draw(page: &mut Page, columns: &[u64], duration: Nanos) {
    let peak = columns.iter().copied().max().unwrap_or(0);
    let height = |bytes: u64| (u128::from(bytes) * ROWS * 8).div_ceil(peak.max(1).into());
    for row in (0..ROWS).rev() {
        let (label, axis) =
            if row == ROWS - 1 { (Bytes(peak).to_string(), '┤') } else { (String::new(), '│') };
        let cell = |&bytes: &u64| EIGHTHS[height(bytes).saturating_sub(row * 8).min(8) as usize];
        page.put(DIM, format_args!("{label:>12} {axis}"));
        page.line(ACCENT, columns.iter().map(cell).collect::<String>().trim_end());
    }
    page.line(DIM, format_args!("{:>12} └{:─>COLUMNS$}", 0, format!(" {duration}")));
}
