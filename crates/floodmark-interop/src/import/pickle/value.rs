//! A Python object in eight bytes.

/// A [`Kind`] in the low four bits, and a signed number or an index above them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(i64);

/// What a [`Value`] is, and so what its payload means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `None`, or something that no profile uses, such as bytes.
    None,
    Bool,
    /// The payload is the number.
    Int,
    /// This and the next five index the [`Heap`](super::Heap).
    WideInt,
    Float,
    Text,
    Tuple,
    List,
    Dict,
    /// The payload is the memo slot to update when the container is filled, or -1.
    EmptyList,
    EmptyDict,
    /// A [`Schema`](super::Schema) gave the payload its meaning.
    Condensed,
}

impl Value {
    pub const NONE: Self = Self::new(Kind::None, 0);

    #[inline]
    pub const fn new(kind: Kind, payload: i64) -> Self {
        Self((payload << 4) | kind as i64)
    }

    #[inline]
    pub fn indexed(kind: Kind, index: usize) -> Self {
        Self::new(kind, index as i64)
    }

    #[inline]
    pub fn is(self, kind: Kind) -> bool {
        self.0 & 15 == kind as i64
    }

    #[inline]
    pub fn payload(self) -> i64 {
        self.0 >> 4
    }

    /// The payload, if the value is of this kind.
    #[inline]
    pub fn index(self, kind: Kind) -> Option<usize> {
        self.is(kind).then_some(self.payload() as usize)
    }
}
