//! The index's bytes: in a file until a write fails, and in memory from then on.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Where one stored value lies.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Blob {
    offset: u64,
    len: u64,
    checksum: u32,
}

/// A finished file ends with its root's [`Blob`], padded to this length.
const TRAILER_BYTES: usize = 32;

#[derive(Debug, Default)]
pub struct Store {
    file: Option<Mutex<File>>,
    file_len: u64,
    /// What follows the file's bytes.
    memory: Vec<u8>,
}

impl Store {
    pub fn new(file: Option<File>) -> Self {
        Self { file: file.map(Mutex::new), ..Self::default() }
    }

    /// Opens a finished file, and reads its root.
    pub fn open<T: DeserializeOwned>(file: File) -> Option<(Self, T)> {
        let file_len = file.metadata().ok()?.len();
        let store = Self { file_len, ..Self::new(Some(file)) };
        let start = file_len.checked_sub(TRAILER_BYTES as u64)?;
        let trailer = store.read(start, TRAILER_BYTES as u64).ok()?;
        let root = store.get(postcard::from_bytes(&trailer).ok()?).ok()?;
        Some((store, root))
    }

    /// Adds the root, and returns the file's length if it holds everything.
    pub fn finish(&mut self, root: &impl Serialize) -> Option<u64> {
        self.file.as_ref()?;
        let mut trailer = [0; TRAILER_BYTES];
        postcard::to_slice(&self.put(root), &mut trailer).ok()?;
        self.append(&trailer);
        self.memory.is_empty().then_some(self.file_len)
    }

    pub fn put(&mut self, value: &(impl Serialize + ?Sized)) -> Blob {
        let bytes = &postcard::to_allocvec(value).expect("the index's types can be stored");
        let offset = self.file_len + self.memory.len() as u64;
        self.append(bytes);
        Blob { offset, len: bytes.len() as u64, checksum: crc32fast::hash(bytes) }
    }

    pub fn get<T: DeserializeOwned>(&self, blob: Blob) -> Result<T> {
        let bytes = self.read(blob.offset, blob.len).ok();
        let bytes = bytes.filter(|bytes| crc32fast::hash(bytes) == blob.checksum);
        bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).ok_or(Error::DamagedIndex)
    }

    fn append(&mut self, bytes: &[u8]) {
        let file = self.file.as_mut().filter(|_| self.memory.is_empty());
        let file = file.map(|file| file.get_mut().unwrap_or_else(PoisonError::into_inner));
        if file.is_some_and(|file| file.write_all(bytes).is_ok()) {
            self.file_len += bytes.len() as u64;
        } else {
            self.memory.extend_from_slice(bytes);
        }
    }

    fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let Some(file) = self.file.as_ref().filter(|_| offset < self.file_len) else {
            let rest = self.memory.get((offset - self.file_len) as usize..);
            let bytes = rest.and_then(|rest| rest.get(..len as usize));
            return Ok(bytes.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec());
        };
        let mut bytes = vec![0; len.min(self.file_len - offset) as usize];
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go_to_memory_when_the_file_refuses_them() {
        let empty = tempfile::NamedTempFile::new().unwrap();
        let mut store = Store::new(Some(File::open(empty.path()).unwrap()));
        let blobs = [store.put("first"), store.put("second")];
        assert_eq!(store.finish(&blobs), None);
        assert_eq!(blobs.map(|blob| store.get::<String>(blob).unwrap()), ["first", "second"]);
    }
}
