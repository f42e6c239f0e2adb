//! Tracks a wgpu device's buffers and textures by label. This is for wgpu 31.
//!
//! wgpu has no hook for allocations, so make resources through a [`Tracker`].
//!
//! ```no_run
//! # fn example(device: &wgpu::Device, queue: &wgpu::Queue) {
//! let gpu = floodmark::wgpu::Tracker::new(floodmark::global(), device, "vulkan:0");
//! let weights = gpu.create_buffer(&wgpu::BufferDescriptor {
//!     label: Some("weights"),
//!     size: 4096,
//!     usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST,
//!     mapped_at_creation: false,
//! });
//! queue.write_buffer(&weights, 0, &[0; 4096]);
//! # }
//! ```

use std::ops::Deref;

use wgpu::{Buffer, BufferDescriptor, BufferUsages, Device, Texture, TextureDescriptor};

use crate::{Block, Endpoint, Guard, Kind, Pool, Profiler, Tag};

/// Makes a device's buffers and textures, and records them in three pools named `wgpu`.
///
/// Buffers that can be mapped are [`Kind::Pinned`], other buffers [`Kind::Device`], and textures
/// [`Kind::Texture`]. Sizes are those asked for; a driver may round them up.
#[derive(Clone, Debug)]
pub struct Tracker {
    device: Device,
    buffers: Pool,
    mappable: Pool,
    textures: Pool,
}

/// A buffer or texture that counts as live until this is dropped.
///
/// wgpu frees the memory once no clone, view, bind group or unfinished submission uses it, so
/// keep this for as long as those.
#[derive(Debug)]
pub struct Tracked<T> {
    guard: Guard,
    pool: Pool,
    resource: T,
}

impl Tracker {
    /// Tracks `device` under a name such as `vulkan:0` or `metal:0`.
    pub fn new(profiler: &Profiler, device: &Device, name: &str) -> Self {
        let [buffers, mappable, textures] = [Kind::Device, Kind::Pinned, Kind::Texture]
            .map(|kind| profiler.pool("wgpu", name, kind));
        Self { device: device.clone(), buffers, mappable, textures }
    }

    /// As [`Device::create_buffer`].
    #[track_caller]
    pub fn create_buffer(&self, descriptor: &BufferDescriptor<'_>) -> Tracked<Buffer> {
        self.track_buffer(self.device.create_buffer(descriptor), descriptor.label)
    }

    /// As [`Device::create_texture`].
    #[track_caller]
    pub fn create_texture(&self, descriptor: &TextureDescriptor<'_>) -> Tracked<Texture> {
        self.track_texture(self.device.create_texture(descriptor), descriptor.label)
    }

    /// Tracks a buffer that was made elsewhere, such as by `create_buffer_init`.
    #[track_caller]
    pub fn track_buffer<'a>(&self, buffer: Buffer, tag: impl Into<Tag<'a>>) -> Tracked<Buffer> {
        let mappable = buffer.usage().intersects(BufferUsages::MAP_READ | BufferUsages::MAP_WRITE);
        let pool = if mappable { &self.mappable } else { &self.buffers };
        Tracked { guard: pool.guard(buffer.size(), tag), pool: pool.clone(), resource: buffer }
    }

    /// Tracks a texture that was made elsewhere. Its size is that of its texels, at every mip
    /// level and sample.
    #[track_caller]
    pub fn track_texture<'a>(&self, texture: Texture, tag: impl Into<Tag<'a>>) -> Tracked<Texture> {
        let level_bytes = |level| {
            let size = texture.size().mip_level_size(level, texture.dimension());
            texture.format().theoretical_memory_footprint(size)
        };
        // An invalid texture may claim more levels than any size has.
        let levels = 0..texture.mip_level_count().min(u32::BITS);
        let texel_bytes = levels.map(level_bytes).fold(0, u64::saturating_add);
        let guard =
            self.textures.guard(texel_bytes.saturating_mul(texture.sample_count().into()), tag);
        Tracked { guard, pool: self.textures.clone(), resource: texture }
    }
}

impl<T> Tracked<T> {
    /// Its pool, to record [accesses](Pool::access) in.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Its block in that pool.
    pub fn block(&self) -> Block {
        *self.guard
    }
}

impl<T> Deref for Tracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.resource
    }
}

impl<'a, T> From<&'a Tracked<T>> for Endpoint<'a> {
    fn from(tracked: &'a Tracked<T>) -> Self {
        (&tracked.pool, tracked.block()).into()
    }
}
