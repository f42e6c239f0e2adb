//! Records the calls to a bundled allocator. This may run as the program's `malloc`, so the rules
//! of the heap's hooks hold.

use std::sync::atomic::AtomicUsize;

use floodmark_format::EventKind;
use floodmark_record::{Caller, Lane};

use super::Instance;
use super::table::Call;
use crate::heap::{notice_unloading, rebind, record_block};
use crate::real::Pointer;

floodmark_record::thread_word! {
    /// The instance that this thread is in, or `IN_NEW`, or 0.
    current, set_current, "floodmark_bundled"
}

/// The thread is in `operator new`, which has called no other entry point so far.
const IN_NEW: usize = 1;

/// One hooked function.
pub(super) struct EntryPoint {
    pub instance: &'static Instance,
    pub call: Call,
    /// What runs the function as it was.
    pub original: AtomicUsize,
}

/// The instance that the calling thread is in.
pub(super) fn current_instance() -> Option<&'static Instance> {
    // SAFETY: the word holds only the addresses of instances, which are never freed.
    Some(current()).filter(|&it| it > IN_NEW).map(|it| unsafe { &*(it as *const Instance) })
}

impl EntryPoint {
    /// Code that leads to the hook. No entry point has a fifth argument.
    pub fn stub(&'static self) -> Vec<u8> {
        stub_entry!(dispatch => on_call);
        crate::arch::patch::stub(std::ptr::from_ref(self) as u64, dispatch as *const () as u64)
    }
}

extern "C" fn on_call(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    entry: &EntryPoint,
    _: usize,
    caller: Caller,
) -> usize {
    // SAFETY: it is the program's own call, and arguments that the function lacks are ignored.
    let original = || unsafe {
        let original: unsafe extern "C" fn(usize, usize, usize, usize) -> usize =
            std::mem::transmute(rebind::original(&entry.original));
        original(a, b, c, d)
    };
    let (instance, outer) = (entry.instance, current());
    let own = std::ptr::from_ref(instance) as usize;
    if outer == own || crate::api::is_in_followed_allocator() {
        return original();
    }
    let after = if outer == IN_NEW { 0 } else { outer };
    let inside = || {
        set_current(own);
        let result = original();
        set_current(after);
        result
    };
    let argument = |position: usize| [a, b, c, d].get(position).copied().unwrap_or(0);
    let array = |count: usize| argument(count).saturating_mul(argument(count + 1));
    let resize = |old: usize, size: usize| {
        // Another thread may be given `old` before the call returns.
        let lane = Lane::enter().filter(|_| old != 0);
        let released_at = lane.map(|mut lane| lane.begin_release(Lane::now));
        let block = inside();
        instance.record(released_at.map(|tick| (old as Pointer, tick)), block, size, caller)
    };
    match entry.call {
        Call::Allocate { size } => instance.record(None, inside(), argument(size), caller),
        Call::AllocateArray { count } => instance.record(None, inside(), array(count), caller),
        Call::AllocateInto { size } => {
            let error = inside();
            if error as i32 == 0 {
                // SAFETY: the function has just stored the block there.
                let block = unsafe { (a as *const usize).read() };
                instance.record(None, block, argument(size), caller);
            }
            error
        }
        Call::Resize { block, size } => resize(argument(block), argument(size)),
        Call::ResizeArray { block, count } => resize(argument(block), array(count)),
        Call::Free { block } => {
            instance.record_free(argument(block));
            inside()
        }
        // An exception may pass, so nothing here may need undoing.
        Call::New => {
            set_current(IN_NEW);
            let block = original();
            let is_recorded = current() != IN_NEW;
            set_current(after);
            if is_recorded { block } else { instance.record(None, block, a, caller) }
        }
        // If it calls another entry point, the second free matches no block, and is ignored.
        Call::Delete => {
            instance.record_free(a);
            original()
        }
    }
}

impl Instance {
    #[inline(always)]
    fn record(
        &self,
        resized: Option<(Pointer, u64)>,
        block: usize,
        size: usize,
        caller: Caller,
    ) -> usize {
        let pool = self.pool_at(block);
        if let Some(mut lane) = Lane::enter() {
            let pool = pool.id(&mut lane);
            record_block(lane, pool, resized, (block as Pointer, size), caller);
        }
        block
    }

    #[inline(always)]
    fn record_free(&self, block: usize) -> Option<()> {
        let pool = (block != 0).then(|| self.pool_at(block))?;
        notice_unloading();
        let mut lane = Lane::enter()?;
        let (pool, tick) = (pool.id(&mut lane), lane.now());
        lane.event(tick, &EventKind::Free { pool, address: block as u64 });
        Some(())
    }
}
