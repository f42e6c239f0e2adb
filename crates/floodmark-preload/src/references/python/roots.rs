//! Where paths begin: the globals of modules, and the variables of running frames.

use floodmark_format::RootKind;

use super::classes::Shape;
use super::fields::{Instance, Locals};
use super::object::{Object, SafePoint};
use super::path::Step;
use super::walk::{EntryId, Walk};
use crate::memory::Fallible;
use crate::python::{PYTHON, is_library_file};

/// A module's `__file__` is among this many of its first globals.
const EARLY_GLOBALS: usize = 12;
/// Deeper frames of one thread are left out.
const MAX_FRAMES: usize = 2048;

/// The modules of libraries, each with its name and its globals.
pub(super) struct Libraries<'a>(Vec<(Object<'a>, Object<'a>)>);

impl<'a> SafePoint<'a> {
    /// The frames of each thread, outermost first.
    pub fn threads(self) -> Vec<Vec<Locals<'a>>> {
        let call = &self.api.call;
        // SAFETY: under the GIL no thread's state is freed, and its frames stand still.
        unsafe {
            let first = (call.first_thread)((call.this_interpreter)());
            let threads =
                std::iter::successors(Some(first), |&it| (it != 0).then(|| (call.next_thread)(it)));
            let frames = |thread| {
                let frames = PYTHON.get().into_iter().flat_map(|python| python.frames_of(thread));
                let frames = frames.filter(|frame| frame.has_begun()).take(MAX_FRAMES);
                let mut frames =
                    Vec::of_what_fits(frames.filter_map(|it| Locals::of(self, it.address())));
                frames.reverse();
                frames
            };
            // The list begins with the newest.
            let mut threads = Vec::of_what_fits(threads.filter(|&it| it != 0).map(frames));
            threads.reverse();
            threads
        }
    }

    fn modules(self) -> Option<Object<'a>> {
        // SAFETY: the interpreter keeps `sys.modules` until it is finalised.
        unsafe { self.object((self.api.call.modules)()) }
    }

    /// The traceback of the exception that this thread is handling.
    fn handled_traceback(self) -> Option<Object<'a>> {
        let mut parts = [0; 3];
        let [kind, value, traceback] = &mut parts;
        // SAFETY: the thread keeps all three alive, so the new references can be dropped at once.
        unsafe {
            (self.api.call.handled_exception)(kind, value, traceback);
            parts.into_iter().for_each(|part| (self.api.call.decref)(part));
            self.object(parts.last().copied()?)
        }
    }
}

impl<'a> Walk<'a> {
    /// Follows all that the program's own modules and the running frames lead to, without entering
    /// the modules of libraries.
    pub fn walk_own_code(&mut self) -> Option<Libraries<'a>> {
        let (root, modules) = (self.root(RootKind::Named)?, self.at.modules()?);
        let (mut main, mut own, mut libraries) = (None, Vec::new(), Vec::new());
        let mut tracebacks = [self.at.handled_traceback(), None];
        self.visited.insert(modules.address());
        for (name, module) in self.at.items(modules) {
            let class = self.classes.of(module.kind())?;
            let it = Some(self.instance(module, &class)).filter(|_| class.shape == Shape::Module);
            let Some(globals) = it.and_then(Instance::dict) else { continue };
            let file = self.at.early_item(globals, "__file__", EARLY_GLOBALS);
            let is_own = file
                .and_then(|it| self.at.text(it))
                .is_some_and(|it| !is_library_file(it.as_bytes()));
            let is_new = self.visited.insert(globals.address());
            self.visited.insert(module.address());
            match self.at.text(name) {
                Some("__main__") => main = Some(globals),
                Some("sys") => {
                    tracebacks[1] = self.at.early_item(globals, "last_traceback", usize::MAX);
                    libraries.try_add((name, globals))?
                }
                _ if is_new => {
                    if is_own { &mut own } else { &mut libraries }.try_add((name, globals))?
                }
                _ => {}
            }
        }

        // A frame joins one step later than its caller, since the outer one lasts longer. An
        // exception's frames were running a moment ago.
        let threads = self.at.threads();
        main.and_then(|globals| self.add_namespace(root, globals, true));
        for depth in 0..threads.iter().map(Vec::len).max().unwrap_or(0).max(1) {
            for &locals in threads.iter().filter_map(|frames| frames.get(depth)) {
                self.add_frame(root, locals);
            }
            self.expand_level();
            self.add_modules(root, std::mem::take(&mut own));
            for traceback in std::mem::take(&mut tracebacks).into_iter().flatten() {
                self.add(root, Step::Hidden, traceback);
            }
        }
        self.finish();
        Some(Libraries(libraries))
    }

    pub fn walk_libraries(&mut self, libraries: Libraries<'a>) -> Option<()> {
        let root = self.root(RootKind::Named)?;
        self.add_modules(root, libraries.0);
        self.finish();
        self.walk_unnamed_classes()
    }

    fn add_modules(&mut self, root: EntryId, modules: Vec<(Object<'a>, Object<'a>)>) {
        for (name, globals) in modules {
            self.group(root, Step::Name(name)).and_then(|it| self.add_namespace(it, globals, true));
        }
    }

    fn add_frame(&mut self, root: EntryId, locals: Locals<'a>) -> Option<()> {
        let group = self.locals_of(root, locals)?;
        for (name, address) in locals.variables() {
            // SAFETY: the variables of a running frame are live.
            unsafe { self.at.object(address) }.and_then(|it| self.add(group, Step::Name(name), it));
        }
        Some(())
    }
}

impl Libraries<'_> {
    pub fn len(&self) -> usize {
        self.0.len()
    }
}
