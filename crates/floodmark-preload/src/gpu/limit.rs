//! The sizes that `floodmark run --limit` gives devices.

const VARIABLE: &str = "FLOODMARK_LIMITS";

pub(super) fn any() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// The limit on a device such as `cuda:0`. Each entry is `DEVICE=BYTES`, where a bare `cuda`
/// stands for all of its devices, and the last that applies wins.
pub(super) fn of(device: &str) -> Option<u64> {
    let limits = std::env::var(VARIABLE).ok()?;
    let back_end = device.split(':').next()?;
    let mut entries = limits.split(',').filter_map(|entry| entry.split_once('='));
    entries.rfind(|(name, _)| [device, back_end].contains(name))?.1.parse().ok()
}
