//! Gives the calling thread's Python stack an id. A known stack costs only a hash of its frames.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use floodmark_format::wire::StackTop;
use floodmark_format::{FrameKind, StackId};
use floodmark_record::{Caller, Lane, Scratch};

use super::waiting::with_waiter;
use super::{Frames, PYTHON, Python, PythonFrame};

/// A deeper stack keeps this many of its innermost frames, and is marked as cut.
const MAX_FRAMES: usize = 256;
const DEALLOCATOR_OFFSET: usize = 48;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
const OTHER_ODD: u64 = 0xd6e8_feb8_6659_fd93;

/// How many code objects have been freed in each bucket of addresses. It is part of a frame's hash,
/// so new code at a reused address, as in a notebook, gets a new hash.
static GENERATIONS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];
static DEALLOCATE_CODE: AtomicUsize = AtomicUsize::new(0);

floodmark_record::thread_word! {
    /// Where the frame of the outermost library that this thread is importing was last seen, or 0.
    import_frame, set_import_frame, "floodmark_import"
}

#[inline(always)]
fn generation(code: usize) -> &'static AtomicU32 {
    let [first, ..] = &GENERATIONS;
    GENERATIONS.get((code >> 4) % GENERATIONS.len()).unwrap_or(first)
}

/// # Safety
/// `code_type` must be the address of `PyCode_Type`, and this must be called only once.
pub(super) unsafe fn hook_code_dealloc(code_type: usize, longer_header: usize) {
    unsafe extern "C" fn deallocate(code: usize) {
        // First, since without a GIL another thread may reuse the address at once.
        generation(code).fetch_add(1, Relaxed);
        super::allocator::warn_if_displaced();
        // SAFETY: this is the interpreter's own call, to the function that was in our place.
        unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(usize)>(DEALLOCATE_CODE.load(Relaxed))(
                code,
            )
        };
    }
    let slot = (code_type + DEALLOCATOR_OFFSET + longer_header) as *mut usize;
    // SAFETY: types are writable, and the new function has the old one's signature.
    unsafe {
        DEALLOCATE_CODE.store(slot.read(), Relaxed);
        slot.write(deallocate as *const () as usize);
    }
}

#[inline(always)]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * u128::from(ODD);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn identity(frame: PythonFrame) -> u64 {
    // The loop's own frames have no code, but the same words in its place every time.
    let (code, is_entry) = (frame.code(), u64::from(frame.is_entry()));
    let rest = (u64::from(generation(code).load(Relaxed)) << 32) | u64::from(frame.position());
    let product = u128::from((code as u64 | is_entry) ^ ODD) * u128::from(rest ^ OTHER_ODD);
    product as u64 ^ (product >> 64) as u64
}

/// As [`mix`], for a `word` that is mixed already. It is the only serial step for each frame.
#[inline(always)]
fn append(hash: u64, word: u64) -> u64 {
    hash.wrapping_add(word).wrapping_mul(ODD)
}

/// A hash of the whole stack, or `None` if the thread is running no Python.
#[inline(always)]
pub(super) fn key(python: &'static Python) -> Option<u64> {
    python.with_frames(
        #[inline(always)]
        |mut frames| {
            let mut hash = append(0, identity(frames.next()?));
            for frame in frames.take(MAX_FRAMES) {
                hash = append(hash, identity(frame));
            }
            Some(hash)
        },
    )
}

/// The calling thread's Python frames alone.
pub(crate) fn stack(lane: &mut Lane) -> StackId {
    PYTHON.get().map_or(StackId::EMPTY, |python| define(lane, python, 0))
}

/// Runs inside `malloc`.
pub(super) fn merge(lane: &mut Lane, native: StackId) -> StackId {
    let Some((python, key)) = PYTHON.get().and_then(|python| Some((python, key(python)?))) else {
        return with_waiter(lane, native);
    };
    let both = append(key, native.0.into());
    lane.cached_stack(both).unwrap_or_else(|| define_merged(lane, python, both, native))
}

#[cold]
fn define_merged(lane: &mut Lane, python: &'static Python, key: u64, native: StackId) -> StackId {
    let frames = define(lane, python, 0);
    lane.define_stack(key, frames, StackTop::Interpreted { native })
}

/// As [`Lane::stack`], but a block allocated during a library's import is attributed to the
/// importing line. PyTorch alone would otherwise have hundreds of thousands of deep stacks.
#[inline(always)]
pub(crate) fn stack_of_small_block(
    lane: &mut Lane,
    python: &'static Python,
    caller: Caller,
) -> StackId {
    if import_frame() != 0
        && let Some(import) = stack_of_import(lane, python)
    {
        return import;
    }
    let native = lane.native_stack(caller);
    let Some(key) = key(python) else { return with_waiter(lane, native) };
    let both = append(key, native.0.into());
    let known = lane.cached_stack(both).or_else(|| define_import(lane, python));
    known.unwrap_or_else(|| define_merged(lane, python, both, native))
}

/// A module's code runs once, so its frame alone tells which import it is.
fn import_key(frame: PythonFrame) -> u64 {
    mix(identity(frame), frame.address() as u64)
}

/// As [`define_import`], but only follows the frames' links while the same import goes on.
#[inline(never)]
fn stack_of_import(lane: &mut Lane, python: &'static Python) -> Option<StackId> {
    let address = import_frame();
    let key = python.with_frames(|mut all| all.find(|it| it.address() == address).map(import_key));
    key.and_then(|key| lane.cached_stack(key)).or_else(|| define_import(lane, python))
}

/// The frames as far as the outermost library that is being imported, if one is.
#[cold]
fn define_import(lane: &mut Lane, python: &'static Python) -> Option<StackId> {
    set_import_frame(0);
    let (depth, key) = lane.with_scratch(|_, Scratch { bytes, .. }| {
        python.with_frames(|mut frames| {
            let depth = import_depth(frames, bytes)?;
            let frame = frames.nth(depth)?;
            set_import_frame(frame.address());
            Some((depth, import_key(frame)))
        })
    })??;
    let stack = define(lane, python, depth);
    lane.cache_stack(key, stack);
    Some(stack)
}

/// Whether a source file belongs to Python itself or to an installed package.
pub(crate) fn is_library_file(file: &[u8]) -> bool {
    let has = |home: &[u8]| file.windows(home.len()).any(|part| part == home);
    has(b"/lib/python") || has(b"-packages/")
}

/// Whether the calling thread is importing a library.
pub(crate) fn is_importing() -> bool {
    super::with_frames(|frames| import_depth(frames, &mut [0; 256]).is_some())
}

#[inline(never)]
fn import_depth(frames: Frames<'_>, buffer: &mut [u8]) -> Option<usize> {
    let mut is_library =
        |frame: PythonFrame<'_>| frame.runs(b"<module>") && is_library_file(frame.file(buffer));
    let frames = frames.enumerate().filter(|(_, frame)| frame.has_code());
    let imported = frames.clone().zip(frames.skip(1)).filter(|((_, frame), (_, caller))| {
        caller.runs(b"_call_with_frames_removed") && is_library(*frame)
    });
    imported.last().map(|((depth, _), _)| depth)
}

/// Leaves out the `skipped` innermost frames.
#[inline(never)]
fn define(lane: &mut Lane, python: &'static Python, skipped: usize) -> StackId {
    let stack = lane.with_scratch(|lane, scratch| {
        python.with_frames(|mut frames| {
            frames.by_ref().take(skipped).for_each(drop);
            define_all(lane, frames, scratch)
        })
    });
    stack.unwrap_or_default()
}

fn define_all(
    lane: &mut Lane,
    frames: Frames<'_>,
    Scratch { words, bytes }: &mut Scratch,
) -> StackId {
    const CUT: u64 = 2;
    const ENTRY: u64 = 3;
    let room: &mut [usize; MAX_FRAMES] = words;
    let (outermost_first, is_whole) = frames.reversed(room);
    // Keys hash the frames and not their ids, so evicting one entry invalidates no other.
    let mut hash = !0;
    let mut stack = StackId::EMPTY;
    let mut push = |word, define: &mut dyn FnMut(&mut Lane, u64, StackId) -> StackId| {
        hash = mix(hash, word);
        stack = lane.cached_stack(hash).unwrap_or_else(|| define(lane, hash, stack));
    };
    if !is_whole {
        push(CUT, &mut |lane, key, callers| lane.define_stack(key, callers, StackTop::Cut));
    }
    for frame in outermost_first {
        if frame.is_entry() {
            push(ENTRY, &mut |lane, key, callers| lane.define_stack(key, callers, StackTop::Entry));
        }
        if frame.offset().is_some() {
            push(identity(frame), &mut |lane, key, callers| {
                lane.define_stack(key, callers, top_of(frame, bytes))
            });
        }
    }
    stack
}

#[inline(never)]
fn top_of<'a>(frame: PythonFrame<'a>, buffer: &'a mut [u8]) -> StackTop<'a> {
    let (function, file) = buffer.split_at_mut_checked(256).unwrap_or_default();
    let (function, file) = (Some(frame.function(function)), Some(frame.file(file)));
    StackTop::Named { kind: FrameKind::Python, function, file, line: frame.line() }
}
