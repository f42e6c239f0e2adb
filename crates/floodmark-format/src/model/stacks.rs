//! Call stacks, stored as a tree so that common callers are shared.

use std::sync::Arc;

use foldhash::HashMap;

use super::{FrameId, StackId, coded_enum};

/// One level of a call stack. An inlined call is a frame of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    /// The function's demangled name.
    pub function: Option<Arc<str>>,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The line of the call.
    pub line: Option<u32>,
    /// The path of the executable or library.
    pub module: Option<Arc<str>>,
    /// An address within the call instruction, as `addr2line` takes it for `module`.
    pub offset: Option<u64>,
    /// What kind of code it is.
    pub kind: FrameKind,
}

impl Frame {
    /// The name of the inferred frame under a line that waits for the result of the work.
    pub const AWAITED_WORK: &str = "[inferred: waiting for this thread]";
    /// The same, where the work may have been queued by an earlier line.
    pub const QUEUED_WORK: &str = "[inferred: waiting for queued work]";
    /// Set in an offset that counts from the start of a module's thread-local variables.
    pub const THREAD_LOCAL: u64 = 1 << 62;

    /// A frame of which only the kind is known.
    pub fn new(kind: FrameKind) -> Self {
        Self { function: None, file: None, line: None, module: None, offset: None, kind }
    }

    /// Whether it is a native frame of the CPython interpreter.
    pub fn is_in_interpreter(&self) -> bool {
        let name = self.module.as_deref().and_then(|path| path.rsplit('/').next());
        let name = name.map(|name| name.strip_prefix("lib").unwrap_or(name));
        let version = name.and_then(|name| name.strip_prefix("python"));
        version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
    }

    /// The outermost frame of a stack whose callers could not all be found.
    pub fn cut() -> Self {
        Self { function: Some("[stack cut here]".into()), ..Self::new(FrameKind::Cut) }
    }
}

coded_enum! {
    /// What a frame stands for.
    FrameKind {
        /// Machine code.
        Native = 1 "native",
        /// Machine code that was inlined into the next frame out.
        Inlined = 2 "inlined",
        /// Python code.
        Python = 3 "python",
        /// A name that the program or another tool supplied.
        Named = 4 "named",
        /// The place where a stack was cut short.
        Cut = 5 "cut",
        /// The place where a thread's own frames end, and those of a thread that waited for it begin.
        Inferred = 6 "inferred",
    }
}

/// The distinct frames and stacks of a trace.
#[derive(Clone, Debug, Default)]
pub struct Stacks {
    frames: Vec<Arc<Frame>>,
    frame_ids: HashMap<Arc<Frame>, FrameId>,
    /// Stack `n` is entry `n - 1`: its callers and its innermost frame.
    nodes: Vec<(StackId, FrameId)>,
    node_ids: HashMap<(StackId, FrameId), StackId>,
}

impl Stacks {
    /// The id of this frame; equal frames share one.
    pub fn intern_frame(&mut self, frame: Frame) -> FrameId {
        if let Some(&id) = self.frame_ids.get(&frame) {
            return id;
        }
        let id = FrameId(self.frames.len() as u32);
        let frame = Arc::new(frame);
        self.frames.push(Arc::clone(&frame));
        self.frame_ids.insert(frame, id);
        id
    }

    /// The stack that is `callers` with `frame` called from its innermost frame.
    pub fn push(&mut self, callers: StackId, frame: FrameId) -> StackId {
        *self.node_ids.entry((callers, frame)).or_insert_with(|| {
            self.nodes.push((callers, frame));
            StackId(self.nodes.len() as u32)
        })
    }

    /// A stack's callers and innermost frame, or `None` for the empty stack.
    /// As [`Stacks::push`], but a bare line that `callers` already has cuts them off there. That is
    /// the call site of `#[track_caller]`, and the frames within it only passed the request on.
    pub fn push_or_cut(&mut self, callers: StackId, frame: FrameId) -> StackId {
        let Frame { kind: FrameKind::Named, function: None, file: Some(file), line, .. } =
            &**self.frame(frame)
        else {
            return self.push(callers, frame);
        };
        let is_call_site = |&stack: &StackId| {
            self.frames(stack).next().is_some_and(|it| {
                it.line == *line && it.file.as_ref().is_some_and(|path| path.ends_with(&**file))
            })
        };
        let found = std::iter::successors(Some(callers), |&stack| Some(self.pop(stack)?.0))
            .find(is_call_site);
        found.unwrap_or_else(|| self.push(callers, frame))
    }

    /// The callers always have the smaller id.
    pub fn pop(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        self.nodes.get(stack.index().checked_sub(1)?).copied()
    }

    /// The ids of a stack's frames, innermost first.
    pub fn frame_ids(&self, stack: StackId) -> impl Iterator<Item = FrameId> + Clone {
        std::iter::successors(self.pop(stack), |&(callers, _)| self.pop(callers))
            .map(|(_, frame)| frame)
    }

    /// A stack's frames, innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Arc<Frame>> + Clone {
        self.frame_ids(stack).map(|id| self.frame(id))
    }

    /// The frame with this id.
    pub fn frame(&self, id: FrameId) -> &Arc<Frame> {
        &self.frames[id.index()]
    }

    /// Every frame, in order of its id.
    pub fn all_frames(&self) -> &[Arc<Frame>] {
        &self.frames
    }

    /// The number of stacks, the empty one included: every id is below it.
    pub fn count(&self) -> usize {
        self.nodes.len() + 1
    }
}
