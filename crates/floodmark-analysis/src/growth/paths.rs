//! Call paths: stacks less the frames that differ by chance.
//!
//! One allocation in the source has many stacks: an interpreter specialises its opcodes, an
//! executor reaches a task by several routes, a compiler unrolls a loop, and recursion has any
//! depth. A path keeps each line of the user's or of Python once, and then the library frames
//! between the last of those and the allocator.

use std::sync::Arc;

use floodmark_format::{Frame, FrameId, FrameKind, StackId, Stacks};
use foldhash::HashMap;

use super::names::Function;
use crate::attribution::Ownership;

/// A path is known by the first stack that had it.
type PathId = StackId;

/// A line of source, or an instruction where lines are unknown. The first frame met stands for it.
pub(super) type LineId = FrameId;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Path {
    pub id: PathId,
    /// The part up to the last line of the user's or of Python.
    pub scripted: PathId,
    /// The part up to the user's innermost line.
    users: PathId,
    /// The user's innermost line.
    pub line: Option<LineId>,
    /// The user's outermost function, which tells the threads of one program apart.
    pub root: Option<LineId>,
    /// The outermost [pass](Function::Pass).
    pub pass: Option<Pass>,
    /// Whether it is an import, or an interpreter that has not begun to run the program.
    pub is_loading_code: bool,
    pub is_exit: bool,
    pub is_python: bool,
    is_in_interpreter: bool,
    /// Whether it has reached any code but the interpreter's and the C library's.
    is_in_program: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pass {
    pub function: LineId,
    /// The line of it that is running.
    pub line: LineId,
    /// Whether it is a library's and calls no other, so that its whole body may be one loop.
    pub is_flat: bool,
}

#[derive(Clone, Copy)]
struct FrameInfo {
    line: LineId,
    /// The first line met in the same function, if that is known.
    function: Option<LineId>,
    kind: Function,
    ownership: Ownership,
    is_python: bool,
    /// Whether it is the interpreter's machine code, or a Python module that is built into it.
    is_in_interpreter: bool,
}

type Names = (Option<Arc<str>>, Option<Arc<str>>);

#[derive(Default)]
pub(super) struct Paths {
    of_stack: HashMap<StackId, Path>,
    ids: HashMap<(PathId, LineId), PathId>,
    /// Each path's callers and innermost line.
    parts: HashMap<PathId, (PathId, LineId)>,
    frames: HashMap<FrameId, FrameInfo>,
    lines: HashMap<(Names, Option<u32>), LineId>,
}

impl Paths {
    /// `has_framework` tells whether the process may build models.
    pub fn of(&mut self, stacks: &Stacks, mut stack: StackId, has_framework: bool) -> Path {
        let mut unseen = Vec::new();
        let mut path = loop {
            let Some((callers, frame)) = stacks.pop(stack) else { break Path::default() };
            if let Some(&path) = self.of_stack.get(&stack) {
                break path;
            }
            unseen.push((std::mem::replace(&mut stack, callers), frame));
        };
        for (stack, frame) in unseen.into_iter().rev() {
            if path.is_loading_code {
                break;
            }
            // Which line was waiting when queued work ran is a matter of chance.
            if stacks.frame(frame).function.as_deref() == Some(Frame::QUEUED_WORK) {
                path = Path::default();
            }
            let mut frame = self.frame(stacks, frame);
            if frame.kind == Function::Constructor && has_framework {
                frame.kind = Function::Pass;
            }
            path = self.extend(path, stack, frame);
            self.of_stack.insert(stack, path);
        }
        path.is_loading_code |= path.is_in_interpreter && !path.is_in_program;
        path
    }

    /// Whether `other` is a library's own work under a line through which it calls back into
    /// `path`, as the timers of a server are to its handlers.
    pub fn is_housekeeping(&self, other: &Path, path: &Path) -> bool {
        other.scripted != other.users
            && self.ancestors(path.users).skip(1).any(|(id, _)| id == other.users)
    }

    fn ancestors(&self, id: PathId) -> impl Iterator<Item = (PathId, LineId)> {
        let first = self.parts.get(&id).map(|&(callers, line)| (id, line, callers));
        let next =
            |&(_, _, id): &_| self.parts.get(&id).map(|&(callers, line)| (id, line, callers));
        std::iter::successors(first, next).map(|(id, line, _)| (id, line))
    }

    fn extend(&mut self, mut path: Path, stack: StackId, frame: FrameInfo) -> Path {
        path.is_loading_code |= frame.kind == Function::Import;
        path.is_exit |= frame.kind == Function::Exit;
        path.is_python |= frame.is_python;
        path.is_in_interpreter |= frame.is_in_interpreter;
        path.is_in_program |= frame.kind == Function::Evaluation
            || (!frame.is_in_interpreter && frame.ownership != Ownership::Plumbing);
        let is_users = frame.ownership == Ownership::User;
        if let (Function::Pass, Some(function)) = (frame.kind, frame.function) {
            let outermost = Pass { function, line: frame.line, is_flat: !is_users };
            path.pass = Some(path.pass.map_or(outermost, |pass| Pass { is_flat: false, ..pass }));
        }
        if is_users || frame.is_python {
            path.scripted = self.push(path.scripted, stack, frame.line);
            path.id = path.scripted;
        } else if frame.ownership == Ownership::Library {
            path.id = self.push(path.id, stack, frame.line);
        }
        if is_users {
            (path.users, path.line) = (path.id, Some(frame.line));
            path.root = path.root.or(frame.function);
        }
        path
    }

    fn push(&mut self, callers: PathId, stack: StackId, line: LineId) -> PathId {
        if let Some(&id) = self.ids.get(&(callers, line)) {
            return id;
        }
        let is_recursion = self.ancestors(callers).any(|(_, outer)| outer == line);
        let id = if is_recursion { callers } else { stack };
        self.parts.extend((!is_recursion).then_some((id, (callers, line))));
        self.ids.insert((callers, line), id);
        id
    }

    fn frame(&mut self, stacks: &Stacks, id: FrameId) -> FrameInfo {
        *self.frames.entry(id).or_insert_with(|| {
            let frame = stacks.frame(id);
            let is_frozen = frame.file.as_ref().is_some_and(|it| it.starts_with("<frozen "));
            let ownership = match frame.is_in_interpreter() {
                true => Ownership::Plumbing,
                false => Ownership::of(frame),
            };
            let names = (frame.function.clone(), frame.file.clone());
            let mut first = |line| *self.lines.entry((names.clone(), line)).or_insert(id);
            FrameInfo {
                line: if frame.line.is_some() { first(frame.line) } else { id },
                function: frame.function.is_some().then(|| first(None)),
                kind: Function::of(frame, ownership == Ownership::User),
                ownership,
                is_python: frame.kind == FrameKind::Python,
                is_in_interpreter: frame.is_in_interpreter() || is_frozen,
            }
        })
    }
}
