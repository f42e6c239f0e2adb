//! The fields of a record: LEB128 integers and counted strings.
//!
//! A reader takes missing trailing fields as zero and ignores extra ones, so records can grow.

/// Writes fields while they fit, and counts them either way.
pub(super) struct FieldWriter<'a> {
    out: &'a mut [u8],
    pub(super) len: usize,
}

impl<'a> FieldWriter<'a> {
    pub(super) fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) {
        if let Some(place) = self.out.get_mut(self.len..self.len + bytes.len()) {
            place.copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }

    pub(super) fn int(&mut self, value: impl Into<u64>) -> &mut Self {
        let mut value = value.into();
        while value >= 0x80 {
            self.raw(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.raw(&[value as u8]);
        self
    }

    /// A flag and then, if it is set, the value.
    pub(super) fn optional(&mut self, value: Option<impl Into<u64>>) -> &mut Self {
        match value {
            Some(value) => self.int(true).int(value),
            None => self.int(false),
        }
    }

    /// The length plus one, or zero for `None`, and then the bytes.
    pub(super) fn text<'t>(&mut self, text: impl Into<Option<&'t [u8]>>) -> &mut Self {
        let text = text.into();
        self.int(text.map_or(0, |text| text.len() as u64 + 1));
        self.raw(text.unwrap_or_default());
        self
    }
}

pub(super) fn encoded(write: impl Fn(&mut FieldWriter<'_>)) -> Vec<u8> {
    let mut sizing = FieldWriter::new(&mut []);
    write(&mut sizing);
    let mut bytes = vec![0; sizing.len];
    write(&mut FieldWriter::new(&mut bytes));
    bytes
}

#[derive(Clone)]
pub(super) struct FieldReader<'a>(pub(super) &'a [u8]);

impl<'a> FieldReader<'a> {
    pub(super) fn int(&mut self) -> u64 {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let Some(&byte) = self.0.split_off_first() else { break };
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        value
    }

    pub(super) fn id(&mut self) -> u32 {
        self.int() as u32
    }

    pub(super) fn flag(&mut self) -> bool {
        self.int() != 0
    }

    pub(super) fn optional(&mut self) -> Option<u64> {
        self.flag().then(|| self.int())
    }

    pub(super) fn optional_text(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.int().checked_sub(1)?).ok()?;
        self.0.split_off(..len)
    }

    pub(super) fn text(&mut self) -> &'a [u8] {
        self.optional_text().unwrap_or_default()
    }

    /// A count, and then that many items, as far as there are bytes for them.
    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.int().min(self.0.len() as u64)).map(|_| item(self)).collect()
    }

    /// A length and that many bytes, or `None` if they are not all there.
    pub(super) fn body(&mut self) -> Option<Self> {
        let len = usize::try_from(self.int()).ok()?;
        self.0.split_off(..len).map(Self)
    }
}

#[inline(always)]
pub(super) fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub(super) fn unzigzag(value: u64) -> u64 {
    (value >> 1) ^ (value & 1).wrapping_neg()
}
