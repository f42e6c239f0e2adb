//! Reads DWARF's numbers from a loaded segment.

#[derive(Clone, Copy)]
pub(crate) struct Reader(pub(crate) &'static [u8]);

impl Reader {
    pub(super) fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    pub(super) fn take(&mut self, len: u64) -> Option<Self> {
        self.0.split_off(..len as usize).map(Self)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N as u64)?.0.first_chunk().copied()
    }

    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A length, and that many bytes.
    pub(super) fn counted(&mut self) -> Option<Self> {
        self.unsigned().and_then(|len| self.take(len))
    }

    /// The bytes before the next zero.
    pub(super) fn text(&mut self) -> Option<&'static [u8]> {
        let text = self.0.split_off(..self.0.iter().position(|&byte| byte == 0)?)?;
        self.byte().map(|_| text)
    }

    /// A LEB128 number, and how many bits it had.
    fn variable(&mut self) -> Option<(u64, u32)> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((value, shift + 7));
            }
        }
        None
    }

    pub(super) fn unsigned(&mut self) -> Option<u64> {
        Some(self.variable()?.0)
    }

    pub(crate) fn signed(&mut self) -> Option<i64> {
        let (value, bits) = self.variable()?;
        let unused = u64::BITS.saturating_sub(bits);
        Some((value as i64) << unused >> unused)
    }

    /// A value in one of the `DW_EH_PE` encodings. Only a place's own address is ever added to it.
    pub(super) fn pointer(&mut self, encoding: u8) -> Option<u64> {
        const FROM_ITS_PLACE: u8 = 0x10;
        let base = if encoding & 0x70 == FROM_ITS_PLACE { self.address() } else { 0 };
        Some(base.wrapping_add(match encoding & 0x0f {
            0x0 | 0x4 | 0xc => u64::from_le_bytes(self.array()?),
            0x1 => self.unsigned()?,
            0x2 => u16::from_le_bytes(self.array()?).into(),
            0x3 => u32::from_le_bytes(self.array()?).into(),
            0x9 => self.signed()? as u64,
            0xa => i16::from_le_bytes(self.array()?) as u64,
            0xb => i32::from_le_bytes(self.array()?) as u64,
            _ => return None,
        }))
    }
}
