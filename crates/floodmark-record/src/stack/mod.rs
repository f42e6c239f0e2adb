//! Whole call stacks, from `.eh_frame`, in programs without frame pointers.

mod bounds;
mod cfi;
mod module;
mod nodes;
mod recent;
mod reference;
mod rule;
mod rule_cache;
mod shadow;
mod slow_walk;

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use floodmark_format::StackId;

pub(crate) use cfi::Reader;
pub(crate) use module::loader_is_unloading;
pub use module::{LoadedModule, load_count, loader_is_busy};
pub(crate) use rule::CfaBase;

use crate::Pages;
use crate::arch::unwind::without_signature;
use crate::spool::{Control, Ring};
use bounds::{CheckedReader, StackBounds};
use nodes::{Node, StackTable};
use rule::Rule;
use shadow::{ShadowStack, StackAccess};

/// A deeper stack keeps this many of its innermost frames, and is marked as cut.
const MAX_FRAMES: usize = 1024;

/// How many times a library has been unloaded, which invalidates cached addresses.
static UNLOADS: AtomicU32 = AtomicU32::new(0);

/// The registers on entry to a function that is still running on this thread, from which its
/// callers can be found. An entry point written in assembly passes one as an argument.
/// Where a call does not push its return address, the entry point does.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Caller<'call> {
    /// Points at the return address, which lies just below the caller's frame.
    sp: u64,
    /// The frame pointer.
    bp: u64,
    call: PhantomData<&'call Cell<()>>,
}

impl Caller<'_> {
    /// # Safety
    /// These must be those of a call of this thread's that outlasts the result.
    pub unsafe fn new(sp: u64, bp: u64) -> Self {
        Self { sp, bp, call: PhantomData }
    }

    /// Where the return address is stored.
    pub fn sp(self) -> u64 {
        self.sp
    }

    /// Where the call returns to.
    #[inline(always)]
    pub fn return_address(self) -> u64 {
        // SAFETY: the call is still running.
        unsafe { (self.sp as *const u64).read_unaligned() }
    }
}

pub(crate) fn prepare() {
    static IS_FIRST: AtomicBool = AtomicBool::new(true);
    bounds::prepare();
    // Libraries may have been unloaded between two recordings.
    if IS_FIRST.swap(false, Relaxed) { module::prepare() } else { forget_modules() }
}

pub(crate) fn forget_modules() {
    rule_cache::clear();
    UNLOADS.fetch_add(1, Release);
}

/// Captures one lane's native stacks and gives them ids.
pub(crate) struct StackRecorder {
    bounds: StackBounds,
    shadow: ShadowStack,
    nodes: StackTable,
    /// Scratch space for the slow walk and the reference walk.
    addresses: Pages<usize>,
    unloads: u32,
    /// Where to count comparisons with libgcc, if they are wanted.
    checks: Option<&'static Control>,
}

struct ThisThread<'a> {
    nodes: &'a mut StackTable,
    ring: &'a mut Ring,
}

impl StackAccess for ThisThread<'_> {
    #[inline(always)]
    fn load(&self, address: u64) -> u64 {
        // SAFETY: the walk stays between a live frame and the top of this thread's stack.
        without_signature(unsafe { (address as *const u64).read_unaligned() })
    }

    #[inline(always)]
    fn rule(&self, return_address: u64) -> Rule {
        rule_cache::rule_for(return_address)
    }

    #[inline(always)]
    fn push(&mut self, callers: Node, return_address: u64) -> Node {
        self.nodes.push(callers, return_address, self.ring)
    }

    fn cut(&mut self) -> Node {
        self.nodes.cut(self.ring)
    }
}

impl StackRecorder {
    pub(crate) fn new(control: &'static Control) -> Option<Self> {
        let checks = control.checks_stacks.load(Relaxed).then_some(control);
        Some(Self {
            bounds: StackBounds::of_this_thread(),
            shadow: ShadowStack::new()?,
            nodes: StackTable::new(checks.is_some())?,
            addresses: Pages::sparse(MAX_FRAMES)?,
            unloads: UNLOADS.load(Acquire),
            checks,
        })
    }

    pub(crate) fn refresh(&mut self, is_new_thread: bool) {
        if is_new_thread {
            self.bounds = StackBounds::of_this_thread();
            self.shadow.forget();
        }
        let unloads = UNLOADS.load(Acquire);
        if std::mem::replace(&mut self.unloads, unloads) != unloads {
            self.nodes.forget();
            self.shadow.forget();
        }
    }

    pub(crate) fn new_id(&mut self) -> StackId {
        self.nodes.new_id()
    }

    pub(crate) fn lone_frame(
        &mut self,
        module: &LoadedModule,
        offset: u64,
        ring: &mut Ring,
    ) -> StackId {
        self.nodes.lone_frame(module, offset, ring)
    }

    #[inline(never)]
    pub(crate) fn capture(&mut self, caller: Caller, ring: &mut Ring) -> StackId {
        if self.nodes.is_full() {
            self.nodes.grow();
            self.shadow.forget();
        }
        let on_own_stack = self.bounds.known.contains(&caller.sp) || self.bounds.reach(caller.sp);
        let mut access = ThisThread { nodes: &mut self.nodes, ring };
        let fast = if on_own_stack {
            self.shadow.stack(caller, self.bounds.known.end, &mut access)
        } else {
            None
        };
        let stack = fast.unwrap_or_else(|| self.capture_slowly(caller, ring));
        if let Some(control) = self.checks {
            self.check(caller, stack, ring, control);
        }
        stack
    }

    #[cold]
    fn capture_slowly(&mut self, caller: Caller, ring: &mut Ring) -> StackId {
        let mut reader = CheckedReader::new(&self.bounds, caller.sp);
        let (count, is_whole) = slow_walk::walk(caller, &mut self.addresses, |at| reader.load(at));
        let root = if is_whole { Node::ROOT } else { self.nodes.cut(ring) };
        self.intern(root, count, ring)
    }

    fn intern(&mut self, root: Node, count: usize, ring: &mut Ring) -> StackId {
        let outermost_first = self.addresses.iter().take(count).rev();
        outermost_first.fold(root, |node, &address| self.nodes.push(node, address as u64, ring)).id
    }

    /// libgcc does not say why it stopped, so the same frames under a cut also agree.
    #[cold]
    fn check(&mut self, caller: Caller, stack: StackId, ring: &mut Ring, control: &Control) {
        let count = reference::walk(caller, &mut self.addresses);
        let agrees = self.intern(Node::ROOT, count, ring) == stack || {
            let cut = self.nodes.cut(ring);
            self.intern(cut, count, ring) == stack
        };
        control.stacks_checked.fetch_add(1, Relaxed);
        control.stacks_differed.fetch_add((!agrees).into(), Relaxed);
    }
}
