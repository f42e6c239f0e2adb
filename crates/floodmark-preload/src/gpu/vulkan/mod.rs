//! A Vulkan layer, which `floodmark run` names to the loader.
//!
//! Each memory object is a segment, and each buffer or image bound to it a block. Vulkan has no
//! addresses for these, so each object is given a range of its own.

mod chain;
mod commands;
mod descriptors;
mod heaps;
pub(super) mod loader;
mod memory;
mod objects;
mod resources;

use std::ffi::{CStr, c_char};

use ash::vk;

use super::call::{Call, Hook};
use chain::{DEVICES, INSTANCES};

static INSTANCE_HOOKS: &[&Hook] = hooks! {
    chain::create_instance: c"vkCreateInstance";
    chain::destroy_instance: c"vkDestroyInstance";
    chain::create_device: c"vkCreateDevice";
    heaps::properties: c"vkGetPhysicalDeviceMemoryProperties";
    heaps::properties_2:
        c"vkGetPhysicalDeviceMemoryProperties2" c"vkGetPhysicalDeviceMemoryProperties2KHR";
};

static DEVICE_HOOKS: &[&Hook] = hooks! {
    chain::destroy_device: c"vkDestroyDevice";
    memory::allocate: c"vkAllocateMemory";
    memory::free: c"vkFreeMemory";
    resources::create_buffer: c"vkCreateBuffer";
    resources::destroy_buffer: c"vkDestroyBuffer";
    resources::destroy_image: c"vkDestroyImage";
    resources::bind_buffer: c"vkBindBufferMemory";
    resources::bind_image: c"vkBindImageMemory";
    resources::bind_buffers: c"vkBindBufferMemory2" c"vkBindBufferMemory2KHR";
    resources::bind_images: c"vkBindImageMemory2" c"vkBindImageMemory2KHR";
    resources::set_name: c"vkSetDebugUtilsObjectNameEXT";
    descriptors::allocate: c"vkAllocateDescriptorSets";
    descriptors::free: c"vkFreeDescriptorSets";
    descriptors::end_pool: c"vkResetDescriptorPool" c"vkDestroyDescriptorPool";
    descriptors::update: c"vkUpdateDescriptorSets";
    descriptors::bind: c"vkCmdBindDescriptorSets";
    descriptors::push: c"vkCmdPushDescriptorSet" c"vkCmdPushDescriptorSetKHR";
    descriptors::mark_untracked:
        c"vkCreateDescriptorUpdateTemplate" c"vkCreateDescriptorUpdateTemplateKHR"
        c"vkCmdBindDescriptorSets2" c"vkCmdBindDescriptorSets2KHR"
        c"vkCmdPushDescriptorSet2" c"vkCmdPushDescriptorSet2KHR";
    commands::allocate: c"vkAllocateCommandBuffers";
    commands::begin: c"vkBeginCommandBuffer";
    commands::free: c"vkFreeCommandBuffers";
    commands::destroy_pool: c"vkDestroyCommandPool";
    commands::copy: c"vkCmdCopyBuffer";
    commands::copy_2: c"vkCmdCopyBuffer2" c"vkCmdCopyBuffer2KHR";
    commands::write: c"vkCmdFillBuffer" c"vkCmdUpdateBuffer";
    commands::to_image: c"vkCmdCopyBufferToImage";
    commands::to_image_2: c"vkCmdCopyBufferToImage2" c"vkCmdCopyBufferToImage2KHR";
    commands::from_image: c"vkCmdCopyImageToBuffer";
    commands::from_image_2: c"vkCmdCopyImageToBuffer2" c"vkCmdCopyImageToBuffer2KHR";
    commands::query_results: c"vkCmdCopyQueryPoolResults";
    commands::execute: c"vkCmdExecuteCommands";
    commands::submit: c"vkQueueSubmit";
    commands::submit_2: c"vkQueueSubmit2" c"vkQueueSubmit2KHR";
};

/// `VkNegotiateLayerInterface`
#[repr(C)]
struct Negotiation {
    header: [usize; 2],
    version: u32,
    instance_function: usize,
    device_function: usize,
    physical_device_function: usize,
}

/// The layer's manifest gives this name in place of the usual one.
#[unsafe(no_mangle)]
extern "C" fn floodmark_vulkan_negotiate(terms: &mut Negotiation) -> vk::Result {
    const VERSION: u32 = 2;
    if terms.version < VERSION {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    }
    terms.version = VERSION;
    terms.instance_function = instance_function as *const () as usize;
    terms.device_function = device_function as *const () as usize;
    terms.physical_device_function = 0;
    vk::Result::SUCCESS
}

unsafe extern "C" fn instance_function(instance: u64, name: *const c_char) -> usize {
    // SAFETY: the name is a C string, and the handle null or the loader's.
    let (name, instance) = unsafe { (CStr::from_ptr(name), INSTANCES.get(instance)) };
    let next = instance.map_or(0, |instance| instance.next.find(name));
    let hook = INSTANCE_HOOKS.iter().chain(DEVICE_HOOKS).find(|hook| hook.name == name);
    match (name.to_bytes(), hook) {
        (b"vkGetInstanceProcAddr", _) => instance_function as *const () as usize,
        (b"vkGetDeviceProcAddr", _) => device_function as *const () as usize,
        (b"vkCreateInstance", Some(hook)) => hook.entry as usize,
        (_, Some(hook)) if next != 0 => hook.entry as usize,
        _ => next,
    }
}

unsafe extern "C" fn device_function(device: u64, name: *const c_char) -> usize {
    // SAFETY: the name is a C string, and the handle null or the loader's.
    let (name, device) = unsafe { (CStr::from_ptr(name), DEVICES.get(device)) };
    let next = device.map_or(0, |device| device.next.find(name));
    match DEVICE_HOOKS.iter().find(|hook| hook.name == name) {
        _ if name == c"vkGetDeviceProcAddr" => device_function as *const () as usize,
        Some(hook) if next != 0 => hook.entry as usize,
        _ => next,
    }
}

/// # Safety
/// `start` must be null, or point to `count` items that outlive their use.
unsafe fn items<'a, T>(start: *const T, count: u32) -> &'a [T] {
    // SAFETY: passed on.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count as usize) } }
}

/// The array that follows its count in a call's arguments.
///
/// # Safety
/// It must be one of `T`.
unsafe fn counted<'a, T>(call: &'a Call, count: usize) -> &'a [T] {
    // SAFETY: passed on.
    unsafe { items(call.argument(count + 1) as *const T, call.argument(count) as u32) }
}

/// The structures in a `pNext` chain that are of one type.
///
/// # Safety
/// `first` must be null or start a valid chain, in which that type's structure is `T`.
unsafe fn chained<T>(
    first: *const std::ffi::c_void,
    wanted: vk::StructureType,
) -> impl Iterator<Item = *mut T> {
    let link = |pointer: *const vk::BaseInStructure<'static>| {
        // SAFETY: passed on.
        (!pointer.is_null()).then(|| unsafe { (pointer, (*pointer).s_type, (*pointer).p_next) })
    };
    std::iter::successors(link(first.cast()), move |&(_, _, next)| link(next))
        .filter(move |&(_, found, _)| found == wanted)
        .map(|(pointer, ..)| pointer.cast_mut().cast())
}
