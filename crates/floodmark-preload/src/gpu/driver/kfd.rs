//! This process's whole use of an AMD device, as the kernel's compute driver counts it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs;

use super::host_pid;
use crate::memory::PerProcess;

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const PROCESSES: &str = "/sys/class/kfd/kfd/proc";

pub(super) fn own_use(bus_id: &CStr) -> Option<u64> {
    static FILES: PerProcess<BTreeMap<CString, Option<String>>> = PerProcess::new();
    let find =
        || Some(format!("{PROCESSES}/{}/vram_{}", own_id()?, gpu_id(bus_id.to_str().ok()?)?));
    number_in(FILES.lock().entry(bus_id.to_owned()).or_insert_with(find).as_ref()?)
}

fn number_in(path: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The driver lists every process of the host's that uses it, so a lone one is this one.
fn own_id() -> Option<u32> {
    host_pid()
        .or_else(|| only(fs::read_dir(PROCESSES).ok()?)?.ok()?.file_name().to_str()?.parse().ok())
}

/// Takes an address such as `0000:c1:00.0`. Partitions of a card that share one have no id.
fn gpu_id(bus_id: &str) -> Option<u64> {
    let mut parts = bus_id.split([':', '.']).map(|part| u64::from_str_radix(part, 16).ok());
    let [domain, bus, device, function] = [(); 4].map(|()| parts.next().flatten());
    let wanted = (domain?, (bus? << 8) | (device? << 3) | function?);
    let id_if_wanted = |node: &str| {
        let properties = fs::read_to_string(format!("{NODES}/{node}/properties")).ok()?;
        let property = |name: &str| {
            properties.lines().find_map(|line| line.strip_prefix(name))?.trim().parse::<u64>().ok()
        };
        // The higher bits number the partition.
        let address = (property("domain ").unwrap_or(0), property("location_id ")? & 0xffff);
        // A processor's node has the id 0.
        number_in(&format!("{NODES}/{node}/gpu_id")).filter(|&id| id != 0 && address == wanted)
    };
    only(
        fs::read_dir(NODES).ok()?.filter_map(|node| id_if_wanted(node.ok()?.file_name().to_str()?)),
    )
}
