//! A stopped thread's floating-point and vector registers.
//!
//! The stub cannot keep these by itself, since any system call clears the upper parts of SVE's.

use std::io;

use crate::Obstacle;
use crate::tracee::Tracee;

const NT_ARM_SVE: i32 = 0x405;
const NT_ARM_SSVE: i32 = 0x40b;
const NT_ARM_ZA: i32 = 0x40c;
const NT_ARM_GCS: i32 = 0x410;

/// 32 registers, the status and control words, and padding.
const BASIC_BYTES: usize = 528;
const REGISTER_BYTES: usize = 512;
/// The header of each set that SVE and SME have.
const HEADER_BYTES: usize = 16;
/// What a signal's frame has for all its records.
pub(super) const RECORDS_BYTES: usize = 4096;

const BASIC_MAGIC: u32 = 0x4650_8001;
const SVE_MAGIC: u32 = 0x5356_4501;

/// The kernel's `user_sve_header`, whose size and vector length ZA's header has too.
struct Header([u8; HEADER_BYTES]);

impl Header {
    /// `None` if the processor has no such set.
    fn read(tracee: &Tracee, set: i32) -> Option<Self> {
        tracee.register_set(set).ok().map(Self)
    }

    fn size(&self) -> usize {
        u32::from_ne_bytes([self.0[0], self.0[1], self.0[2], self.0[3]]) as usize
    }

    fn vector_bytes(&self) -> [u8; 2] {
        [self.0[8], self.0[9]]
    }

    fn has_whole_vectors(&self) -> bool {
        self.0[12] & 1 != 0
    }
}

pub(super) struct Vectors {
    basic: [u8; BASIC_BYTES],
    /// The whole set, if SVE is in use.
    scalable: Option<(Header, Vec<u8>)>,
}

impl Vectors {
    pub fn read(tracee: &Tracee) -> Result<Self, Obstacle> {
        let sve = Header::read(tracee, NT_ARM_SVE).filter(Header::has_whole_vectors);
        if Header::read(tracee, NT_ARM_SSVE).is_some_and(|it| it.has_whole_vectors())
            || Header::read(tracee, NT_ARM_ZA).is_some_and(|it| it.size() > HEADER_BYTES)
            || sve.as_ref().is_some_and(|it| BASIC_BYTES + it.size() + HEADER_BYTES > RECORDS_BYTES)
            || tracee.register_set(NT_ARM_GCS).is_ok_and(|features: u64| features & 1 != 0)
        {
            return Err(Obstacle::ProcessorState);
        }
        let whole = |header: Header| {
            let mut bytes = vec![0; header.size()];
            tracee.read_register_set(NT_ARM_SVE, &mut bytes).map(|()| (header, bytes))
        };
        let basic = tracee.register_set(libc::NT_PRFPREG).map_err(|_| Obstacle::Ended)?;
        Ok(Self { basic, scalable: sve.map(whole).transpose().map_err(|_| Obstacle::Ended)? })
    }

    pub fn write(&self, tracee: &Tracee) -> io::Result<()> {
        match &self.scalable {
            Some((_, bytes)) => tracee.set_register_set(NT_ARM_SVE, bytes),
            None => tracee.set_register_set(libc::NT_PRFPREG, &self.basic),
        }
    }

    /// As the records of a signal's frame. SVE's registers have the same layout there as in their set.
    pub fn signal_records(&self) -> Vec<u8> {
        let head = |magic: u32, size: usize| [magic, size as u32].map(u32::to_ne_bytes).concat();
        let (registers, controls) = self.basic.split_at(REGISTER_BYTES);
        let mut records = [&head(BASIC_MAGIC, BASIC_BYTES), &controls[..8], registers].concat();
        if let Some((header, bytes)) = &self.scalable {
            records.extend(head(SVE_MAGIC, bytes.len()));
            records.extend([&header.vector_bytes()[..], &[0; 6], &bytes[HEADER_BYTES..]].concat());
        }
        records
    }
}
