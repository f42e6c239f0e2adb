//! Merges Python frames into a native stack: each call of the interpreter's loop is replaced by the
//! Python frames that it was running.
//!
//! The interpreter's frames between two calls are dropped. They change as CPython specialises
//! a function, which would split one line of the user's into several sites.

use foldhash::HashMap;

use crate::{FrameId, FrameKind, StackId, Stacks};

const LOOP: &str = "_PyEval_EvalFrameDefault";

#[derive(Clone, Copy, PartialEq)]
enum FrameClass {
    Loop,
    Interpreter,
    Other,
}

/// Python stacks are in one process's own ids, and native ones in the catalog's.
#[derive(Default)]
pub(super) struct PythonMerger {
    /// A Python stack's callers and its innermost frame; no frame marks an entry to the loop.
    links: HashMap<StackId, (StackId, Option<FrameId>)>,
    /// The merged stack for each native and Python stack that are about to enter the loop.
    merged: HashMap<(StackId, StackId), StackId>,
    /// Indexed by frame.
    classes: Vec<FrameClass>,
    /// The frames still to be added, innermost first.
    pending: Vec<FrameId>,
}

impl PythonMerger {
    pub(super) fn link(&mut self, id: StackId, callers: StackId, frame: Option<FrameId>) {
        if callers < id {
            self.links.insert(id, (callers, frame));
        }
    }

    pub(super) fn is_entry(&self, id: StackId) -> bool {
        matches!(self.links.get(&id), Some((_, None)))
    }

    pub(super) fn merge(
        &mut self,
        mut native: StackId,
        mut python: StackId,
        stacks: &mut Stacks,
    ) -> StackId {
        self.classify_new_frames(stacks);
        // Each pair visited, with the number of pending frames at that point.
        let mut passed = Vec::new();
        let mut stack = loop {
            let start = self.pending.len();
            let Some(outer) = self.take_native(native, passed.is_empty(), stacks) else {
                // Python frames with no matching loop frame go inside the remaining native frames,
                // unless they are another thread's.
                let first = self.links.get(&python).and_then(|&(_, frame)| frame);
                let is_waiter =
                    first.is_some_and(|it| stacks.frame(it).kind == FrameKind::Inferred);
                let outermost =
                    self.pending.split_off(if is_waiter { self.pending.len() } else { start });
                while python != StackId::EMPTY {
                    python = self.take_python(python);
                }
                self.pending.extend(outermost);
                break StackId::EMPTY;
            };
            (native, python) = (outer, self.take_python(python));
            if let Some(&known) = self.merged.get(&(native, python)) {
                break known;
            }
            passed.push(((native, python), self.pending.len()));
        };
        loop {
            while let Some((pair, _)) = passed.pop_if(|(_, inside)| *inside == self.pending.len()) {
                self.merged.insert(pair, stack);
            }
            let Some(frame) = self.pending.pop() else { return stack };
            stack = stacks.push(stack, frame);
        }
    }

    /// Queues the frames inside the innermost loop frame, and returns that frame's callers. The
    /// interpreter's own frames are kept only at the top of the stack.
    fn take_native(
        &mut self,
        mut stack: StackId,
        mut is_innermost: bool,
        stacks: &Stacks,
    ) -> Option<StackId> {
        loop {
            let (callers, frame) = stacks.pop(stack)?;
            let class = self.classes[frame.index()];
            if class == FrameClass::Loop {
                return Some(callers);
            }
            is_innermost &= class == FrameClass::Interpreter;
            if is_innermost || class == FrameClass::Other {
                self.pending.push(frame);
            }
            stack = callers;
        }
    }

    /// Queues the Python frames of the innermost loop, and returns their callers.
    fn take_python(&mut self, mut stack: StackId) -> StackId {
        while let Some(&(callers, frame)) = self.links.get(&stack) {
            let Some(frame) = frame else { return callers };
            self.pending.push(frame);
            stack = callers;
        }
        StackId::EMPTY
    }

    fn classify_new_frames(&mut self, stacks: &Stacks) {
        let new = &stacks.all_frames()[self.classes.len()..];
        self.classes.extend(new.iter().map(|frame| match frame.function.as_deref() {
            Some(name) if name.starts_with(LOOP) => FrameClass::Loop,
            _ if frame.is_in_interpreter() => FrameClass::Interpreter,
            _ => FrameClass::Other,
        }));
    }
}
