//! Lengths of time as people type them.

use std::time::Duration;

/// Each with its nanoseconds.
const UNITS: [(&str, f64); 8] = [
    ("ns", 1e0),
    ("us", 1e3),
    ("µs", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
    ("m", 6e10),
    ("h", 3.6e12),
    ("", 1e9),
];

/// Parses `200ms`, `2.5s`, `10min`, `1h 30m` or plain seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    // `humantime` refuses a bare number, `.5s`, `1e3ms` and a fraction that it would have to round.
    let in_unit = |(unit, nanos): (&str, f64)| {
        let nanos = text.trim().strip_suffix(unit)?.trim().parse::<f64>().ok()? * nanos;
        (0.0..f64::INFINITY).contains(&nanos).then(|| Duration::from_nanos(nanos.round() as u64))
    };
    let duration = humantime::parse_duration(text).ok();
    duration
        .or_else(|| UNITS.into_iter().find_map(in_unit))
        .ok_or_else(|| format!("`{text}` is not a time; write one like 200ms, 30s or 5m"))
}

/// As [`parse`], in nanoseconds.
pub fn parse_ns(text: &str) -> Result<u64, String> {
    Ok(u64::try_from(parse(text)?.as_nanos()).unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::parse_ns;

    #[test]
    fn times_parse_with_a_unit_or_as_seconds() {
        for (text, ms) in [
            ("0", 0),
            ("1.5", 1500),
            ("2.5s", 2500),
            (".5 s", 500),
            ("1e3ms", 1000),
            ("2000µs", 2),
            ("10min", 600_000),
            ("1h 30m", 5_400_000),
        ] {
            assert_eq!(parse_ns(text), Ok(ms * 1_000_000), "{text}");
        }
        for bad in ["", "s", "soon", "-1s", "inf", "NaN", "5 parsecs"] {
            assert!(parse_ns(bad).is_err(), "{bad}");
        }
    }
}
