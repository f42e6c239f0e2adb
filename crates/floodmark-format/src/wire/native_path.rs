//! The last fields of a holder record: a count, and that many native paths.

use super::fields::{FieldReader, FieldWriter};
use crate::{NativePath, NativeRoot, StackId};

pub(super) fn encode(paths: &[NativePath], f: &mut FieldWriter<'_>) {
    f.int(paths.len() as u64);
    for NativePath { root, thread, names: [first, last], owners } in paths {
        f.int(*root as u8).optional(*thread).int(first.0).int(last.0).int(owners.len() as u64);
        owners.iter().for_each(|owner| _ = f.int(owner.0));
    }
}

/// Returns `None` for a kind of root that a later version added.
pub(super) fn decode(f: &mut FieldReader<'_>) -> Option<Vec<NativePath>> {
    let paths = f.list(|f| {
        Some(NativePath {
            root: NativeRoot::from_code(f.int())?,
            thread: f.optional().map(|id| id as u32),
            names: [StackId(f.id()), StackId(f.id())],
            owners: f.list(|f| StackId(f.id())),
        })
    });
    paths.into_iter().collect()
}
