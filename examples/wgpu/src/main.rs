//! Tracks a wgpu device's buffers and textures, and checks each against wgpu's own allocator.
//!
//!     cargo run
//!
//! It needs a Vulkan driver; Mesa's lavapipe will do. A GPU's driver may pad and align
//! differently, and then the two differ and this says so.

use std::collections::BTreeMap;
use std::error::Error;

use floodmark::wgpu::Tracker;
use wgpu::{BufferUsages, TextureFormat};

const MIB: u64 = 1 << 20;
/// Of buffers on lavapipe.
const ALIGNMENT: u64 = 64;
const PREFIX: &str = "model.";

fn buffer(label: &str, size: u64, usage: BufferUsages) -> wgpu::BufferDescriptor<'_> {
    wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation: false }
}

fn texture(label: &str, format: TextureFormat, mips: u32) -> wgpu::TextureDescriptor<'_> {
    wgpu::TextureDescriptor {
        label: Some(label),
        size: wgpu::Extent3d { width: 1024, height: 512, depth_or_array_layers: 2 },
        mip_level_count: mips,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage: wgpu::TextureUsages::TEXTURE_BINDING,
        view_formats: &[],
        texture_binding_view_dimension: None,
    }
}

/// Compares live bytes by label. wgpu's report also lists buffers of its own.
fn compare(device: &wgpu::Device, when: &str) -> Result<(), Box<dyn Error>> {
    device.poll(wgpu::PollType::wait_indefinitely())?;
    let report = device.generate_allocator_report().ok_or("this back end makes no report")?;
    let ours = report.allocations.into_iter().filter(|block| block.name.starts_with(PREFIX));
    // The report counts the gap that aligns a block as a part of it.
    let gap = |offset: u64| offset.next_multiple_of(ALIGNMENT) - offset;
    let by_wgpu: BTreeMap<_, _> = ours.map(|b| (b.name, b.size - gap(b.offset))).collect();

    let sites = floodmark::snapshot().pools.into_iter().flat_map(|pool| pool.sites);
    let live = sites.filter(|site| site.live.blocks > 0);
    let by_floodmark: BTreeMap<_, _> =
        live.filter_map(|site| Some((site.origin.label?, site.live.bytes))).collect();

    if by_floodmark != by_wgpu || by_wgpu.is_empty() {
        return Err(format!("{when}, Floodmark has {by_floodmark:?} and wgpu {by_wgpu:?}").into());
    }
    let bytes: u64 = by_wgpu.values().sum();
    println!("{when}: wgpu agrees on all {} blocks, {bytes} bytes", by_wgpu.len());
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let instance = wgpu::Instance::default();
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    println!("on {}", adapter.get_info().name);

    let gpu = Tracker::new(floodmark::global(), &device, "vulkan:0");
    let storage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    let weights = gpu.create_buffer(&buffer("model.weights", 24 * MIB, storage));
    let activations = gpu.create_buffer(&buffer("model.activations", 4 * MIB + 256, storage));
    let mappable = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
    let output = gpu.create_buffer(&buffer("model.output", MIB, mappable));
    let image = gpu.create_texture(&texture("model.image", TextureFormat::Rgba8Unorm, 1));
    let _pyramid = gpu.create_texture(&texture("model.pyramid", TextureFormat::R32Float, 4));
    compare(&device, "after loading")?;

    let mut encoder = device.create_command_encoder(&Default::default());
    for (from, to) in [(&weights, &activations), (&activations, &output)] {
        encoder.copy_buffer_to_buffer(from, 0, to, 0, MIB);
        floodmark::copy(from, to, MIB);
    }
    queue.submit([encoder.finish()]);
    drop((activations, image));
    compare(&device, "after a pass")?;

    print!("{}", floodmark::snapshot());
    Ok(())
}
