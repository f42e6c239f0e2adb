//! Stacks that an adapter builds by itself, such as an interpreter's.

use std::sync::OnceLock;

use floodmark_format::wire::StackTop;
use floodmark_format::{Definition, StackId};

use super::Lane;
use crate::Pages;
use crate::pages::Zeroed;

const ENTRY_BITS: u32 = 15;

/// Turns the calling thread's native stack into its whole one.
type Interpreter = fn(&mut Lane, StackId) -> StackId;

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Passes every later stack through `merge`, which runs inside `malloc`. The first call wins.
pub fn set_interpreter(merge: Interpreter) {
    let _ = INTERPRETER.set(merge);
}

#[inline(always)]
pub(super) fn interpreter() -> Option<&'static Interpreter> {
    INTERPRETER.get()
}

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    stack: StackId,
}

// SAFETY: integers.
unsafe impl Zeroed for Entry {}

/// A cache by hash. A stack that drops out is defined again, and the reader merges the two.
#[derive(Default)]
pub(super) struct Memo(Option<Pages<Entry>>);

#[inline(always)]
fn index(key: u64) -> usize {
    (key >> (u64::BITS - ENTRY_BITS)) as usize
}

impl Lane {
    /// The stack that was last kept under a well-mixed `key`, unless it has dropped out.
    #[inline(always)]
    pub fn recall_stack(&self, key: u64) -> Option<StackId> {
        let entry = self.memo.0.as_ref()?.get(index(key))?;
        (entry.key == key).then_some(entry.stack)
    }

    /// Defines a stack and keeps it under `key`. `callers` may come from another lane.
    pub fn keep_stack(&mut self, key: u64, callers: StackId, top: StackTop<'_>) -> StackId {
        let mut id = self.new_stack_id();
        while id <= callers && id != StackId::EMPTY {
            id = self.new_stack_id();
        }
        if !self.define(&Definition::Stack { id, callers, top }) {
            return callers;
        }
        self.keep_id(key, id);
        id
    }

    /// Keeps a stack that is defined already under `key`.
    pub fn keep_id(&mut self, key: u64, stack: StackId) {
        if self.memo.0.is_none() {
            self.memo.0 = Pages::new(1 << ENTRY_BITS);
        }
        if let Some(entry) = self.memo.0.as_mut().and_then(|entries| entries.get_mut(index(key))) {
            *entry = Entry { key, stack };
        }
    }
}
