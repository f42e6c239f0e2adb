//! Every slot of the spool: offering empty ones and turning full ones into chunks.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use floodmark_format::wire::spool::slot;
use floodmark_format::{FrameNames, Writer};
use floodmark_record::spool::{Control, Slot, SlotState};

use crate::file::SpoolFile;
use crate::proc::page_bytes;

pub(crate) struct Slots {
    pub(crate) writer: Writer<SpoolFile>,
    pub(crate) frames: FrameNames,
    /// How many bytes of definitions `frames` has had of each open slot's process, lane and number.
    noted: HashMap<(u32, u32, u32), usize>,
    control: &'static Control,
    /// Offered or owned, by offset.
    in_use: Vec<(u64, Slot)>,
    spare: Vec<(u64, Slot)>,
    /// Offsets of slots that a program added after it timed out on the collector, not yet mapped.
    unmapped: Vec<u64>,
    /// Every slot before this offset has been discovered.
    known_end: u64,
    /// When a slot last became a chunk.
    pub(crate) drained_at: Instant,
}

impl Slots {
    pub(crate) fn new(file: SpoolFile) -> io::Result<Self> {
        Ok(Self {
            control: file.control,
            writer: Writer::after_header(file)?,
            frames: FrameNames::default(),
            noted: HashMap::new(),
            in_use: Vec::new(),
            spare: Vec::new(),
            unmapped: Vec::new(),
            known_end: page_bytes(),
            drained_at: Instant::now(),
        })
    }

    pub(crate) fn file(&mut self) -> &mut SpoolFile {
        self.writer.get_mut()
    }

    /// Whether the file has been destroyed, so that it is of no use to go on.
    pub(crate) fn is_lost(&mut self) -> bool {
        // A file that is truncated and then written to regains its length, so only the zeros tell.
        if !self.in_use.iter().all(|(_, slot)| slot.has_magic()) {
            floodmark_record::leave();
        }
        self.file().is_lost()
    }

    /// The recording's time now.
    pub(crate) fn now(&self) -> u64 {
        self.control.clock.now()
    }

    /// Notes the frames in the slots that are still being filled.
    pub(crate) fn note_open_frames(&mut self) {
        let open = self.in_use.iter().filter(|(_, slot)| slot.state() == SlotState::Filling);
        let mut noted = HashMap::new();
        for contents in open.map(|(_, slot)| slot.contents()) {
            let key = (contents.lane.process, contents.lane.lane, contents.sequence);
            let start = self.noted.get(&key).copied().unwrap_or(0);
            self.frames.add(key.0, contents.definitions.get(start..).unwrap_or_default());
            noted.insert(key, contents.definitions.len());
        }
        self.noted = noted;
    }

    /// Takes an empty slot, and maps it a second time for the caller to fill.
    pub(crate) fn take(&mut self) -> Option<Slot> {
        let offset = self.take_offset()?;
        Slot::map(self.file().file.as_raw_fd(), offset)
    }

    fn take_offset(&mut self) -> Option<u64> {
        if self.spare.is_empty() {
            self.add_spare();
        }
        let (offset, slot) = self.spare.pop()?;
        self.in_use.push((offset, slot));
        Some(offset)
    }

    fn add_spare(&mut self) -> Option<()> {
        let file = self.writer.get_mut();
        let room = match file.bounded() {
            Some((bounded, mut storage)) => bounded.take_for_slots(&mut storage).ok()??,
            None => {
                let offset = file.control.add_slot(file.file.as_raw_fd())?;
                file.claimed.push(offset..offset + slot::BYTES as u64);
                offset..offset + slot::BYTES as u64
            }
        };
        for offset in room.step_by(slot::BYTES) {
            let slot = Slot::map(file.file.as_raw_fd(), offset)?;
            slot.mark_unowned();
            self.spare.push((offset, slot));
        }
        Some(())
    }

    /// Fills the empty offers, or just one when the disk is tight. Returns whether any is open.
    pub(crate) fn offer(&mut self) -> bool {
        let offers = &self.control.offers;
        let any_open = || offers.iter().any(|offer| offer.load(Relaxed) != 0);
        let (mut offered, mut is_refused) = (0, false);
        for _ in offers.iter().filter(|offer| offer.load(Relaxed) == 0) {
            if self.spare.is_empty() && any_open() && !self.file().has_room(32 * slot::BYTES) {
                break;
            }
            let Some(offset) = self.take_offset() else {
                is_refused = true;
                break;
            };
            // A thread that failed to map a slot may have put that one back in this offer.
            match self.control.offer(offset) {
                true => offered += 1,
                false => self.spare.extend(self.in_use.pop()),
            }
        }
        if offered > 0 {
            self.control.announce_offers(offered);
        }
        !is_refused || offered > 0 || any_open()
    }

    /// Finds the slots that programs have added: the ranges that the collector did not claim.
    pub(crate) fn discover(&mut self) {
        let end = self.control.end.load(Relaxed);
        let claimed = std::mem::take(&mut self.file().claimed);
        for ours in claimed.into_iter().chain(std::iter::once(end..end)) {
            let first = self.known_end.next_multiple_of(page_bytes());
            self.unmapped.extend((first..ours.start).step_by(slot::BYTES));
            self.known_end = ours.end;
        }
        if !self.unmapped.is_empty() {
            self.file().publish_mappings();
        }
        let file = &self.writer.get_mut().file;
        self.unmapped.retain(|&offset| {
            // Until the slot's magic is written, it may have no disk blocks.
            let mut magic = [0; 4];
            let has_begun = file.read_exact_at(&mut magic, offset).is_ok() && magic == slot::MAGIC;
            let slot = has_begun.then(|| Slot::map(file.as_raw_fd(), offset)).flatten();
            slot.map(|slot| self.in_use.push((offset, slot))).is_none()
        });
    }

    pub(crate) fn len(&self) -> usize {
        self.in_use.len()
    }

    pub(crate) fn owned(&self) -> impl Iterator<Item = &Slot> {
        self.in_use.iter().map(|(_, slot)| slot).filter(|slot| slot.state() != SlotState::Unowned)
    }

    /// Writes the slot at `index` as a chunk if it is full or its process has ended, and frees it
    /// if no thread will refill it. Freeing is a `swap_remove`, so iterate from last to first.
    /// Returns false if the slot has to wait for compaction.
    pub(crate) fn drain(
        &mut self,
        index: usize,
        has_ended: impl Fn(u32) -> bool,
    ) -> io::Result<bool> {
        let (_, slot) = &self.in_use[index];
        let state = slot.state();
        let is_orphan = state != SlotState::Unowned && has_ended(slot.owner().0);
        if state == SlotState::Full || (state == SlotState::Filling && is_orphan) {
            let contents = slot.contents();
            let bytes = contents.definitions.len() + contents.events.len();
            if self.writer.get_mut().must_wait(bytes) {
                return Ok(false);
            }
            if !self.control.is_closed() && !self.writer.get_mut().has_room(bytes) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.writer.write_chunk(&contents)?;
            self.frames.add(contents.lane.process, contents.definitions);
            slot.mark_drained();
            self.drained_at = Instant::now();
        }
        if is_orphan || slot.state() == SlotState::Released {
            slot.mark_unowned();
            self.spare.push(self.in_use.swap_remove(index));
        }
        Ok(true)
    }

    /// Stores every slot, once the recording is closed. With `free_disk`, releases their disk
    /// blocks too, which is safe only if no process still has them mapped.
    pub(crate) fn drain_all(&mut self, free_disk: bool) -> io::Result<()> {
        self.discover();
        for index in (0..self.in_use.len()).rev() {
            self.drain(index, |_| true)?;
            if free_disk {
                self.free_spare();
            }
        }
        // What is left was offered and never begun.
        self.spare.append(&mut self.in_use);
        if free_disk {
            self.free_spare();
        }
        // Unmapping these lets `discover` map any slots that the limit on mappings held back.
        self.spare.clear();
        self.discover();
        if self.in_use.is_empty() { Ok(()) } else { self.drain_all(free_disk) }
    }

    fn free_spare(&mut self) {
        let fd = self.file().file.as_raw_fd();
        for (offset, _) in self.spare.drain(..) {
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: takes no pointer. A file system that cannot do it just keeps the blocks.
            unsafe { libc::fallocate(fd, mode, offset as i64, slot::BYTES as i64) };
        }
    }
}
