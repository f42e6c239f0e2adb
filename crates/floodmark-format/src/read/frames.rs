//! Turns stored stacks of module offsets into stacks of named frames.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::interpreted::PythonMerger;
use crate::wire::StackTop;
use crate::{Frame, FrameId, FrameKind, Module, Problem, StackId, Stacks, Symbol, Symbolizer};

/// A stack as one process defined it.
pub(super) struct StoredStack {
    pub(super) id: StackId,
    pub(super) callers: StackId,
    pub(super) top: TopFrame,
}

#[derive(Clone, Copy)]
pub(super) enum TopFrame {
    Native { module: u32, offset: u64 },
    Frame(FrameId),
    Entry,
    Interpreted { native: StackId },
}

/// The state that interning one process's stacks keeps between batches.
#[derive(Default)]
pub(super) struct InternState {
    count: usize,
    merger: PythonMerger,
}

/// The distinct modules of a recording, and the names of their frames.
#[derive(Default)]
pub(super) struct FrameTable {
    modules: Vec<Module>,
    module_indices: HashMap<Module, usize>,
    /// Keyed by a process's number and its own id for the module.
    process_modules: HashMap<(u32, u32), usize>,
    /// The modules whose names were looked up when the file was written.
    symbolized: HashSet<usize>,
    symbols: HashMap<(usize, u64), Vec<Symbol>>,
    /// The frames at each native address, outermost first.
    expanded: HashMap<(Option<usize>, u64), Vec<FrameId>>,
    strings: HashSet<Arc<str>>,
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl FrameTable {
    pub(super) fn add_module(&mut self, process: u32, id: u32, module: Module) {
        let index = *self.module_indices.entry(module).or_insert_with_key(|module| {
            self.modules.push(module.clone());
            self.modules.len() - 1
        });
        self.process_modules.insert((process, id), index);
    }

    pub(super) fn mark_symbolized(&mut self, process: u32) {
        let modules = self.process_modules.iter().filter(|((owner, _), _)| *owner == process);
        self.symbolized.extend(modules.map(|(_, &index)| index));
    }

    pub(super) fn add_symbol(&mut self, process: u32, module: u32, offset: u64, symbol: Symbol) {
        if let Some(&index) = self.process_modules.get(&(process, module)) {
            self.symbols.entry((index, offset)).or_default().push(symbol);
        }
    }

    pub(super) fn top(&mut self, top: StackTop<'_>, stacks: &mut Stacks) -> TopFrame {
        let frame = match top {
            StackTop::Native { module, offset } => return TopFrame::Native { module, offset },
            StackTop::Entry => return TopFrame::Entry,
            StackTop::Interpreted { native } => return TopFrame::Interpreted { native },
            StackTop::Cut => Frame::cut(),
            StackTop::Named { kind, function, file, line } => Frame {
                function: function.map(|name| self.shared(&String::from_utf8_lossy(name))),
                file: file.map(|name| self.shared(&String::from_utf8_lossy(name))),
                line,
                ..Frame::new(kind)
            },
        };
        TopFrame::Frame(stacks.intern_frame(frame))
    }

    /// Asks `symbolizer` about the frames that the file does not name.
    pub(super) fn symbolize_rest<'a>(
        &mut self,
        stacks: impl Iterator<Item = (u32, &'a StoredStack)>,
        symbolizer: &mut dyn Symbolizer,
    ) -> Vec<Problem> {
        let mut wanted: BTreeMap<usize, Vec<u64>> = BTreeMap::new();
        for (process, stack) in stacks {
            if let TopFrame::Native { module, offset } = stack.top
                && let Some(&index) = self.process_modules.get(&(process, module))
                && !self.symbolized.contains(&index)
                && !self.symbols.contains_key(&(index, offset))
                && !self.expanded.contains_key(&(Some(index), offset))
            {
                wanted.entry(index).or_default().push(offset);
            }
        }
        let mut problems = Vec::new();
        for (index, mut offsets) in wanted {
            offsets.sort_unstable();
            offsets.dedup();
            match symbolizer.symbolize(&self.modules[index], &offsets) {
                Ok(found) => {
                    self.symbols.extend(offsets.into_iter().map(|at| (index, at)).zip(found))
                }
                Err(message) => problems.push(Problem::warning(message)),
            }
        }
        problems
    }

    pub(super) fn forget(&mut self, process: u32) {
        self.process_modules.retain(|&(owner, _), _| owner != process);
    }

    /// Writers hand out ids in runs of at most 64, which bounds a table by the file's size.
    pub(super) fn id_limit(stack_count: usize) -> usize {
        64 * (stack_count + 1024)
    }

    /// Interns more of one process's stacks, and notes in `ids` the catalog's id for each.
    pub(super) fn intern(
        &mut self,
        process: u32,
        mut stored: Vec<StoredStack>,
        InternState { count, merger }: &mut InternState,
        ids: &mut Vec<StackId>,
        stacks: &mut Stacks,
    ) {
        *count += stored.len();
        stored.retain(|stack| (1..Self::id_limit(*count)).contains(&stack.id.index()));
        stored.sort_unstable_by_key(|stack| stack.id);
        let len = stored.last().map_or(0, |last| last.id.index() + 1).max(ids.len());
        ids.resize(len, StackId::EMPTY);
        for StoredStack { id, callers, top } in stored {
            let mut stack = ids.get(callers.index()).copied().unwrap_or_default();
            // An entry to the interpreter's loop adds no frame, and so may be empty without a loss.
            if stack == StackId::EMPTY && callers != StackId::EMPTY && !merger.is_entry(callers) {
                let cut = stacks.intern_frame(Frame::cut());
                stack = stacks.push(stack, cut);
            }
            let frames = match &top {
                TopFrame::Frame(frame) => {
                    merger.link(id, callers, Some(*frame));
                    std::slice::from_ref(frame)
                }
                TopFrame::Entry => {
                    merger.link(id, callers, None);
                    &[]
                }
                TopFrame::Interpreted { native } => {
                    let native = ids.get(native.index()).copied().unwrap_or_default();
                    stack = merger.merge(native, callers, stacks);
                    &[]
                }
                &TopFrame::Native { module, offset } => {
                    self.expand(process, module, offset, stacks)
                }
            };
            ids[id.index()] =
                frames.iter().fold(stack, |stack, &frame| stacks.push_or_cut(stack, frame));
        }
    }

    fn expand(
        &mut self,
        process: u32,
        module: u32,
        offset: u64,
        stacks: &mut Stacks,
    ) -> &[FrameId] {
        let index = self.process_modules.get(&(process, module)).copied();
        if !self.expanded.contains_key(&(index, offset)) {
            let path = index.map(|index| text(&self.modules[index].path));
            let module = path.map(|path| self.shared(&path));
            let mut symbols =
                index.and_then(|i| self.symbols.remove(&(i, offset))).unwrap_or_default();
            if symbols.is_empty() {
                symbols.push(Symbol::default());
            }
            let frames = symbols.iter().rev().enumerate().map(|(depth, symbol)| {
                stacks.intern_frame(Frame {
                    function: symbol.function.as_deref().map(|name| self.shared(name)),
                    file: symbol.file.as_deref().map(|name| self.shared(name)),
                    line: symbol.line,
                    module: module.clone(),
                    offset: Some(offset),
                    kind: if depth == 0 { FrameKind::Native } else { FrameKind::Inlined },
                })
            });
            let frames = frames.collect();
            self.expanded.insert((index, offset), frames);
        }
        &self.expanded[&(index, offset)]
    }

    fn shared(&mut self, text: &str) -> Arc<str> {
        if let Some(shared) = self.strings.get(text) {
            return Arc::clone(shared);
        }
        let shared: Arc<str> = text.into();
        self.strings.insert(Arc::clone(&shared));
        shared
    }
}
