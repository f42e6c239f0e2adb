//! A way to blocks that a scan of native memory found. Its names are known only to the reader.

use super::{StackId, coded_enum};

/// A root, and the containers between it and the blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativePath {
    /// Where it begins.
    pub root: NativeRoot,
    /// The id of the root's thread, if it is only one.
    pub thread: Option<u32>,
    /// The root's first and last variable, each as a stack of one frame, or its first and last
    /// mapping's stack. They are empty if the root has none.
    pub names: [StackId; 2],
    /// The stacks that allocated the containers, outermost first.
    pub owners: Vec<StackId>,
}

coded_enum! {
    /// The kind of memory that a native path begins in.
    NativeRoot {
        /// The writable data of the executable or a library.
        Static = 1 "static",
        /// Thread-local storage.
        ThreadLocal = 2 "thread-local",
        /// A thread's stack or registers.
        Stack = 3 "stack",
        /// An anonymous mapping that nothing was seen to point to.
        Mapping = 4 "mapping",
    }
}

impl NativePath {
    /// Every stack that it mentions.
    pub(crate) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        self.names.iter_mut().chain(&mut self.owners)
    }
}
