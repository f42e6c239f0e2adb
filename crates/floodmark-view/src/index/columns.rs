//! Compresses columns of numbers to about their entropy.
//!
//! A column is first made narrow: by its differences if it is sorted, by a dictionary if it has few
//! wide values, and otherwise by its minimum and common factor. Each byte of the results then forms
//! a plane, which zstd compresses with a Huffman table of its own.

use std::cell::RefCell;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use crate::{Error, Result};

/// A shorter plane is stored as it is.
const MIN_COMPRESSED_BYTES: usize = 96;
/// A narrower column gains little from a dictionary.
const MIN_DICTIONARY_BITS: u32 = 17;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(1).expect("level 1 exists"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Serialize, Deserialize)]
pub enum Column {
    Plain(Planes),
    /// The first value, and each one's rise from the one before.
    Sorted(u64, Planes),
    /// The distinct values, and each one's position among them.
    Dictionary(Box<Column>, Planes),
}

/// Each value is `min + (its bytes << shift)`, with the lowest byte in the first plane.
#[derive(Serialize, Deserialize)]
pub struct Planes {
    len: usize,
    min: u64,
    shift: u32,
    /// A plane of fewer than `len` bytes is compressed.
    planes: Vec<serde_bytes::ByteBuf>,
}

impl Column {
    pub fn pack(values: impl Iterator<Item = u64>) -> Self {
        let mut values = Vec::from_iter(values);
        if let Some(&first) = values.first().filter(|_| values.is_sorted()) {
            let mut last = first;
            values.iter_mut().for_each(|value| *value -= std::mem::replace(&mut last, *value));
            return Self::Sorted(first, Planes::pack(&values));
        }
        let (_, _, bits) = frame_of_reference(&values);
        match (bits >= MIN_DICTIONARY_BITS).then(|| dictionary_of(&values)).flatten() {
            Some((distinct, positions)) => {
                values.iter_mut().for_each(|value| *value = positions[value]);
                Self::Dictionary(Box::new(Self::pack(distinct.into_iter())), Planes::pack(&values))
            }
            None => Self::Plain(Planes::pack(&values)),
        }
    }

    pub fn unpack(&self) -> Result<Vec<u64>> {
        match self {
            Self::Plain(planes) => planes.unpack(),
            Self::Sorted(first, rises) => {
                let (mut values, mut sum) = (rises.unpack()?, *first);
                for value in &mut values {
                    sum = sum.wrapping_add(*value);
                    *value = sum;
                }
                Ok(values)
            }
            Self::Dictionary(distinct, positions) => {
                let (distinct, mut values) = (distinct.unpack()?, positions.unpack()?);
                for value in &mut values {
                    *value = *distinct.get(*value as usize).ok_or(Error::DamagedIndex)?;
                }
                Ok(values)
            }
        }
    }
}

/// The minimum, and how many low bits are zero and how many more vary once it is subtracted.
fn frame_of_reference(values: &[u64]) -> (u64, u32, u32) {
    let min = values.iter().copied().min().unwrap_or(0);
    let varying = values.iter().fold(0, |bits, value| bits | (value - min));
    let shift = varying.trailing_zeros() % u64::BITS;
    (min, shift, u64::BITS - (varying >> shift).leading_zeros())
}

/// The distinct values in order and the position of each, if at most a quarter are distinct.
fn dictionary_of(values: &[u64]) -> Option<(Vec<u64>, HashMap<u64, u64>)> {
    let mut positions = HashMap::default();
    for &value in values {
        if positions.insert(value, 0).is_none() && positions.len() > values.len() / 4 {
            return None;
        }
    }
    let mut distinct = Vec::from_iter(positions.keys().copied());
    distinct.sort_unstable();
    positions.extend(distinct.iter().copied().zip(0..));
    Some((distinct, positions))
}

impl Planes {
    fn pack(values: &[u64]) -> Self {
        let (min, shift, bits) = frame_of_reference(values);
        let plane = |low_bit: u32| {
            let byte = |value: &u64| ((value - min) >> (shift + low_bit)) as u8;
            let plain = Vec::from_iter(values.iter().map(byte));
            let compressed = (plain.len() >= MIN_COMPRESSED_BYTES)
                .then(|| COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&plain).ok()));
            compressed.flatten().filter(|it| it.len() < plain.len()).unwrap_or(plain).into()
        };
        Self { len: values.len(), min, shift, planes: (0..bits).step_by(8).map(plane).collect() }
    }

    fn unpack(&self) -> Result<Vec<u64>> {
        let (mut values, mut plain) = (vec![self.min; self.len], Vec::with_capacity(self.len));
        for (stored, shift) in self.planes.iter().zip((self.shift..u64::BITS).step_by(8)) {
            let is_compressed = stored.len() < self.len;
            if is_compressed {
                DECOMPRESSOR
                    .with_borrow_mut(|zstd| zstd.decompress_to_buffer(stored, &mut plain))
                    .map_err(|_| Error::DamagedIndex)?;
            }
            let bytes = if is_compressed { &plain[..] } else { &stored[..] };
            for (value, &byte) in values.iter_mut().zip(bytes) {
                *value = value.wrapping_add(u64::from(byte) << shift);
            }
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_kind_of_column_comes_back(
            seeds in prop::collection::vec(any::<u64>(), 0..600),
            (high, low, distinct, is_sorted) in (0..64u32, 0..64u32, 1..700usize, any::<bool>()),
        ) {
            let value = |at: usize| (seeds[at % distinct] >> high) << low;
            let mut values = Vec::from_iter((0..seeds.len()).map(value));
            if is_sorted {
                values.sort_unstable();
            }
            prop_assert_eq!(Column::pack(values.iter().copied()).unpack().unwrap(), values);
        }
    }
}
