//! The target's memory.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use object::Pod;

use crate::process::Process;
use crate::{Error, permission};

/// Sizes come from the target, so they are not trusted.
const MAX_READ_BYTES: usize = 1 << 20;
const MAX_STRING_BYTES: usize = 4096;

/// One address space. After `exec` it can no longer be read, so nothing stale is acted on.
pub struct Memory(File);

impl Memory {
    pub fn open(process: &Process) -> Result<Self, Error> {
        match File::options().read(true).write(true).open(process.file("mem")) {
            Ok(file) => Ok(Self(file)),
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !process.has_ended() => {
                Err(permission::denied(process))
            }
            Err(error) => Err(process.failed_to("open the memory of")(error)),
        }
    }

    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = (length <= MAX_READ_BYTES).then(|| vec![0; length])?;
        self.0.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    pub fn read<T: Pod>(&self, address: u64) -> Option<T> {
        self.array(address, 1)?.pop()
    }

    /// The element `index` of the array at `address`.
    pub fn element<T: Pod>(&self, address: u64, index: u32) -> Option<T> {
        self.read(address.checked_add(u64::from(index) * size_of::<T>() as u64)?)
    }

    pub fn array<T: Pod>(&self, address: u64, count: usize) -> Option<Vec<T>> {
        let bytes = self.bytes(address, count.checked_mul(size_of::<T>())?)?;
        let read = |it: &[u8]| {
            // SAFETY: the chunk is as long as a `T`, and any bytes are a valid `Pod`.
            unsafe { it.as_ptr().cast::<T>().read_unaligned() }
        };
        Some(bytes.chunks_exact(size_of::<T>()).map(read).collect())
    }

    /// A C string, without the control characters that could drive a terminal.
    pub fn string(&self, address: u64) -> Option<String> {
        let mut bytes = Vec::new();
        let mut chunk = [0; 128];
        while !bytes.contains(&0) && bytes.len() < MAX_STRING_BYTES {
            let length = self.0.read_at(&mut chunk, address.checked_add(bytes.len() as u64)?);
            bytes.extend_from_slice(&chunk[..length.ok().filter(|&length| length > 0)?]);
        }
        let text = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?);
        Some(text.replace(char::is_control, " "))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}
