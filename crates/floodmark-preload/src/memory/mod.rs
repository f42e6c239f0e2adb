//! The adapters' memory. It comes straight from the kernel, so that it takes nothing from the
//! program's heap and needs none of its locks.
//!
//! Rust aborts when an allocation fails. So an adapter takes on new work only while [`has_room`]
//! says that small allocations cannot fail, and grows anything that may get large through
//! [`Fallible`]. Without memory it leaves detail out, and the report says so.

mod heap;
mod per_process;
mod per_thread;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash};

pub(crate) use heap::is_heap_idle;
pub(crate) use per_process::PerProcess;
pub(crate) use per_thread::PerThread;

/// Whether the small allocations of one more call are certain to succeed.
#[inline]
pub(crate) fn has_room() -> bool {
    or_note_shortage(heap::has_room())
}

#[inline]
fn or_note_shortage(has_memory: bool) -> bool {
    if !has_memory {
        floodmark_record::note_shortage();
    }
    has_memory
}

/// A collection that grows only if there is memory for it.
pub(crate) trait Fallible<T>: Extend<T> + Default {
    /// Makes room for one more item.
    fn try_reserve_one(&mut self) -> bool;

    fn make_room(&mut self) -> Option<()> {
        or_note_shortage(heap::has_room() && self.try_reserve_one()).then_some(())
    }

    fn try_add(&mut self, item: T) -> Option<()> {
        self.make_room().map(|()| self.extend([item]))
    }

    /// Keeps as many as there is memory for.
    fn try_add_all(&mut self, items: impl IntoIterator<Item = T>) -> Option<()> {
        items.into_iter().try_for_each(|item| self.try_add(item))
    }

    /// As many of the items as there is memory for.
    fn of_what_fits(items: impl IntoIterator<Item = T>) -> Self {
        let mut all = Self::default();
        all.try_add_all(items);
        all
    }
}

impl<T> Fallible<T> for Vec<T> {
    fn try_reserve_one(&mut self) -> bool {
        self.try_reserve(1).is_ok()
    }
}

impl<K: Eq + Hash, V, S: BuildHasher + Default> Fallible<(K, V)> for HashMap<K, V, S> {
    fn try_reserve_one(&mut self) -> bool {
        self.try_reserve(1).is_ok()
    }
}

/// The value for a key, which is `first` if the key is new and there is memory for it.
#[inline]
pub(crate) fn value_for<K: Eq + Hash, V, S: BuildHasher + Default>(
    map: &mut HashMap<K, V, S>,
    key: K,
    first: V,
) -> Option<&mut V> {
    map.make_room()?;
    #[allow(clippy::disallowed_methods, reason = "there is room")]
    Some(map.entry(key).or_insert(first))
}

impl<K: Eq + Hash, S: BuildHasher + Default> Fallible<K> for HashSet<K, S> {
    fn try_reserve_one(&mut self) -> bool {
        self.try_reserve(1).is_ok()
    }
}
