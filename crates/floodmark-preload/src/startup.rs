//! Runs at the first hooked call, which may come from another library's constructor.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_format::{Coverage, Definition, MemoryKind, Pool, PoolId};
use floodmark_record::{Callbacks, Lane, LoadedModule, Start};

use crate::late::joins_late;
use crate::loading::{Progress, on_module_load};
use crate::real::{REAL, Real, errno, first_definition, real, set_errno};
use crate::references::native;
use crate::{children, ending, heap};

pub(crate) const HEAP: PoolId = PoolId(0);
pub(crate) const MMAP: PoolId = PoolId(1);
pub(crate) const FILE_MAP: PoolId = PoolId(2);
pub(crate) const THREAD_STACKS: PoolId = PoolId(3);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = begin;

/// Makes sure that even a process that never allocates appears in the recording.
extern "C" fn begin() {
    real();
    if joins_late() {
        return;
    }
    if Lane::enter().is_some() {
        crate::teardown::watch_main_thread();
        heap::finish_preparing();
        native::prepare();
    }
    crate::gpu::notice_drivers();
    // An executable that is not position-independent never calls `__gmon_start__`.
    LoadedModule::find(|_| true).inspect(|program| on_module_load(program, Progress::Loading));
}

/// Until this returns, `malloc` fails. `dlsym` copes with that, and it keeps the hooks out of an
/// allocator that may still be initialising.
#[cold]
pub(crate) fn start() -> Option<&'static Real> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if STARTED.swap(true, Relaxed) {
        return None;
    }
    let saved_errno = errno();
    let real = Real::find()?;
    let callbacks = Callbacks { on_begin: define_pools, on_end: None };
    let setting = children::inherited_setting().filter(|_| !joins_late() && !has_sanitizer());
    setting.inspect(|setting| children::follow(setting));
    let join =
        |it| floodmark_record::join(it, children::membership(), Start::WithProcess, callbacks);
    if setting.is_some_and(join) {
        crate::truncation::install_handler(&real);
        prepare_hooks(&real);
    } else {
        children::stop_following();
    }
    // SAFETY: clears the message that a look-up of an optional symbol may have left.
    unsafe { libc::dlerror() };
    set_errno(saved_errno);
    Some(REAL.get_or_init(|| real))
}

/// Whether a sanitizer owns the heap. It reaches our hooks before the functions that it puts in the C
/// library's place are ready to be called.
fn has_sanitizer() -> bool {
    first_definition(c"__sanitizer_get_allocated_size", |_| true).is_some()
}

/// Call it once, before the first event.
pub(crate) fn prepare_hooks(real: &Real) {
    heap::adapt_to_allocator(real);
    ending::register_exit_handler();
    crate::threads::prepare();
    // SAFETY: this library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(join_after_fork)) };
}

/// A fork that only writes to what it inherited makes no other call, and still takes memory.
extern "C" fn join_after_fork() {
    drop(Lane::enter());
}

pub(crate) fn define_pools(lane: &mut Lane) {
    native::begin_process(lane);
    for (id, name, kind) in [
        (HEAP, Pool::HEAP, MemoryKind::Host),
        (MMAP, Pool::MMAP, MemoryKind::Host),
        (FILE_MAP, Pool::FILE_MAP, MemoryKind::Mapped),
    ] {
        let (name, device, coverage) = (name.as_bytes(), Pool::CPU.as_bytes(), Coverage::BLOCKS);
        lane.define(&Definition::Pool { id, parent: None, name, device, kind, coverage });
        if lane.min_size_bytes() > 0 {
            define_min_size(lane, id);
        }
    }
}

fn define_min_size(lane: &mut Lane, pool: PoolId) {
    let mut digits = [0; 20];
    let _ = write!(&mut digits[..], "{}", lane.min_size_bytes());
    let value = digits.split(|&byte| byte == 0).next().unwrap_or_default();
    lane.define_property(pool, Pool::MIN_SIZE, value);
}
