//! Keeps the recorder in the environment of a program that is started with a different one, and
//! out of that of a program that could not use it.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use floodmark_format::Membership;
use floodmark_format::wire::Obstacle;
use floodmark_record::{Pages, RECORDING_VARIABLE, has_left, recording_access, sys};

use super::strings::{entries, is_list};
use crate::late;
use crate::real::Strings;

const PRELOAD: &[u8] = b"LD_PRELOAD";
/// Most environments are rebuilt on the stack: a mapping made in a `vfork` child would outlive
/// its `exec`, and leak in the parent.
const WORDS_ON_STACK: usize = 384;

/// Enough for a setting, which holds two paths.
const MAX_ENTRY_BYTES: usize = 8 << 10;

struct RecorderSettings {
    /// The whole `FLOODMARK_RECORDING=…` entry, which each recording writes anew. Its last byte stays 0.
    recording: [AtomicU8; MAX_ENTRY_BYTES],
    library: OnceLock<&'static CStr>,
}

static SETTINGS: RecorderSettings =
    RecorderSettings { recording: [const { AtomicU8::new(0) }; _], library: OnceLock::new() };
static IS_FOLLOWING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static mut environ: Strings;
    static __libc_stack_end: u64;
}

pub(super) fn current() -> Strings {
    // SAFETY: read as the C library itself reads it.
    unsafe { environ }
}

/// The environment as a recording begins. The C library's constructor sets `environ`, and a library
/// that does not depend on it may reach a hook first.
fn at_start() -> Strings {
    if !current().is_null() || late::joins_late() {
        return current();
    }
    // SAFETY: the loader points it at `argc`. The arguments, a null and the environment follow.
    unsafe {
        let count = __libc_stack_end as *const usize;
        count.add(count.read() + 2).cast()
    }
}

fn value<'a>(entry: &'a CStr, name: &[u8]) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name)?.strip_prefix(b"=")
}

/// The value of `FLOODMARK_RECORDING` that the process was started with.
pub(crate) fn inherited_setting() -> Option<&'static CStr> {
    let name = RECORDING_VARIABLE.to_bytes();
    // SAFETY: no other thread exists yet to change the environment.
    let entry = unsafe { entries(at_start()) }.find(|entry| value(entry, name).is_some())?;
    CStr::from_bytes_with_nul(entry.to_bytes_with_nul().get(name.len() + 1..)?).ok()
}

/// Has children join a recording. Copies its setting, since programs that set their title overwrite
/// the environment.
pub(crate) fn follow(setting: &CStr) {
    let entry = [RECORDING_VARIABLE.to_bytes(), b"=", setting.to_bytes_with_nul()];
    let places = SETTINGS.recording.iter().take(MAX_ENTRY_BYTES - 1);
    places.zip(entry.into_iter().flatten()).for_each(|(to, &from)| to.store(from, Relaxed));
    if SETTINGS.library.get().is_none() {
        preloadable_library().map(|it| SETTINGS.library.set(it));
    }
    IS_FOLLOWING.store(true, Release);
}

/// The library for children to preload: this one or, for the late copy, the ordinary one beside it.
fn preloadable_library() -> Option<&'static CStr> {
    let own = late::own_module()?.name;
    let Some(stem) = own.to_bytes().strip_suffix(late::SUFFIX) else { return Some(own) };
    CStr::from_bytes_with_nul([stem, b".so\0"].concat().leak()).ok()
}

/// Whether a program is to stay out of the recording, which an empty setting asks for.
///
/// # Safety
/// Nothing may change `list` meanwhile.
pub(super) unsafe fn opts_out(list: Strings) -> bool {
    let is_empty = |entry| value(entry, RECORDING_VARIABLE.to_bytes()) == Some(b"");
    // SAFETY: as just checked.
    is_list(list) && unsafe { entries(list) }.any(is_empty)
}

/// This process's rank variables.
pub(crate) fn membership() -> Membership<'static> {
    // SAFETY: read as `getenv` reads it.
    let entries = unsafe { entries(at_start()) };
    Membership::read(|name| entries.clone().find_map(|entry| value(entry, name.as_bytes())))
}

/// Stops adding the recorder to children's environments.
pub(crate) fn stop_following() {
    IS_FOLLOWING.store(false, Relaxed);
}

/// What would keep a program that is started now from being recorded.
pub(super) fn obstacle() -> Option<Obstacle> {
    match sys::access(SETTINGS.library.get()?, libc::R_OK).and(recording_access()).err()? {
        libc::EACCES => Some(Obstacle::Forbidden),
        libc::ENOENT | libc::ENOTDIR | libc::EROFS => Some(Obstacle::OutOfSight),
        _ => None,
    }
}

/// The names in a value of `LD_PRELOAD`, each with the separator after it.
fn libraries(preloaded: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    preloaded.split_inclusive(|byte| b": ".contains(byte))
}

fn is_library(library: &CStr, name: &[u8]) -> bool {
    matches!(name.strip_prefix(library.to_bytes()), Some(b"" | b":" | b" "))
}

/// Takes the recorder out of this process's own `LD_PRELOAD`, in place, if a child could not use it.
pub(super) fn remove_if_useless() {
    let is_useless = |_: &&&CStr| !late::joins_late() && (has_left() || obstacle().is_some());
    let Some(ours) = SETTINGS.library.get().filter(is_useless) else { return };
    // SAFETY: read as the C library is about to read it.
    for preloaded in unsafe { entries(current()) }.filter_map(|entry| value(entry, PRELOAD)) {
        if let Some(name) = libraries(preloaded).find(|name| is_library(ours, name)) {
            let (start, len) = (name.as_ptr().cast_mut(), name.len());
            let rest = preloaded.as_ptr_range().end as usize - name.as_ptr_range().end as usize;
            // SAFETY: a string that names the recorder is no constant, and ends in a zero byte.
            unsafe { start.copy_from(start.add(len), rest + 1) };
        }
    }
}

/// Calls `start` with `list`, or with a copy that has the recorder if and only if it `is_usable`.
///
/// # Safety
/// Nothing may change `list` meanwhile.
pub(super) unsafe fn with_recorder<T>(
    list: Strings,
    is_usable: bool,
    start: impl FnOnce(Strings) -> T,
) -> T {
    let is_wanted = is_usable && !has_left();
    let may_change = |_: &&&CStr| IS_FOLLOWING.load(Acquire) || !(is_wanted || late::joins_late());
    // The kernel refuses a list that cannot be read.
    let Some(ours) = SETTINGS.library.get().filter(may_change).filter(|_| is_list(list)) else {
        return start(list);
    };
    // SAFETY: as just checked.
    let entries = unsafe { entries(list) };
    let lacks_recording = is_wanted
        && entries.clone().all(|entry| value(entry, RECORDING_VARIABLE.to_bytes()).is_none());
    let preloaded =
        entries.clone().filter_map(|entry| value(entry, PRELOAD)).last().unwrap_or_default();
    let keeps_preload = libraries(preloaded).any(|name| is_library(ours, name)) == is_wanted;
    if keeps_preload && !lacks_recording {
        return start(list);
    }

    let others = libraries(preloaded).filter(|name| !is_library(ours, name));
    let separator: &[u8] = if preloaded.is_empty() { b"" } else { b":" };
    let own = [ours.to_bytes(), separator].into_iter().filter(|_| is_wanted);
    let preload = [PRELOAD, b"="].into_iter().chain(own).chain(others).flatten();
    let text_bytes = preload.clone().count();
    let words = text_bytes / 8 + 1 + entries.clone().count() + 3;
    let (mut on_stack, mut mapped) = ([0; WORDS_ON_STACK], None);
    let buffer = on_stack
        .get_mut(..words)
        .or_else(|| Some(&mut **mapped.insert(Pages::<usize>::new(words)?)));
    let Some((text, pointers)) = buffer.and_then(|it| it.split_at_mut_checked(text_bytes / 8 + 1))
    else {
        return start(list);
    };
    for (at, &byte) in preload.enumerate() {
        text.get_mut(at / 8)
            .into_iter()
            .for_each(|word| *word |= usize::from(byte) << (at % 8 * 8));
    }

    let kept = entries.filter(|entry| keeps_preload || value(entry, PRELOAD).is_none());
    let added = [
        (!keeps_preload && text_bytes > PRELOAD.len() + 1).then_some(text.as_ptr().cast()),
        lacks_recording.then_some(SETTINGS.recording.as_ptr().cast()),
    ];
    for (place, entry) in
        pointers.iter_mut().zip(kept.map(CStr::as_ptr).chain(added.into_iter().flatten()))
    {
        *place = entry as usize;
    }
    start(pointers.as_ptr().cast::<*const c_char>())
}
