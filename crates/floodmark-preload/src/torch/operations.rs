//! The operators that each thread is running, from the callbacks that `torch.profiler` also uses.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use floodmark_format::wire::StackTop;
use floodmark_format::{EventKind, FrameKind, Role, StackId, Tag};
use floodmark_record::{Caller, ForkLock, Lane, LoadedModule};
use foldhash::HashMap;

use super::hook_health::{self, TorchHook};
use super::live::LIVE;
use super::{modules, shapes};
use crate::heap::symbols::find_symbol;
use crate::late::is_stopped;
use crate::loading::field;
use crate::memory::{Fallible, PerThread};
use crate::python::{self, PYTHON};

/// The prefix of the call in which the engine wraps each node and its gradient sums.
const ENGINE: &str = "autograd::engine::evaluate_function: ";
const OPTIMIZER: &str = "Optimizer.step#";
/// These say nothing about why a tensor was made.
const ALLOCATING: [&str; 3] = ["aten::empty", "aten::new_empty", "aten::resize_"];

functions_of! {
    ProfilerApi {
        add_callback: c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE" fn(Callback) -> u64;
        name: c"_ZNK2at14RecordFunction4nameEv" fn(usize) -> *const c_char;
        next_node: c"_ZN2at15sequence_number4peekEv" fn() -> u64;
    }
}

functions_of! {
    SwitchApi {
        disable: c"_ZN2at15disableCallbackEm" fn(u64);
        enable: c"_ZN2at16reenableCallbackEm" fn(u64);
    }
}

functions_of! {
    CoreApi {
        is_grad_enabled: c"_ZN3c108GradMode10is_enabledEv" fn() -> bool;
    }
}

struct Torch {
    api: ProfilerApi,
    core: CoreApi,
    /// Where a `RecordFunction` holds its node's number.
    node_offset: usize,
}

static TORCH: OnceLock<Torch> = OnceLock::new();
/// The handles of our callbacks, and how to switch them.
static CALLBACKS: OnceLock<([u64; 3], SwitchApi)> = OnceLock::new();

/// `at::RecordFunctionCallback`
#[repr(C)]
struct Callback {
    start: unsafe extern "C" fn(),
    end: extern "C" fn(usize),
    probability: f64,
    /// A flag for each kind of scope, and then some for inputs, outputs and ids.
    wanted: [bool; 16],
}

const FUNCTION_SCOPE: usize = 0;
const BACKWARD_SCOPE: usize = 1;
const USER_SCOPE: usize = 7;

/// Where the forward pass made a node of the autograd graph.
#[derive(Clone, Default)]
struct NodeOrigin {
    module: Option<Arc<str>>,
    stack: StackId,
}

/// The origins of the latest nodes, keyed by node number modulo `MAX_NODES`.
#[derive(Default)]
pub(super) struct NodeOrigins(HashMap<u64, (u64, NodeOrigin)>);

impl NodeOrigins {
    const MAX_NODES: u64 = 1 << 17;

    /// Keeps existing entries, which come from inner calls and so are more precise.
    fn add(&mut self, nodes: Range<u64>, origin: &NodeOrigin) -> Option<()> {
        for node in nodes.rev().take(Self::MAX_NODES as usize) {
            if self.get(node).is_none() {
                self.0.try_add((node % Self::MAX_NODES, (node, origin.clone())))?;
            }
        }
        Some(())
    }

    fn get(&self, node: u64) -> Option<&NodeOrigin> {
        self.0
            .get(&(node % Self::MAX_NODES))
            .filter(|(own, _)| *own == node)
            .map(|(_, origin)| origin)
    }
}

struct OperatorCall {
    /// The address of its `RecordFunction`.
    record: usize,
    /// Its place in the thread's `names`.
    name: Range<usize>,
    python_frame: usize,
    is_from_python: bool,
    is_backward: bool,
    module: Option<Arc<str>>,
    /// The number that the next node had when Python made the call.
    first_node: u64,
}

#[derive(Default)]
struct ThreadState {
    calls: Vec<OperatorCall>,
    names: String,
    /// The `RecordFunction` of the outermost step that is running.
    optimizer: Option<usize>,
    /// The origin of the latest backward node, with the node's name on top of its forward stack.
    node: NodeOrigin,
    has_built_graph: bool,
}

fn with_thread<T>(work: impl FnOnce(&mut ThreadState) -> Option<T>) -> Option<T> {
    static THREAD: PerThread<ThreadState> = PerThread::new();
    THREAD.with(work)
}

pub(super) fn install(module: &LoadedModule) -> Option<()> {
    let core = CoreApi::of(&LoadedModule::find(|module| CoreApi::of(module).is_some())?)?;
    // The name before the number is a `std::string`, which is longer in the C++11 ABI.
    let has_long_strings = find_symbol(module, c"_ZN2at19kParamCommsCallNameB5cxx11E").is_some();
    let node_offset = if has_long_strings { 200 } else { 176 };
    TORCH.set(Torch { api: ProfilerApi::of(module)?, core, node_offset }).ok()?;
    struct_entry!(start_function => start::<FUNCTION_SCOPE>);
    struct_entry!(start_backward => start::<BACKWARD_SCOPE>);
    struct_entry!(start_user => start::<USER_SCOPE>);
    let add = |scope, start, end| {
        let wanted = std::array::from_fn(|index| index == scope);
        // SAFETY: the callback has the layout of PyTorch's, whose registry needs no constructor.
        Some(unsafe {
            (TORCH.get()?.api.add_callback)(Callback { start, end, probability: 1.0, wanted })
        })
    };
    let handles = [
        add(FUNCTION_SCOPE, start_function, end_call)?,
        add(BACKWARD_SCOPE, start_backward, end_nothing)?,
        add(USER_SCOPE, start_user, end_user_scope)?,
    ];
    SwitchApi::of(module).map(|api| CALLBACKS.set((handles, api)));
    Some(())
}

/// Has the callbacks on only while recording, since any callback slows every operator. They turn
/// themselves off: stopping may happen in a `malloc` under the lock that PyTorch needs for this.
pub(crate) fn follow_recording() {
    static ARE_OFF: ForkLock<bool> = ForkLock::new(false);
    let Some((handles, api)) = CALLBACKS.get() else { return };
    ARE_OFF.with(|are_off| {
        if std::mem::replace(are_off, is_stopped()) != *are_off {
            let switch = if *are_off { api.disable } else { api.enable };
            // SAFETY: the handles are PyTorch's, and an operator that is running has its own list.
            handles.iter().for_each(|&handle| unsafe { switch(handle) });
        }
    });
}

/// Returns a null `std::unique_ptr`, in the caller's memory.
extern "C" fn start<const SCOPE: usize>(context: &mut usize, record: usize) -> &mut usize {
    *context = 0;
    let Some(torch) = TORCH.get().filter(|_| !is_stopped()) else {
        follow_recording();
        return context;
    };
    // SAFETY: PyTorch passes a live record, which has a name.
    let name = unsafe { CStr::from_ptr((torch.api.name)(record)) }.to_str().unwrap_or_default();
    match SCOPE {
        FUNCTION_SCOPE => start_call(torch, record, name),
        // SAFETY: the offset lies within the record.
        BACKWARD_SCOPE => start_node(unsafe { field(record, torch.node_offset) }, name),
        _ if name.starts_with(OPTIMIZER) => with_thread(|thread| {
            thread.optimizer.get_or_insert(record);
            Some(())
        }),
        _ => None,
    };
    context
}

fn start_call(torch: &Torch, record: usize, name: &str) -> Option<()> {
    hook_health::count_call(TorchHook::Operation);
    let python_frame = python::with_frames(|mut frames| frames.next().map_or(0, |it| it.address()));
    let is_engine = name.starts_with(ENGINE);
    let (is_from_python, may_follow_backward) = with_thread(|thread| {
        let is_from_python =
            thread.calls.last().is_none_or(|outer| outer.python_frame != python_frame);
        Some((is_from_python && !is_engine, thread.calls.is_empty() && thread.has_built_graph))
    })?;
    if is_from_python
        && may_follow_backward
        && let Some((mut live, mut lane)) = LIVE.lock()
    {
        live.end_backward(&mut lane);
    }
    // This may take the GIL and so run finalisers, which may call operations of their own.
    let module = if is_from_python { modules::current() } else { None };
    // SAFETY: both read a thread-local value.
    let (next_node, is_recording) =
        unsafe { ((torch.api.next_node)(), (torch.core.is_grad_enabled)()) };
    with_thread(|thread| {
        let outer = thread.calls.last();
        // Activation checkpointing reruns modules during the backward pass.
        let is_recomputing = is_recording && module.is_some();
        let is_backward =
            is_engine || (outer.is_some_and(|outer| outer.is_backward) && !is_recomputing);
        let (module, first_node) = match outer.filter(|_| !is_from_python) {
            Some(outer) => (outer.module.clone(), outer.first_node),
            None => (module, next_node),
        };
        let start = thread.names.len();
        let name = name.strip_prefix(ENGINE).unwrap_or(name);
        thread.calls.make_room().and(thread.names.try_reserve(name.len()).ok())?;
        thread.names.push_str(name);
        let name = start..thread.names.len();
        thread.calls.try_add(OperatorCall {
            record,
            name,
            python_frame,
            is_from_python,
            is_backward,
            module,
            first_node,
        })
    })
}

extern "C" fn end_call(record: usize) {
    with_thread(|thread| {
        // An asynchronous call may end on another thread, or out of turn.
        let depth = thread.calls.iter().rposition(|call| call.record == record)?;
        let call = thread.calls.drain(depth..).next()?;
        thread.names.truncate(call.name.start);
        // SAFETY: reads a thread-local value.
        let nodes = call.first_node..unsafe { (TORCH.get()?.api.next_node)() };
        if call.is_from_python && !nodes.is_empty() {
            thread.has_built_graph = true;
            let (mut live, mut lane) = LIVE.lock()?;
            live.origins
                .add(nodes, &NodeOrigin { module: call.module, stack: python::stack(&mut lane) });
        }
        Some(())
    });
}

/// A node that stores a gradient has no number, and follows the one that computed it.
fn start_node(number: i64, name: &str) -> Option<()> {
    let number = number.try_into().ok()?;
    let (live, mut lane) = LIVE.lock()?;
    let NodeOrigin { module, stack: callers } =
        live.origins.get(number).cloned().unwrap_or_default();
    let key = name
        .bytes()
        .fold(python::mix(1, callers.0.into()), |key, byte| python::mix(key, byte.into()));
    let top = StackTop::Named {
        kind: FrameKind::Named,
        function: Some(name.as_bytes()),
        file: None,
        line: None,
    };
    let stack = match callers {
        StackId::EMPTY => StackId::EMPTY,
        _ => lane.cached_stack(key).unwrap_or_else(|| lane.define_stack(key, callers, top)),
    };
    with_thread(|thread| {
        thread.node = NodeOrigin { module, stack };
        Some(())
    })
}

extern "C" fn end_nothing(_: usize) {}

extern "C" fn end_user_scope(record: usize) {
    if with_thread(|thread| thread.optimizer.take_if(|own| *own == record)).is_some()
        && let Some((mut live, mut lane)) = LIVE.lock_to_end()
    {
        live.end_step(&mut lane);
        lane.event_now(EventKind::Step);
        crate::references::python::note_step(&lane, live.steps);
    }
}

pub(super) fn is_optimizing() -> bool {
    with_thread(|thread| thread.optimizer).is_some()
}

/// Whether this thread is one that runs backward passes, and is in none now.
pub(super) fn has_left_backward() -> bool {
    let is_in_engine = || {
        let names = [&b"_engine_run_backward"[..], b"backward", b"grad"];
        python::with_frames(|mut frames| {
            frames.next().is_some_and(|it| names.iter().any(|name| it.runs(name)))
        })
    };
    let is_idle = with_thread(|thread| Some(thread.has_built_graph && thread.calls.is_empty()));
    is_idle == Some(true) && PYTHON.get().is_some() && !is_in_engine()
}

/// The tag and stack of a request that this thread is making.
pub(super) fn describe(lane: &mut Lane, size: u64, caller: Caller) -> (Tag, StackId) {
    let mut tag = shapes::take(size);
    let forward_stack = with_thread(|thread| {
        let (torch, call) = (TORCH.get()?, thread.calls.last()?);
        let mut names =
            thread.calls.iter().rev().filter_map(|call| thread.names.get(call.name.clone()));
        let outermost = names.clone().next_back();
        let name = names.find(|name| !ALLOCATING.iter().any(|start| name.starts_with(start)));
        tag.operation = name.or(outermost).map(str::to_owned);
        // SAFETY: reads a thread-local value.
        let is_in_graph = unsafe { (torch.api.next_node)() } != call.first_node;
        tag.role = if call.is_backward {
            Some(Role::Backward)
        } else if call.module.is_some() || is_in_graph {
            Some(if tag.shape.is_some() { Role::Activation } else { Role::Scratch })
        } else {
            thread.optimizer.map(|_| Role::Scratch)
        };
        let module = if call.is_backward { &thread.node.module } else { &call.module };
        tag.scope = module.as_deref().map(str::to_owned);
        Some(thread.node.stack).filter(|&stack| call.is_backward && stack != StackId::EMPTY)
    });
    tag.scope = crate::scopes::around(tag.scope);
    (tag, forward_stack.unwrap_or_else(|| lane.stack(caller)))
}
