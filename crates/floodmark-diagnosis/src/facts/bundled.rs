//! What is known of an allocator that a library or the program carries.

use floodmark_format::Hidden;

/// One bundled allocator over a whole run.
#[derive(Clone, Debug)]
pub struct BundledFacts {
    /// The name of its pool, such as `arrow`.
    pub pool: String,
    /// Its kind, such as `mimalloc`.
    pub allocator: String,
    /// The file name of the module that carries it.
    pub module: String,
    /// Why its blocks are not seen, if they are not.
    pub hidden: Option<Hidden>,
    /// The peak of its blocks, if they are seen.
    pub peak_bytes: Option<u64>,
    /// The most address space that it had.
    pub reserved_bytes: u64,
    /// An estimate of how much of that was resident at the highest sample of RSS.
    pub resident_bytes: Option<u64>,
}

impl BundledFacts {
    /// A pool that never held this much cannot be what keeps arenas resident.
    pub const MIN_PEAK_BYTES: u64 = 8 << 20;

    /// `mimalloc in libarrow.so.2700`
    pub fn title(&self) -> String {
        crate::printable(&format!("{} in {}", self.allocator, self.module))
    }
}
