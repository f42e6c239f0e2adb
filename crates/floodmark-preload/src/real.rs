//! The functions that ours replace: the next of each name in the loader's order.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use floodmark_record::LoadedModule;
use floodmark_record::arch::FIRST_GLIBC;
use libc::{
    pid_t, posix_spawn_file_actions_t, posix_spawnattr_t, pthread_attr_t, pthread_t, rusage,
    siginfo_t,
};

use crate::arch::LATER_SPAWN;
use crate::heap::symbols::find_symbol;
use crate::late::joins_late;

pub(crate) type Pointer = *mut c_void;
pub(crate) type Destructor = extern "C" fn(Pointer);
pub(crate) type Strings = *const *const c_char;

/// The next definition of a symbol after this library's, as a function of type `F`.
///
/// # Safety
/// `F` must be the symbol's function type.
pub(crate) unsafe fn next<F>(name: &CStr) -> Option<F> {
    // A `dlsym` that fails allocates its message, which would start a program's own allocator while
    // our `mmap` still refuses it.
    let first = first_definition(name, |it| !it.is_own())?;
    if joins_late() {
        // This library comes last in the loader's order, so the one to call is the first.
        // SAFETY: the caller vouches for the type.
        return Some(unsafe { std::mem::transmute_copy(&first) });
    }
    // SAFETY: the names end in a zero byte, and the caller vouches for the type.
    unsafe {
        let of_version = |tag: &CStr| libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), tag.as_ptr());
        let mut found = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        // Before glibc 2.36 `dlsym` gives the oldest version, which runs unknown files in a shell.
        if let Some(later) = LATER_SPAWN
            && name.to_bytes().starts_with(b"posix_spawn")
            && found == of_version(FIRST_GLIBC)
        {
            found = of_version(later);
        }
        std::mem::transmute_copy(&found)
    }
}

/// The address of a symbol in the first of some modules to define it.
pub(crate) fn first_definition(name: &CStr, is_wanted: fn(&LoadedModule) -> bool) -> Option<u64> {
    let module = LoadedModule::find(|it| is_wanted(it) && find_symbol(it, name).is_some())?;
    Some(find_symbol(&module, name)?.start)
}

type Dlsym = unsafe extern "C" fn(Pointer, *const c_char) -> Pointer;

/// The `dlsym` that ours replaces. It is not in [`Real`], since finding those needs it.
pub(crate) fn dlsym_address() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    if NEXT.load(Relaxed) == 0 && joins_late() {
        // SAFETY: this is its type.
        NEXT.store(unsafe { next::<Dlsym>(c"dlsym") }.map_or(0, |it| it as usize), Relaxed);
    } else if NEXT.load(Relaxed) == 0 {
        // SAFETY: every glibc has this version. Asking it again, without a version, finds
        // any other preloaded `dlsym`.
        let next = unsafe {
            let glibcs = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_GLIBC.as_ptr());
            std::mem::transmute::<Pointer, Dlsym>(glibcs)(libc::RTLD_NEXT, c"dlsym".as_ptr())
        };
        NEXT.store(next as usize, Relaxed);
    }
    NEXT.load(Relaxed)
}

/// Looks up a library's function, as type `F`, bypassing our `dlsym`.
///
/// # Safety
/// `library` must be a handle from `dlopen`, and `F` the symbol's function type.
pub(crate) unsafe fn look_up<F>(library: Pointer, name: &CStr) -> Option<F> {
    // SAFETY: passed on.
    unsafe {
        let address = std::mem::transmute::<usize, Dlsym>(dlsym_address())(library, name.as_ptr());
        if address.is_null() {
            // The program may ask for the error of its own last look-up.
            libc::dlerror();
        }
        std::mem::transmute_copy(&address)
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)+) => {
        pub(crate) struct Real {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> $result,)+
        }

        impl Real {
            pub(crate) fn find() -> Option<Self> {
                Some(Self {
                    $($name: {
                        let name = concat!(stringify!($name), "\0").as_bytes();
                        // SAFETY: the types below are those of the C library's headers.
                        unsafe { next(CStr::from_bytes_with_nul(name).ok()?)? }
                    },)+
                })
            }
        }
    };
}

functions! {
    malloc(usize) -> Pointer;
    free(Pointer) -> ();
    calloc(usize, usize) -> Pointer;
    realloc(Pointer, usize) -> Pointer;
    posix_memalign(*mut Pointer, usize, usize) -> c_int;
    aligned_alloc(usize, usize) -> Pointer;
    memalign(usize, usize) -> Pointer;
    valloc(usize) -> Pointer;
    pvalloc(usize) -> Pointer;
    mmap(Pointer, usize, c_int, c_int, c_int, i64) -> Pointer;
    munmap(Pointer, usize) -> c_int;
    mremap(Pointer, usize, usize, c_int, Pointer) -> Pointer;
    mprotect(Pointer, usize, c_int) -> c_int;
    posix_fallocate(c_int, i64, i64) -> c_int;
    execve(*const c_char, Strings, Strings) -> c_int;
    execvpe(*const c_char, Strings, Strings) -> c_int;
    fexecve(c_int, Strings, Strings) -> c_int;
    posix_spawn(*mut pid_t, *const c_char, *const posix_spawn_file_actions_t, *const posix_spawnattr_t, Strings, Strings) -> c_int;
    posix_spawnp(*mut pid_t, *const c_char, *const posix_spawn_file_actions_t, *const posix_spawnattr_t, Strings, Strings) -> c_int;
    waitpid(pid_t, *mut c_int, c_int) -> pid_t;
    wait4(pid_t, *mut c_int, c_int, *mut rusage) -> pid_t;
    waitid(libc::idtype_t, libc::id_t, *mut siginfo_t, c_int) -> c_int;
    system(*const c_char) -> c_int;
    popen(*const c_char, *const c_char) -> Pointer;
    prctl(c_int) -> c_int;
    syscall(i64) -> i64;
    sigaction(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    signal(c_int, usize) -> usize;
    bsd_signal(c_int, usize) -> usize;
    sysv_signal(c_int, usize) -> usize;
    __sysv_signal(c_int, usize) -> usize;
    exit(c_int) -> ();
    _exit(c_int) -> ();
    __cxa_finalize(Pointer) -> ();
    __cxa_thread_atexit_impl(Destructor, Pointer, Pointer) -> c_int;
    pthread_create(*mut pthread_t, *const pthread_attr_t, usize, Pointer) -> c_int;
    pthread_detach(pthread_t) -> c_int;
    pthread_join(pthread_t, *mut Pointer) -> c_int;
    pthread_tryjoin_np(pthread_t, *mut Pointer) -> c_int;
    pthread_timedjoin_np(pthread_t, *mut Pointer, *const libc::timespec) -> c_int;
}

pub(crate) static REAL: OnceLock<Real> = OnceLock::new();

/// `None` only for calls that the C library makes while we are looking these up.
#[inline(always)]
pub(crate) fn real() -> Option<&'static Real> {
    REAL.get().or_else(crate::startup::start)
}

/// The address of a [`Real`] function, for a trampoline, which has no way to fail.
pub(crate) fn address_of(name: &CStr, known: fn(&Real) -> usize) -> usize {
    // SAFETY: the result is used only as an address, so its type does not matter.
    let find = || unsafe { next::<unsafe extern "C" fn()>(name) }.map_or(0, |it| it as usize);
    real().map_or_else(find, known)
}

pub(crate) fn errno() -> c_int {
    // SAFETY: the location is valid for the life of the thread.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(value: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = value };
}

/// Runs the recorder's own work, which the program must not see in `errno`.
#[inline(always)]
pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let saved = errno();
    let result = work();
    set_errno(saved);
    result
}
