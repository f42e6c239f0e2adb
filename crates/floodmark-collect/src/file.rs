//! The recording's file, from its creation as a spool to its final, repacked form.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Instant, SystemTime};

use floodmark_format::wire::{Header, TickRate};
use floodmark_live::BoundedRecording;
use floodmark_record::spool::Control;
use floodmark_record::{arch, sys};

use crate::{Options, bounded};

/// Disk space kept free by default, or a twentieth of the disk if that is less.
const DEFAULT_MIN_FREE_BYTES: u64 = 1 << 30;

/// Appends whole chunks at a spool's current end.
pub(crate) struct SpoolFile {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    /// Where the finished file goes, if not in the spool's place.
    pub(crate) destination: Option<PathBuf>,
    pub(crate) control: &'static Control,
    /// What the control block holds, for as long as nothing else has been written there.
    pub(crate) key: u64,
    /// How long the file was last seen to be.
    pub(crate) seen_bytes: u64,
    /// Places the chunks, if the spool has a size limit.
    pub(crate) bounded: Option<BoundedRecording>,
    pub(crate) is_in_memory: bool,
    /// Whether `read` sees what a mapping has stored at once, as it does not on 9P.
    is_coherent: bool,
    header: Header,
    started: Instant,
    /// Where our chunks lie, with neighbours joined.
    chunks: Vec<Range<u64>>,
    /// The ranges that the collector has claimed since `Slots::discover` last ran.
    pub(crate) claimed: Vec<Range<u64>>,
}

impl SpoolFile {
    /// Turns a new, empty file into a spool.
    pub(crate) fn new(file: File, path: &Path, options: &Options) -> io::Result<Self> {
        let &Options { min_free_bytes, max_size, .. } = options;
        // Tells readers that the file is still being written.
        let _ = file.try_lock();
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().ok();
        let header = Header::new(since_1970.map(|time| time.as_nanos() as u64));
        let header = Header {
            is_spool: true,
            is_bounded: max_size.is_some(),
            marks_teardown: true,
            page_bytes: sys::page_bytes() as u32,
            ..header
        };
        let mut page = vec![0; sys::page_bytes()];
        page[..Header::BYTES].copy_from_slice(&header.encode());
        file.write_all_at(&page, 0)?;

        let control = Control::map(file.as_raw_fd())
            .ok_or_else(|| io::Error::other("its file system does not support shared mappings"))?;
        let disk = sys::file_system(file.as_raw_fd());
        let is_in_memory = disk.is_some_and(|disk| disk.f_type == libc::TMPFS_MAGIC);
        let disk_bytes = disk.map_or(0, |d| d.f_blocks.saturating_mul(d.f_bsize as u64));
        control
            .min_free_bytes
            .store(min_free_bytes.unwrap_or(DEFAULT_MIN_FREE_BYTES.min(disk_bytes / 20)), Relaxed);
        control.max_bytes.store(max_size.map_or(0, |size| size.bytes()), Relaxed);
        let key = RandomState::new().hash_one(path);
        control.key.store(key, Relaxed);
        control.end.store(page.len() as u64, Relaxed);
        control.pid_namespace.store(sys::pid_namespace().unwrap_or(0), Relaxed);
        control.clock.start(kernel_trusts_counter());
        let mut stored = page.clone();
        let is_coherent = file.read_exact_at(&mut stored, 0).is_ok() && stored != page;
        let (path, started) = (std::path::absolute(path)?, Instant::now());
        let bounded = max_size.map(|limit| bounded::start(&path, limit)).transpose()?;
        let (chunks, claimed) = (Vec::new(), Vec::new());
        Ok(Self {
            file,
            path,
            destination: None,
            control,
            key,
            seen_bytes: 0,
            bounded,
            is_in_memory,
            is_coherent,
            header,
            started,
            chunks,
            claimed,
        })
    }

    /// Lets reads see what has been stored in the slots.
    pub(crate) fn publish_mappings(&self) {
        if !self.is_coherent {
            let _ = self.file.sync_data();
        }
    }

    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.control.has_room(self.file.as_raw_fd(), bytes as u64)
    }

    /// What the file takes of the machine's memory, if it is on tmpfs.
    pub(crate) fn bytes_in_memory(&self) -> u64 {
        let metadata = self.is_in_memory.then(|| self.file.metadata().ok()).flatten();
        metadata.map_or(0, |it| it.blocks() * 512)
    }

    /// Measures the clock against the system's, over the whole run so far.
    pub(crate) fn calibrate(&self) -> TickRate {
        let nanos = self.started.elapsed().as_nanos() as u64;
        let tick = self.control.clock.now();
        let rate = TickRate::measured(tick, nanos);
        self.control.tick_rate.store(rate.0, Relaxed);
        self.control.heartbeat_tick.store(tick.max(1), Release);
        rate
    }

    /// Replaces the spool with a file of its chunks alone, if that saves much and there is room.
    /// Both files are complete recordings, so a failure or a kill here loses nothing.
    pub(crate) fn repack(mut self) -> io::Result<()> {
        if let Some(bounded) = self.bounded.take() {
            // A compacted spool stays as it is, since a copy would exceed the size limit.
            let Some(chunks) = bounded.uncompacted_chunks() else { return Ok(()) };
            self.chunks = chunks;
        }
        let chunk_bytes: u64 = self.chunks.iter().map(|range| range.end - range.start).sum();
        let metadata = self.file.metadata()?;
        let stays = !self.is_at(&self.path)
            || metadata.len().saturating_sub(chunk_bytes) < chunk_bytes / 8
            || !self.has_room(chunk_bytes as usize)
            || (1..metadata.len() + chunk_bytes).contains(&self.control.max_bytes.load(Relaxed));
        let Some(path) = self.destination.take().or((!stays).then_some(self.path)) else {
            return Ok(());
        };
        let mut copy = tempfile::Builder::new()
            .prefix(".floodmark-")
            .tempfile_in(path.parent().unwrap_or(Path::new("/")))?;
        copy.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
        let tick_rate = TickRate(self.control.tick_rate.load(Relaxed));
        copy.write_all(
            &Header { tick_rate, is_spool: false, is_bounded: false, ..self.header }.encode(),
        )?;
        for range in &self.chunks {
            self.file.seek(SeekFrom::Start(range.start))?;
            io::copy(&mut (&self.file).take(range.end - range.start), copy.as_file_mut())?;
        }
        copy.persist(path).map(drop).map_err(|error| error.error)
    }
}

impl Write for SpoolFile {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        if self.is_overwritten() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let now = self.control.clock.now();
        if let Some((bounded, mut storage)) = self.bounded() {
            return bounded.append(&mut storage, chunk, now).map(|()| chunk.len());
        }
        let start = self.control.claim(chunk.len() as u64, 1);
        let range = start..start + chunk.len() as u64;
        self.claimed.push(range.clone());
        self.file.write_all_at(chunk, start)?;
        self.control.note_length(range.end);
        self.control.chunks_end.store(range.end, Release);
        match self.chunks.last_mut() {
            Some(last) if last.end == start => last.end = range.end,
            _ => self.chunks.push(range),
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The kernel checks that the processor's counter agrees across cores, and stops offering it if it does not.
fn kernel_trusts_counter() -> bool {
    let sources =
        fs::read_to_string("/sys/devices/system/clocksource/clocksource0/available_clocksource");
    std::env::var_os("FLOODMARK_NO_TSC").is_none()
        && sources.is_ok_and(|sources| {
            sources.split_whitespace().any(|source| source == arch::CLOCK_SOURCE)
        })
}
