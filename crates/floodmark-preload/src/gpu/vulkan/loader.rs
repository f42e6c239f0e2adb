//! Says so when Vulkan's loader will not load the layer.

use std::env;

use floodmark_record::LoadedModule;

use crate::bundled::find_text;
use crate::late::joins_late;
use crate::loading::warn;

const LAYER: &str = "VK_LAYER_FLOODMARK_memory";
/// Loaders before 1.3.207 do not know this variable.
const ADDED_PATH: &str = "VK_ADD_LAYER_PATH";

pub(crate) fn on_module_load(module: &LoadedModule) {
    if !module.file_name().starts_with(b"libvulkan.so") {
        return;
    }
    let why = if joins_late() {
        "its layer must be there from the start, as under `floodmark run`"
    } else if !env::var("VK_INSTANCE_LAYERS").is_ok_and(|layers| layers.contains(LAYER)) {
        "this process was not given the VK_INSTANCE_LAYERS that `floodmark run` set"
    } else if env::var_os("VK_LAYER_PATH").is_none() && find_text(module, ADDED_PATH).is_none() {
        "its loader is older than 1.3.207; set VK_LAYER_PATH to any folder and record again"
    } else {
        return;
    };
    warn(&format!("Vulkan's memory is not recorded: {why}"));
}
