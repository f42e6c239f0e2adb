//! Tells the GPU's libraries where the recorder is, and the recorder how large each device is.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::input::Input;
use crate::{output, size};

/// A device, or all of one back end's, and the size that it is to seem.
#[derive(Clone, Debug)]
pub struct Limit {
    device: String,
    bytes: u64,
}

impl Limit {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (device, size) = text.split_once('=').ok_or("write DEVICE=SIZE, as in cuda:0=8GiB")?;
        let device = match device.split_once(':').map_or((device, None), |(a, b)| (a, Some(b))) {
            ("cuda" | "vulkan", None) => device.to_owned(),
            (back_end @ ("cuda" | "vulkan"), Some(number)) => match number.parse::<u16>() {
                Ok(number) => format!("{back_end}:{number}"),
                Err(_) => return Err(format!("`{number}` is not the number of a device")),
            },
            ("cpu", _) => return Err("limit the host with `ulimit -v` or a cgroup instead".into()),
            _ => return Err(format!("`{device}` cannot be limited; name cuda:N or vulkan:N")),
        };
        Ok(Self { device, bytes: size::parse(size)? })
    }

    fn covers(&self, device: &str) -> bool {
        device == self.device || device.split(':').next() == Some(&self.device)
    }
}

pub(super) fn prepare(command: &mut Command, library: &Path, limits: &[Limit]) -> Result<()> {
    const NVTX_TOOL: &str = "NVTX_INJECTION64_PATH";
    // NVTX takes one tool, and the user's comes first.
    if env::var_os(NVTX_TOOL).is_none() {
        command.env(NVTX_TOOL, library);
    }
    if !limits.is_empty() {
        let entries = limits.iter().map(|limit| format!("{}={}", limit.device, limit.bytes));
        command.env("FLOODMARK_LIMITS", entries.collect::<Vec<_>>().join(","));
    }
    Ok(())
}

/// A rehearsal that passes because it limited the wrong device proves nothing.
pub(super) fn warn_of_unused(limits: &[Limit], recording: &Path) {
    let Some(Ok(input)) = (!limits.is_empty()).then(|| Input::open(recording)) else { return };
    let pools = &input.trace.catalog().pools;
    for limit in limits.iter().filter(|limit| !pools.iter().any(|pool| limit.covers(&pool.device)))
    {
        output::warning(format_args!(
            "the program allocated nothing on {}, so its limit was never tested; `floodmark \
             doctor` lists the devices",
            limit.device
        ));
    }
}
