//! The allocator's settings, as written in `PYTORCH_ALLOC_CONF`.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use crate::MIB;

pub(crate) const EXPANDABLE: &str = "expandable_segments";
pub(crate) const MAX_SPLIT: &str = "max_split_size_mb";
pub(crate) const DIVISIONS: &str = "roundup_power2_divisions";
const GARBAGE_COLLECTION: &str = "garbage_collection_threshold";
const FRACTION: &str = "per_process_memory_fraction";
const NON_SPLIT_ROUNDING: &str = "max_non_split_rounding_mb";
const LARGE_SEGMENT: &str = "large_segment_size_mb";
/// Options that PyTorch has, which may move blocks in ways that the model does not follow.
const UNMODELLED_SWITCHES: [&str; 2] =
    ["graph_capture_record_stream_reuse", "throw_on_cudamalloc_oom"];
const UNMODELLED_SIZES: [&str; 2] =
    ["expandable_segments_reserve", "expandable_segments_reserve_by_class"];

/// Options that move no block on the device, and which take True or False.
const SWITCHES: &[&str] = &[
    "release_lock_on_cudamalloc",
    "release_lock_on_hipmalloc",
    "pinned_use_cuda_host_register",
    "pinned_use_hip_host_register",
    "pinned_use_background_threads",
    "pinned_free_catch_all",
];

/// Settings that PyTorch would refuse, or that the model cannot replay.
#[derive(Debug, thiserror::Error)]
#[error("cannot replay `{option}`: {reason}")]
pub struct ConfError {
    option: String,
    reason: String,
}

/// Options as written, and what they mean.
#[derive(Clone, Debug, Default)]
pub struct Conf {
    options: Vec<(String, String)>,
    pub(crate) rules: Rules,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rules {
    pub expandable: bool,
    pub max_split_bytes: u64,
    pub non_split_rounding_bytes: u64,
    pub large_segment_bytes: u64,
    /// For sizes from 1 MiB, 2 MiB, 4 MiB and so on. Smaller sizes go by the first.
    pub divisions: [u64; 16],
    pub garbage_threshold: Option<f64>,
    pub fraction: Option<f64>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            expandable: false,
            max_split_bytes: u64::MAX,
            non_split_rounding_bytes: 20 * MIB,
            large_segment_bytes: 20 * MIB,
            divisions: [0; 16],
            garbage_threshold: None,
            fraction: None,
        }
    }
}

impl Conf {
    /// The settings in a pool's properties, as a snapshot names them.
    pub(crate) fn recorded(properties: &BTreeMap<String, String>) -> Self {
        let get = |key: &str| properties.get(key).map(String::as_str);
        let written = get("PYTORCH_ALLOC_CONF").or(get("PYTORCH_CUDA_ALLOC_CONF"));
        let written = split(written.unwrap_or_default()).filter_map(|text| text.split_once(':'));
        let mut written: Vec<_> = written.map(|(key, value)| (key.trim(), value.trim())).collect();
        written.sort_by_key(|&(key, _)| key != LARGE_SEGMENT);
        // The string holds only the options set last, so the numeric properties override it.
        let split_bytes = get("max_split_size").and_then(|bytes| bytes.parse::<u64>().ok());
        let split_mib = split_bytes.map(|bytes| (bytes / MIB).to_string());
        let expandable = get(EXPANDABLE)
            .map(|on| if on.eq_ignore_ascii_case("true") { "True" } else { "False" });
        let stated = [
            (MAX_SPLIT, split_mib.as_deref()),
            (EXPANDABLE, expandable),
            (GARBAGE_COLLECTION, get(GARBAGE_COLLECTION)),
        ];
        let stated = stated.into_iter().filter_map(|(key, value)| Some((key, value?)));

        let mut conf = Self::default();
        for (key, value) in written {
            conf = conf.with(key, value).unwrap_or(conf);
        }
        for (key, value) in stated {
            conf = conf.with(key, value).ok().filter(|new| new.rules != conf.rules).unwrap_or(conf);
        }
        conf
    }

    /// These options with one set or replaced.
    pub(crate) fn with(&self, key: &str, value: &str) -> Result<Self, ConfError> {
        let mut options = self.options.clone();
        options.retain(|(old, _)| old != key);
        options.push((key.to_owned(), value.to_owned()));
        Self::of(options)
    }

    pub(crate) fn option_count(&self) -> usize {
        self.options.len()
    }

    pub(crate) fn without(&self, keys: &[&str]) -> Self {
        let kept = self.options.iter().filter(|(key, _)| !keys.contains(&key.as_str()));
        Self::of(kept.cloned().collect()).unwrap_or_default()
    }

    fn of(options: Vec<(String, String)>) -> Result<Self, ConfError> {
        let mut rules = Rules::default();
        // PyTorch reads this one first, since the bounds and a default of others follow from it.
        let (first, rest): (Vec<_>, Vec<_>) = options.iter().partition(|it| it.0 == LARGE_SEGMENT);
        for (key, value) in first.into_iter().chain(rest) {
            let refuse = |reason| ConfError { option: format!("{key}:{value}"), reason };
            rules.set(key, value).map_err(refuse)?;
        }
        Ok(Self { options, rules })
    }

    /// Whether the model of these settings has been checked against the real allocator.
    pub(crate) fn is_validated(&self) -> bool {
        let rules = &self.rules;
        let resizes_pages = rules.large_segment_bytes != Rules::default().large_segment_bytes;
        let collects = rules.garbage_threshold.is_some();
        let is_unmodelled =
            |key: &str| UNMODELLED_SWITCHES.contains(&key) || UNMODELLED_SIZES.contains(&key);
        !(self.options.iter().any(|(key, _)| is_unmodelled(key))
            || (rules.expandable && (resizes_pages || collects)))
    }
}

/// Snapshots do not name their PyTorch, but 2.16 writes this setting and 2.11 does not.
pub(crate) fn is_from_newer_release(properties: &BTreeMap<String, String>) -> bool {
    properties.contains_key("max_cached_size")
}

impl Rules {
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let mebibytes = |least: u64| {
            let bytes = value.parse::<u64>().ok().map(|mib| mib.min(1 << 24) * MIB);
            let enough = bytes.filter(|&bytes| bytes >= least);
            enough.ok_or(format!("it takes a whole number of MiB, at least {}", least / MIB))
        };
        let share = value.parse::<f64>().ok().filter(|share| (0.0..=1.0).contains(share));
        let switch = || match value {
            "True" | "False" => Ok(value == "True"),
            _ => Err("it takes True or False, with a capital"),
        };
        match key {
            EXPANDABLE => self.expandable = switch()?,
            MAX_SPLIT => self.max_split_bytes = mebibytes(self.large_segment_bytes)?,
            NON_SPLIT_ROUNDING => {
                self.non_split_rounding_bytes = mebibytes(self.large_segment_bytes)?;
            }
            LARGE_SEGMENT => {
                self.large_segment_bytes = mebibytes(11 * MIB)?;
                self.non_split_rounding_bytes = self.large_segment_bytes;
            }
            DIVISIONS => {
                self.divisions = parse_divisions(value).ok_or(
                    "it takes a power of two, or a list of them by size such as [256:1,512:2,>:4]",
                )?;
            }
            GARBAGE_COLLECTION => {
                let inner = share.filter(|&share| share > 0.0 && share < 1.0);
                self.garbage_threshold =
                    Some(inner.ok_or("it takes a number above 0 and below 1")?);
            }
            FRACTION => {
                let share = share.ok_or("it takes a number from 0 to 1")?;
                self.fraction = Some(share).filter(|&share| share < 1.0);
            }
            "backend" if value != "native" => {
                return Err("only PyTorch's own allocator, backend:native, is modelled".into());
            }
            "backend" => {}
            "pinned_max_round_threshold_mb" | "pinned_max_cached_size_mb" => _ = mebibytes(0)?,
            "pinned_reserve_segment_size_mb" => _ = mebibytes(MIB)?,
            "pinned_num_register_threads" => {
                let count = value.parse::<u64>().ok().filter(|n| n.is_power_of_two() && *n <= 128);
                count.ok_or("it takes a power of two, up to 128")?;
            }
            _ if SWITCHES.contains(&key) || UNMODELLED_SWITCHES.contains(&key) => _ = switch()?,
            _ if UNMODELLED_SIZES.contains(&key) => {}
            _ => {
                return Err(format!(
                    "the options modelled are {EXPANDABLE}, {MAX_SPLIT}, {DIVISIONS}, \
                     {GARBAGE_COLLECTION}, {FRACTION}, {NON_SPLIT_ROUNDING} and {LARGE_SEGMENT}"
                ));
            }
        }
        Ok(())
    }
}

/// In a list, the first entry also covers all smaller sizes, and `>` all that are larger than
/// the entry before it.
fn parse_divisions(value: &str) -> Option<[u64; 16]> {
    let power_of_two = |text: &str| text.parse::<u64>().ok().filter(|n| n.is_power_of_two());
    let Some(list) = value.strip_prefix('[') else { return Some([power_of_two(value)?; 16]) };
    let mut divisions = [0; 16];
    let mut previous = None;
    for entry in list.strip_suffix(']')?.split(',') {
        let (size, count) = entry.split_once(':')?;
        let count = if count == "0" { 0 } else { power_of_two(count)? };
        if size == ">" {
            divisions[previous.unwrap_or(0) + 1..].fill(count);
        } else {
            let index = power_of_two(size)?.ilog2().min(15) as usize;
            divisions[previous.map_or(0, |_| index)..=index].fill(count);
            previous = Some(index);
        }
    }
    Some(divisions)
}

/// Splits at the commas outside brackets.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut in_list = false;
    let options = text.split(move |letter| {
        in_list = (in_list || letter == '[') && letter != ']';
        letter == ',' && !in_list
    });
    options.filter(|option| !option.is_empty())
}

impl FromStr for Conf {
    type Err = ConfError;

    fn from_str(text: &str) -> Result<Self, ConfError> {
        let text: String = text.split_whitespace().collect();
        let option = |option: &str| match option.split_once(':') {
            Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
            None => Err(ConfError {
                option: option.to_owned(),
                reason: "write options as name:value, such as max_split_size_mb:128".into(),
            }),
        };
        Self::of(split(&text).map(option).collect::<Result<_, _>>()?)
    }
}

impl Display for Conf {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let options: Vec<_> = self.options.iter().map(|(k, v)| format!("{k}:{v}")).collect();
        f.pad(&options.join(","))
    }
}

#[cfg(test)]
mod tests;
