//! Memory from `cuMemCreate` or `hipMemCreate`. It is one block however often it is mapped, and
//! lives until it is both released and unmapped.

use std::collections::BTreeMap;

use super::allocation::Request;
use super::state::{Memory, State};
use super::{Driver, SUCCESS};
use crate::gpu::call::Call;
use crate::memory::Fallible;

/// Such a block has no address of its own. Its key has this bit, which no address has.
const KEY_BIT: u64 = 1 << 63;

#[derive(Default)]
pub(super) struct VirtualMemory {
    created: u64,
    /// The key behind each handle.
    handles: BTreeMap<u64, u64>,
    /// The size and key of each mapping, by its address.
    mappings: BTreeMap<u64, (u64, u64)>,
    /// How many mappings and unreleased handles each key has.
    references: BTreeMap<u64, u32>,
}

impl VirtualMemory {
    pub(super) fn key_at(&self, address: u64) -> Option<u64> {
        let (start, &(size, key)) = self.mappings.range(..=address).next_back()?;
        (address - start < size).then_some(key)
    }

    fn refer(&mut self, key: u64) {
        *self.references.entry(key).or_default() += 1;
    }
}

fn drop_reference(state: &mut State, key: u64) {
    let memory = &mut state.virtual_memory;
    let Some(count) = memory.references.get_mut(&key) else { return };
    *count -= 1;
    if *count == 0 {
        memory.references.remove(&key);
        memory.handles.retain(|_, other| *other != key);
        state.remove(key);
    }
}

/// `LOCATION` is how many 32-bit words of the properties lie ahead of the location.
pub(super) unsafe fn create<const LOCATION: usize>(driver: &'static Driver, call: &Call) -> i32 {
    const ON_DEVICE: u32 = 1;
    /// Its location has the device in its first byte.
    const IN_LOCALITY_DOMAIN: u32 = 6;
    // SAFETY: the third argument points to the properties, which have at least four words.
    let properties = unsafe { call.read::<[u32; 4]>(2) };
    let place = match properties.as_ref().and_then(|words| words.get(LOCATION..)) {
        Some(&[ON_DEVICE, id, ..]) => Memory::Device(id as i32),
        Some(&[IN_LOCALITY_DOMAIN, id, ..]) => Memory::Device(id as i32 & 0xff),
        Some(_) => Memory::Pinned,
        None => return call.forward(),
    };
    Request { context: None, ..Request::new(driver, place, call.arguments[1]) }.make(call, |new| {
        let memory = &mut driver.state().virtual_memory;
        memory.created += 1;
        let key = KEY_BIT | memory.created;
        // SAFETY: the first argument points to the handle.
        memory.handles.extend(unsafe { call.read::<u64>(0) }.map(|handle| (handle, key)));
        memory.refer(key);
        Request { address: key, ..new }
    })
}

pub(super) unsafe fn retain(driver: &'static Driver, call: &Call) -> i32 {
    let status = call.forward();
    let memory = &mut driver.state().virtual_memory;
    if let Some(key) = memory.key_at(call.arguments[1]).filter(|_| status == SUCCESS) {
        // SAFETY: the first argument points to the handle.
        memory.handles.extend(unsafe { call.read::<u64>(0) }.map(|handle| (handle, key)));
        memory.refer(key);
    }
    status
}

pub(super) unsafe fn map(driver: &'static Driver, call: &Call) -> i32 {
    let (status, [address, size, _, handle, ..]) = (call.forward(), call.arguments);
    let memory = &mut driver.state().virtual_memory;
    if let Some(&key) = memory.handles.get(&handle).filter(|_| status == SUCCESS) {
        memory.mappings.insert(address, (size, key));
        memory.refer(key);
    }
    status
}

/// Holds the lock throughout, so that no other thread records the handle's reuse meanwhile.
pub(super) unsafe fn release(driver: &'static Driver, call: &Call) -> i32 {
    let mut state = driver.state();
    state.sample_at_peaks();
    let status = call.forward();
    let key = state.virtual_memory.handles.get(&call.arguments[0]).copied();
    if let Some(key) = key.filter(|_| status == SUCCESS) {
        drop_reference(&mut state, key);
    }
    status
}

/// The call may wait for the device, so the mappings are taken out first and the lock let go.
pub(super) unsafe fn unmap(driver: &'static Driver, call: &Call) -> i32 {
    let [address, size, ..] = call.arguments;
    let mut state = driver.state();
    state.sample_at_peaks();
    let mappings = &mut state.virtual_memory.mappings;
    let range = address..address.saturating_add(size);
    let unmapped = Vec::of_what_fits(mappings.range(range).map(|(&start, &rest)| (start, rest)));
    for (start, _) in &unmapped {
        mappings.remove(start);
    }
    drop(state);

    let status = call.forward();
    let mut state = driver.state();
    if status == SUCCESS {
        unmapped.into_iter().for_each(|(_, (_, key))| drop_reference(&mut state, key));
    } else {
        state.virtual_memory.mappings.extend(unmapped);
    }
    status
}
