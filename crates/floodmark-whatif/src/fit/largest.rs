//! Searches for the largest value of the first variable that fits.

use super::device::Device;
use super::grid::{MAX_VALUE, Point};

/// How many values above the first that fails are tried too.
const MAX_RETRIES: u64 = 12;

/// The largest value up to `high` that passes, if those that pass come first.
fn bisect(mut high: u64, passes: impl Fn(u64) -> bool) -> u64 {
    let mut low = 0;
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        (low, high) = if passes(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}

/// `point` gives the other variables. Without an answer, returns the end of the range, and the
/// words that say whether it fits.
pub(super) fn that_fits(
    devices: &[&Device<'_, '_>],
    point: Point,
    capacity_bytes: u64,
) -> Result<Point, (Point, &'static str)> {
    let with = |value| [&[value], &point[1..]].concat();
    let has_room = |value| devices.iter().all(|it| it.has_room(&with(value), capacity_bytes));
    let fits = |value| devices.iter().all(|it| it.fits(&with(value), capacity_bytes));
    let mut doublings = (0..).map(|it| point[0] << it).take_while(|&it| it <= MAX_VALUE);
    let too_large =
        doublings.find(|&it| !has_room(it)).ok_or((with(MAX_VALUE), "would still fit"))?;
    // Replaying the allocator is slow, so the tensors alone first narrow the search.
    let ceiling = bisect(too_large, has_room);
    let first = if fits(ceiling.max(1)) { ceiling } else { bisect(ceiling, fits) };
    // A size can fit although a smaller one fails, if it fills its segments better.
    let stride = (ceiling - first).div_ceil(MAX_RETRIES).max(1) as usize;
    match (first + 1..ceiling).rev().step_by(stride).find(|&it| fits(it)).unwrap_or(first) {
        0 => Err((with(1), "already does not fit")),
        largest => Ok(with(largest)),
    }
}
