//! The path of the module that a thread is in, such as `GPT.blocks.3.mlp`.
//!
//! Python's frames say which modules are running. The first time one is seen, its tree is read
//! under the GIL, which also names its parameters and buffers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use floodmark_format::{Role, Tag};
use foldhash::{HashMap, HashSet};

use super::hook_health::{TorchHook, count_call};
use super::live::LIVE;
use super::tensor::Tensor;
use crate::memory::Fallible;
use crate::python::{Frames, Gil, Object, with_frames, with_gil};

/// `Module.__call__`, whose first argument is the module.
const CALL: &[u8] = b"_wrapped_call_impl";
/// The cache is cleared at most this often: sharded models free parameters after every layer.
const MIN_CLEAR_INTERVAL: Duration = Duration::from_millis(250);
const MAX_DEPTH: usize = 64;

/// A module's address and its type's.
type ModuleKey = (usize, usize);

#[derive(Default)]
pub(super) struct ModulePaths {
    paths: HashMap<ModuleKey, Arc<str>>,
    is_stale: bool,
    cleared: Option<Instant>,
}

impl ModulePaths {
    /// Call when a parameter is freed: its module has changed, or its address may be reused.
    pub(super) fn invalidate(&mut self) {
        self.is_stale = true;
    }

    fn clear_if_due(&mut self) {
        if self.is_stale && self.cleared.is_none_or(|then| then.elapsed() > MIN_CLEAR_INTERVAL) {
            *self = Self { cleared: Some(Instant::now()), ..Self::default() };
        }
    }
}

/// The running modules, innermost first.
fn running(frames: Frames<'_>) -> impl Iterator<Item = ModuleKey> {
    let modules = frames.filter_map(|frame| frame.first_argument_of(CALL));
    // SAFETY: the frame keeps the object alive.
    modules.map(|module| (module, unsafe { Object::at(module) }.kind()))
}

/// May take the GIL.
pub(super) fn current() -> Option<Arc<str>> {
    let Some(innermost) = with_frames(|frames| running(frames).next()) else {
        let is_in_forward = |frames: Frames<'_>| {
            frames.zip([&b"forward"[..], b"_call_impl"]).filter(|(it, name)| it.runs(name)).count()
                == 2
        };
        with_frames(is_in_forward).then(|| count_call(TorchHook::InForward));
        return None;
    };
    count_call(TorchHook::InModule);
    {
        let (mut live, _) = LIVE.lock()?;
        live.names.clear_if_due();
        if with_frames(|frames| {
            running(frames).all(|module| live.names.paths.contains_key(&module))
        }) {
            return live.names.paths.get(&innermost).cloned();
        }
    }
    with_gil(|gil| {
        let modules = with_frames(|frames| Vec::of_what_fits(running(frames)));
        modules
            .into_iter()
            .rev()
            .try_fold(None, |outer, module| path_of(gil, module, outer).map(Some))
    })??
}

/// A module that is not a child of the calling module is named after its class.
fn path_of(gil: Gil<'_>, key: ModuleKey, outer: Option<Arc<str>>) -> Option<Arc<str>> {
    if let Some(path) = LIVE.lock()?.0.names.paths.get(&key) {
        return Some(path.clone());
    }
    // SAFETY: a frame of this thread's keeps the module alive.
    let module = unsafe { gil.object(key.0) };
    let class = module.type_names().next()?.to_string_lossy();
    let path: Arc<str> =
        outer.map_or_else(|| class.as_ref().into(), |outer| format!("{outer}.{class}").into());
    ModuleWalker { gil, modules: HashSet::default(), weights: HashSet::default() }
        .visit(module, &path, 0);
    Some(path)
}

/// Walks a module tree. Shared modules and weights get their first name, as in `named_parameters`.
struct ModuleWalker<'a> {
    gil: Gil<'a>,
    modules: HashSet<usize>,
    weights: HashSet<u64>,
}

impl<'a> ModuleWalker<'a> {
    fn visit(&mut self, module: Object<'a>, path: &Arc<str>, depth: usize) -> Option<()> {
        if depth == MAX_DEPTH || self.modules.contains(&module.address()) {
            return None;
        }
        self.modules.try_add(module.address())?;
        LIVE.lock()?.0.names.paths.try_add(((module.address(), module.kind()), path.clone()))?;
        for (attribute, role) in [(c"_parameters", Role::Parameter), (c"_buffers", Role::Buffer)] {
            for (name, tensor) in self.gil.items(module, attribute) {
                self.name_weight(tensor, path, name, role);
            }
        }
        for (name, child) in self.gil.items(module, c"_modules") {
            // `torch.compile` wraps a module, which keeps its own name.
            let class = child.type_names().next().filter(|_| name == "_orig_mod");
            let path = match class {
                Some(class) if depth == 0 => class.to_string_lossy().into(),
                Some(_) => path.clone(),
                None => format!("{path}.{name}").into(),
            };
            if child.type_names().any(|name| name == c"Module") {
                self.visit(child, &path, depth + 1);
            }
        }
        Some(())
    }

    fn name_weight(
        &mut self,
        object: Object<'a>,
        path: &str,
        name: String,
        role: Role,
    ) -> Option<()> {
        let tensor = Tensor::of(object);
        if object.type_names().next() == Some(c"Parameter") {
            count_call(if tensor.is_some() { TorchHook::Weight } else { TorchHook::UnreadWeight });
        }
        let tensor = tensor?;
        let data = tensor.data();
        let (is_mapped, size) = LIVE.lock().map(|(mut live, _)| {
            (live.is_mapped(data), live.blocks.get(&data).map(|block| block.size))
        })?;
        if !is_mapped && (size.is_none() || self.weights.contains(&data)) {
            return None;
        }
        self.weights.try_add(data)?;
        let (tag, extent) = tensor.describe()?;
        // Several weights may be views of one flat storage.
        let tag = if is_mapped || size == Some(extent.1) {
            Tag { label: Some(name), ..tag }
        } else {
            Tag::default()
        };
        let (mut live, mut lane) = LIVE.lock()?;
        live.name_weight(
            &mut lane,
            data,
            extent,
            Tag { scope: Some(path.to_owned()), role: Some(role), ..tag },
        );
        Some(())
    }
}
