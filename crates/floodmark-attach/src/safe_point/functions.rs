//! The functions that make a frame safe or unsafe, by where they start.
//!
//! An exported function often ends in a jump to one that has no symbol, and then has no frame of
//! its own. So each set also holds the functions that its members lead to.

use std::collections::HashSet;

use crate::arch::{self, Reference};
use crate::image::{Image, Module, Symbol};

/// The C library's functions that never hold a lock of the allocator or the loader.
const HARMLESS: &str = "
    read readv pread64 __read_chk recv recvfrom recvmsg recvmmsg __recv_chk __recvfrom_chk
    write writev pwrite64 send sendto sendmsg accept accept4 connect open open64 openat
    poll ppoll __poll_chk __ppoll_chk select pselect epoll_wait epoll_pwait epoll_pwait2
    sleep usleep nanosleep clock_nanosleep thrd_sleep sched_yield clock_gettime
    pause sigsuspend sigwait sigwaitinfo sigtimedwait wait waitpid waitid wait3 wait4
    pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait cnd_wait cnd_timedwait
    pthread_mutex_lock pthread_mutex_timedlock pthread_barrier_wait
    sem_wait sem_timedwait sem_clockwait semop semtimedop msgrcv mq_receive mq_timedreceive
    eventfd_read flock fcntl fcntl64 ioctl syscall
    memcpy memmove memset memcmp memchr strlen strcmp strchr";

/// Those that also allocate or free, and so are harmless only while they wait.
const HARMLESS_WHILE_BLOCKED: &str = "
    fgets fgets_unlocked __fgets_chk fgetc getc getchar fread fread_unlocked __fread_chk
    getline getdelim __uflow __underflow scanf fscanf __isoc99_scanf __isoc99_fscanf
    __isoc23_scanf __isoc23_fscanf system pclose
    pthread_join pthread_timedjoin_np pthread_clockjoin_np thrd_join";

/// The ways into an allocator, with C++'s `new` and `delete`.
const ALLOCATOR: &str = "
    malloc calloc realloc free posix_memalign aligned_alloc memalign valloc malloc_trim
    mallocx rallocx xallocx dallocx sdallocx mallctl
    _Znwm _Znam _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZnwmSt11align_val_t _ZdlPvSt11align_val_t";

pub struct Functions {
    pub harmless: HashSet<u64>,
    pub harmless_while_blocked: HashSet<u64>,
    pub start_main: HashSet<u64>,
    /// The allocator's, if it is linked into the executable.
    pub allocator: HashSet<u64>,
}

impl Functions {
    pub fn find(image: &Image) -> Self {
        let in_libc = |names| -> HashSet<u64> {
            let of = |module| reachable(image, module, names, &[Reference::Jump]);
            image.libc().flat_map(of).collect()
        };
        let in_program = |it| reachable(image, it, ALLOCATOR, &[Reference::Jump, Reference::Call]);
        // Some version of a harmless function might end in a jump to `free`.
        let locking = in_libc(ALLOCATOR);
        Self {
            harmless: &in_libc(HARMLESS) - &locking,
            harmless_while_blocked: in_libc(HARMLESS_WHILE_BLOCKED),
            start_main: in_libc("__libc_start_main"),
            allocator: image.program().map(in_program).unwrap_or_default(),
        }
    }
}

/// The functions named, and those of the same module that they lead to by these references.
fn reachable(image: &Image, module: &Module, names: &str, kinds: &[Reference]) -> HashSet<u64> {
    let mut pending = Vec::new();
    for name in names.split_whitespace() {
        for Symbol { address, is_indirect } in module.symbols.find(&image.memory, name) {
            if is_indirect {
                pending.extend(targets(image, module, address, &[Reference::Address]));
            } else {
                pending.push(address);
            }
        }
    }
    let mut found = HashSet::new();
    while let Some(function) = pending.pop() {
        if found.insert(function) {
            pending.extend(targets(image, module, function, kinds));
        }
    }
    found
}

/// The starts of the other functions that the one at `start` refers to.
fn targets(image: &Image, module: &Module, start: u64, kinds: &[Reference]) -> Vec<u64> {
    let function_at = |it| module.unwind_table.as_ref()?.entry(&image.memory, it)?.function();
    let Some(function) = function_at(start) else { return Vec::new() };
    let code = image.memory.bytes(start, (function.end - start) as usize).unwrap_or_default();
    arch::references(&code, start)
        .filter(|(kind, target)| kinds.contains(kind) && !function.contains(target))
        .map(|(_, target)| target)
        .filter(|&it| module.has_code_at(it) && function_at(it).is_some_and(|f| f.start == it))
        .collect()
}
