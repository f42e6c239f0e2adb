//! Makes two allocations on the device, which peak at 20 MiB, and copies 4,000 bytes to one.

use cudarc::driver::{CudaContext, DriverError, result};

fn main() -> Result<(), DriverError> {
    let context = CudaContext::new(0)?;
    let stream = context.default_stream().cu_stream();
    // SAFETY: the blocks are never read, and each is freed once.
    unsafe {
        let plain = result::malloc_sync(16 << 20)?;
        let ordered = result::malloc_async(stream, 4 << 20)?;
        result::memcpy_htod_async(ordered, &[1f32; 1000], stream)?;
        result::free_async(ordered, stream)?;
        result::free_sync(plain)
    }
}
