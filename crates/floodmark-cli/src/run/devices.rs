//! Tells the GPU's libraries where the recorder is, and the recorder how large each device is.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use super::joined;
use super::library::write_if_changed;
use crate::input::Input;
use crate::{output, size};

const LAYER: &str = "VK_LAYER_FLOODMARK_memory";

/// A device, or every device of a back end, and the capacity that it should report.
#[derive(Clone, Debug)]
pub struct Limit {
    device: String,
    bytes: u64,
}

impl Limit {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (device, size) = text.split_once('=').ok_or("write DEVICE=SIZE, as in cuda:0=8GiB")?;
        let device = match device.split_once(':').map_or((device, None), |(a, b)| (a, Some(b))) {
            ("cuda" | "hip" | "vulkan", None) => device.to_owned(),
            (back_end @ ("cuda" | "hip" | "vulkan"), Some(number)) => match number.parse::<u16>() {
                Ok(number) => format!("{back_end}:{number}"),
                Err(_) => return Err(format!("`{number}` is not the number of a device")),
            },
            ("cpu", _) => return Err("limit the host with `ulimit -v` or a cgroup instead".into()),
            _ => {
                return Err(format!(
                    "`{device}` cannot be limited; name cuda:N, hip:N or vulkan:N"
                ));
            }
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
    let folder = write_manifest(library).context("cannot install the Vulkan layer")?;
    // The loader ignores the second variable whenever the first is set.
    let is_replaced = env::var_os("VK_LAYER_PATH").is_some();
    let search_path = if is_replaced { "VK_LAYER_PATH" } else { "VK_ADD_LAYER_PATH" };
    command.env(search_path, joined(folder.into(), search_path));
    // Our layer goes first, so other layers see its calls and it does not record theirs.
    command.env("VK_INSTANCE_LAYERS", joined(LAYER.into(), "VK_INSTANCE_LAYERS"));
    if !limits.is_empty() {
        let entries = limits.iter().map(|limit| format!("{}={}", limit.device, limit.bytes));
        command.env("FLOODMARK_LIMITS", entries.collect::<Vec<_>>().join(","));
    }
    Ok(())
}

/// Describes the library as a Vulkan layer, in a folder beside it, which is returned.
fn write_manifest(library: &Path) -> Result<PathBuf> {
    let manifest = json!({
        "file_format_version": "1.1.2",
        "layer": {
            "name": LAYER,
            "type": "GLOBAL",
            "library_path": library.to_string_lossy(),
            "api_version": "1.4.0",
            "implementation_version": "1",
            "description": "Records device memory for Floodmark",
            "functions": {"vkNegotiateLoaderLayerInterfaceVersion": "floodmark_vulkan_negotiate"},
        },
    });
    let folder = library.with_extension("layer");
    DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
    write_if_changed(&folder.join("floodmark.json"), manifest.to_string().as_bytes())?;
    Ok(folder)
}

/// Warns of each limit on a device that the program never used, since that limit tested nothing.
pub(super) fn warn_of_unused(limits: &[Limit], recording: &Path) {
    let Some(Ok(input)) = (!limits.is_empty()).then(|| Input::open(recording)) else { return };
    let pools = &input.trace.catalog().pools;
    let is_unused = |limit: &&Limit| !pools.iter().any(|pool| limit.covers(&pool.device));
    for Limit { device, .. } in limits.iter().filter(is_unused) {
        output::warning(format_args!(
            "the program allocated nothing on {device}, so its limit was never tested; \
             `floodmark doctor` lists the devices"
        ));
    }
}
