//! Indices into a [`Catalog`](super::Catalog).

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in the table that this id indexes.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

id!(
    /// One program image in one process. `exec` starts another.
    ProcessId
);
id!(
    /// One allocator on one device in one process.
    PoolId
);
id!(
    /// One [`Frame`](super::Frame).
    FrameId
);
id!(
    /// One call stack.
    StackId
);
id!(
    /// One [`Tag`](super::Tag).
    TagId
);

impl StackId {
    /// The stack with no frames.
    pub const EMPTY: Self = Self(0);
}

impl TagId {
    /// The tag that says nothing.
    pub const NONE: Self = Self(0);
}
