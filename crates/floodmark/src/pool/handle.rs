//! Ways to refer to a block.

use std::ops::Deref;

use crate::Pool;

/// Refers to one block of one [`Pool`]. It owns nothing, so it can be copied and kept with the
/// memory that it stands for.
///
/// The default refers to no block, and every call with it does nothing. It is what a pool
/// returns while it is [off](crate::Level::Off).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    /// The address, the slot's id or, for a block that was only counted, its size.
    pub(super) key: u64,
    /// The pool that issued it, or 0 for a bare address.
    pub(super) pool: u32,
    /// How often that pool had been reset.
    pub(super) era: u16,
    pub(super) form: Form,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Form {
    #[default]
    Nothing,
    Counted,
    Slot,
    Address,
}

impl Block {
    /// Whichever block is live at this address.
    #[inline]
    pub const fn at(address: u64) -> Self {
        Self { key: address, pool: 0, era: 0, form: Form::Address }
    }

    /// Its id in snapshots and findings, unless it was only counted or not recorded at all.
    pub fn id(self) -> Option<u64> {
        matches!(self.form, Form::Slot | Form::Address).then_some(self.key)
    }
}

/// A block that is freed when this is dropped; see [`Pool::guard`].
#[derive(Debug, Default)]
#[must_use = "the block is freed when this is dropped"]
pub struct Guard {
    /// `None` while off, to spare the reference count.
    pub(super) pool: Option<Pool>,
    pub(super) block: Block,
}

impl Guard {
    /// Records that the block changed size; see [`Pool::resize`].
    pub fn resize(&mut self, size: u64) {
        if let Some(pool) = &self.pool {
            self.block = pool.resize(self.block, size);
        }
    }

    /// Gives the block up without freeing it.
    pub fn into_block(mut self) -> Block {
        std::mem::take(&mut self.block)
    }
}

impl Deref for Guard {
    type Target = Block;

    #[inline]
    fn deref(&self) -> &Block {
        &self.block
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.free(self.block);
        }
    }
}
