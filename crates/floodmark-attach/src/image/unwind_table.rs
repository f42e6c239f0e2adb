//! Fetches single entries of a module's `.eh_frame`, which as a whole can be tens of megabytes.

use std::ops::Range;

use gimli::{
    BaseAddresses, EhFrame, EhFrameOffset, EndianSlice, FrameDescriptionEntry, NativeEndian,
    UnwindSection,
};

use super::Memory;

/// How `.eh_frame_hdr` begins, as every linker writes it: version 1, a 32-bit pointer, a 32-bit
/// count, and a table of 32-bit offsets from the header.
const HEADER_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const HEADER_BYTES: u64 = 12;

/// The sorted index in `.eh_frame_hdr`.
pub struct UnwindTable {
    address: u64,
    count: u32,
}

/// A function's entry and the common entry that it refers to, copied into a section of their own.
pub struct UnwindEntry {
    bytes: Vec<u8>,
    entry_offset: usize,
    pub bases: BaseAddresses,
}

pub type Bytes<'a> = EndianSlice<'a, NativeEndian>;

impl UnwindTable {
    pub fn read(memory: &Memory, address: u64) -> Option<Self> {
        let count = memory.element(address, 2)?;
        (memory.bytes(address, 4)? == HEADER_START).then_some(Self { address, count })
    }

    /// The start of a function, and the address of its entry.
    fn row(&self, memory: &Memory, index: u32) -> Option<(u64, u64)> {
        let row: Vec<u32> = memory.array(self.address + HEADER_BYTES + 8 * u64::from(index), 2)?;
        let address = |offset: u32| self.address.wrapping_add_signed((offset as i32).into());
        Some((address(row[0]), address(row[1])))
    }

    /// The entry of the function that holds `address`.
    pub fn entry(&self, memory: &Memory, address: u64) -> Option<UnwindEntry> {
        let (mut low, mut high) = (0, self.count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.row(memory, middle)?.0 <= address {
                low = middle;
            } else {
                high = middle;
            }
        }
        let entry = UnwindEntry::read(memory, self.row(memory, low)?.1)?;
        entry.function()?.contains(&address).then_some(entry)
    }
}

impl UnwindEntry {
    fn read(memory: &Memory, address: u64) -> Option<Self> {
        // A record is its length, and then for a function how far back its common entry is.
        let record = |address| memory.bytes(address, memory.read::<u32>(address)? as usize + 4);
        let mut entry = record(address)?;
        let distance = entry.get_mut(4..)?.first_chunk_mut()?;
        let mut bytes = record((address + 4).checked_sub(u32::from_ne_bytes(*distance).into())?)?;
        let entry_offset = bytes.len();
        *distance = (entry_offset as u32 + 4).to_ne_bytes();
        bytes.append(&mut entry);
        // The entry keeps its address, to which the function's is relative.
        let bases =
            BaseAddresses::default().set_eh_frame(address.checked_sub(entry_offset as u64)?);
        Some(Self { bytes, entry_offset, bases })
    }

    pub fn section(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.bytes, NativeEndian);
        section.set_vendor(crate::arch::DWARF_VENDOR);
        section
    }

    pub fn parse(&self) -> Option<FrameDescriptionEntry<Bytes<'_>>> {
        let offset = EhFrameOffset(self.entry_offset);
        self.section().fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()
    }

    pub fn function(&self) -> Option<Range<u64>> {
        self.parse().map(|entry| entry.initial_address()..entry.end_address())
    }
}
