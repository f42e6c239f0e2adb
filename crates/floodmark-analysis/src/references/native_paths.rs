//! Words the paths of a native scan, which the recorder wrote as stacks that had no names yet.

use std::borrow::Cow;
use std::collections::BTreeMap;

use floodmark_diagnosis::frames::Place;
use floodmark_format::{
    Frame, HolderRecord, NativePath, NativeRoot, ProcessId, RootKind, Search, SearchSubject,
    StackId,
};

use crate::attribution::Attributor;

const UNREACHABLE: &str = "<unreachable>";

/// Gives each native holder its path in words, and merges those that then read the same.
pub(crate) fn named<'a>(
    search: &'a Search,
    attributor: &Attributor<'_>,
    process: ProcessId,
) -> Cow<'a, Search> {
    if search.subject != SearchSubject::Native {
        return Cow::Borrowed(search);
    }
    let (mut search, pid) = (search.clone(), attributor.catalog.processes[process.index()].pid);
    let namer = Namer { attributor, pid };
    let mut merged = BTreeMap::<String, HolderRecord>::new();
    for mut holder in std::mem::take(&mut search.holders) {
        holder.path = match holder.root {
            RootKind::Unreachable => UNREACHABLE.to_owned(),
            _ => namer.alternatives(&holder.native),
        };
        match merged.get_mut(&holder.path) {
            Some(same) => same.blocks.append(&mut holder.blocks),
            None => _ = merged.insert(holder.path.clone(), holder),
        }
    }
    search.holders = merged.into_values().collect();
    Cow::Owned(search)
}

struct Namer<'a> {
    attributor: &'a Attributor<'a>,
    pid: Option<u32>,
}

impl Namer<'_> {
    fn alternatives(&self, paths: &[NativePath]) -> String {
        let mut all = Vec::from_iter(paths.iter().map(|path| self.steps(path)));
        // Two ways from one variable, as through a cache's table and its list, name one holder.
        all.dedup_by(|second, first| second[0] == first[0]);
        Vec::from_iter(all.iter().map(|steps| steps.join(" → "))).join(" or ")
    }

    fn steps(&self, path: &NativePath) -> Vec<String> {
        let owners = path.owners.iter().filter_map(|&stack| self.place(stack));
        let mut steps = vec![self.root(path)];
        steps.extend(owners.map(|place| format!("block from {place}")));
        steps.dedup();
        steps
    }

    fn root(&self, path: &NativePath) -> String {
        let threads = match path.thread {
            None => "several threads'".to_owned(),
            id if id == self.pid => "the main thread's".to_owned(),
            Some(id) => format!("thread {id}'s"),
        };
        match path.root {
            NativeRoot::Static => self.variable(path).unwrap_or_else(|| {
                let module = self.frame(path.names[0]).and_then(|it| it.module.as_deref());
                let module = module.and_then(|path| path.rsplit('/').next());
                format!("statics of {}", module.unwrap_or("a library"))
            }),
            NativeRoot::ThreadLocal if path.names[0] == StackId::EMPTY => {
                format!("{threads} local storage")
            }
            NativeRoot::ThreadLocal => {
                format!("thread-local {}", self.variable(path).as_deref().unwrap_or("storage"))
            }
            NativeRoot::Stack if path.thread.is_none() => format!("{threads} stacks"),
            NativeRoot::Stack => format!("{threads} stack"),
            _ => match path.names.map(|stack| self.place(stack)) {
                [Some(first), Some(last)] if first == last => format!("mapping from {first}"),
                _ => "anonymous mappings".to_owned(),
            },
        }
    }

    /// The root's variable, if it is only one and has a name.
    fn variable(&self, path: &NativePath) -> Option<String> {
        let [first, last] = path.names.map(|stack| self.frame(stack));
        let first = first.filter(|it| it.function.is_some())?;
        (first.function == last?.function).then(|| as_in_source(&Place::of(first).function))
    }

    fn frame(&self, stack: StackId) -> Option<&Frame> {
        let stacks = &self.attributor.catalog.stacks;
        stacks.frame_ids(stack).next().map(|id| &**stacks.frame(id))
    }

    fn place(&self, stack: StackId) -> Option<Place> {
        self.attributor.key_frames(stack).lead.map(|frame| self.attributor.place(frame))
    }
}

/// Drops what compilers add to a variable's name: a number for a static in a C function, a tag for
/// a C++ string, and the parts of Rust's `thread_local!`.
fn as_in_source(name: &str) -> String {
    let end = [".", "[abi:", "::{"].iter().filter_map(|mark| name.find(mark)).min();
    name[..end.filter(|&end| end > 0).unwrap_or(name.len())].to_owned()
}
