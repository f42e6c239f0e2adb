//! Where each thread's stack and thread-local storage are, and how much of the thread can be seen.

use std::ffi::CStr;
use std::io::Write;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use floodmark_record::arch::thread_pointer_of;
use floodmark_record::sys::{self, this_thread};

use super::pause;
use super::reader::Reader;
use super::regions::WritableRegions;
use super::shadow::Shadow;
use crate::arch::{self, DYNAMIC_STORAGE_OFFSET, RED_ZONE_BYTES};
use crate::memory::Fallible;
use crate::real::next;

/// glibc aligns a thread's descriptor to at least this.
const DESCRIPTOR_ALIGNMENT: u64 = 16;
/// `sizeof(struct pthread)` before glibc 2.34, which began to export it.
const OLD_DESCRIPTOR_BYTES: u32 = 2304;
/// How long running threads are given to reach the pause.
const WAITS: u32 = 8;
const WAIT: Duration = Duration::from_micros(250);

/// The id of the thread that last had each descriptor. glibc reuses stacks, so it stays small.
static THREADS: Shadow = Shadow::new();
static LAYOUT: OnceLock<Layout> = OnceLock::new();

unsafe extern "C" {
    static __libc_stack_end: u64;
}

struct Layout {
    /// The descriptor of the thread that runs on the kernel's stack.
    first_thread: u64,
    static_bytes: u64,
    descriptor_bytes: u64,
}

pub(super) struct Thread {
    pub id: u32,
    /// Its `pthread_t`.
    pub descriptor: u64,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// It is in a hook, with its registers saved at this stack pointer or above.
    Paused(u64),
    /// It is in a system call with this stack pointer. Its registers cannot be seen.
    Blocked(u64),
    Running,
    /// Its descriptor may still hold its result.
    Finished,
}

/// Call it on the main thread, outside any hook.
pub(super) fn prepare() -> Option<()> {
    let (mut bytes, mut alignment) = (0, 0);
    // SAFETY: these are glibc's types for the two symbols, which debuggers and sanitizers use.
    let descriptor_bytes = unsafe {
        let measure: unsafe extern "C" fn(&mut u64, &mut u64) = next(c"_dl_get_tls_static_info")?;
        measure(&mut bytes, &mut alignment);
        let size = next::<&u32>(c"_thread_db_sizeof_pthread");
        libc::dlerror();
        u64::from(size.map_or(OLD_DESCRIPTOR_BYTES, |size| *size))
    };
    LAYOUT.set(Layout { first_thread: this_thread(), static_bytes: bytes, descriptor_bytes }).ok()
}

pub(super) fn is_prepared() -> bool {
    LAYOUT.get().is_some()
}

/// Without memory the thread stays unknown, which [`are_all`] notices.
pub(super) fn register() {
    let slot = THREADS.get_or_add(this_thread() / DESCRIPTOR_ALIGNMENT);
    slot.inspect(|slot| slot.store(sys::thread_id().into(), Relaxed));
}

/// Call it during a pause. `sp` is where the calling thread's stack begins.
pub(super) fn find(sp: u64, reader: &mut Reader) -> Option<Vec<Thread>> {
    register();
    let (mut threads, mut has_room) = (Vec::new(), true);
    THREADS.for_each(|key, id| {
        let (id, descriptor) = (id as u32, key * DESCRIPTOR_ALIGNMENT);
        let state = if descriptor == this_thread() { State::Paused(sp) } else { state_of(id) };
        // A descriptor lasts until its stack is unmapped.
        if state != State::Finished || arch::is_descriptor(descriptor, |at| reader.word(at)) {
            has_room &= threads.try_add(Thread { id, descriptor, state }).is_some();
        }
    });
    for _ in 0..WAITS {
        let mut running = threads.iter_mut().filter(|it| it.state == State::Running).peekable();
        if running.peek().is_some() {
            sys::sleep(WAIT);
            running.for_each(|thread| thread.state = state_of(thread.id));
        }
    }
    has_room.then_some(threads)
}

/// Whether the process has no other thread, such as one that `pthread_create` did not start.
pub(super) fn are_all(threads: &[Thread]) -> bool {
    let living = threads.iter().filter(|it| it.state != State::Finished).count();
    sys::thread_count().is_some_and(|count| count <= living)
}

/// The kernel writes `running`, or a call's number, its arguments, the stack pointer and the
/// program counter.
fn state_of(id: u32) -> State {
    let (mut path, mut buffer) = ([0; 48], [0; 256]);
    let _ = write!(path.as_mut_slice(), "/proc/self/task/{id}/syscall");
    let text =
        CStr::from_bytes_until_nul(&path).ok().and_then(|it| sys::read_file(it, &mut buffer));
    let Some(text) = text.and_then(|text| str::from_utf8(text).ok()) else {
        // A process that is not dumpable, as after `setuid`, may not read its own file.
        return if sys::thread_is_gone(sys::pid(), id) { State::Finished } else { State::Running };
    };
    let number = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let mut fields = text.split_whitespace();
    match (fields.clone().nth(1).and_then(number), fields.nth_back(1).and_then(number)) {
        (Some(first), Some(sp)) if pause::is_futex(first) => State::Paused(sp),
        (_, Some(sp)) => State::Blocked(sp.saturating_sub(RED_ZONE_BYTES)),
        _ => State::Running,
    }
}

impl Thread {
    pub fn is_caller(&self) -> bool {
        self.descriptor == this_thread()
    }

    /// Its static thread-local variables and its descriptor, which has the values of its keys.
    pub fn storage(&self) -> Range<u64> {
        let of = |it: &Layout| {
            arch::thread_storage(self.descriptor, it.static_bytes, it.descriptor_bytes)
        };
        LAYOUT.get().map(of).unwrap_or_default()
    }

    /// The table of the storage of libraries that were loaded later. The first thread's is not a
    /// heap block. Its entries have 16 bytes, and their count lies before them.
    pub fn dynamic_storage(&self, reader: &mut Reader) -> Option<Range<u64>> {
        let table = reader.word(thread_pointer_of(self.descriptor) + DYNAMIC_STORAGE_OFFSET)?;
        let count = reader.word(table.checked_sub(16)?).filter(|&count| count < 1 << 16)?;
        Some(table..table + 16 * (count + 1))
    }

    /// All of its stack, in use or not.
    pub fn stack(&self, regions: &WritableRegions) -> Option<Range<u64>> {
        if self.descriptor == LAYOUT.get()?.first_thread {
            // SAFETY: the loader sets it before any other code runs.
            return regions.around(unsafe { __libc_stack_end });
        }
        Some(regions.around(self.descriptor)?.start..self.storage().start)
    }
}
