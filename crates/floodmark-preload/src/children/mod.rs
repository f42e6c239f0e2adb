//! Follows `exec` and `posix_spawn`, and notes each launch so that a program which cannot be
//! recorded is named and not just missing.

mod environment;
mod strings;

use std::ffi::{c_char, c_int};

use floodmark_format::Definition;
use floodmark_format::wire::Obstacle;
use floodmark_record::{Lane, sys};
use libc::{pid_t, posix_spawn_file_actions_t, posix_spawnattr_t};

pub(crate) use environment::{follow, inherited_setting, membership, stop_following};

use crate::real::{Real, Strings, address_of, real};
use environment::{obstacle, opts_out, with_recorder};

/// # Safety
/// Nothing may change `path` meanwhile.
unsafe fn record_launch(
    pid: u32,
    tick: Option<u64>,
    path: *const c_char,
    obstacle: Option<Obstacle>,
) {
    if let Some(mut lane) = Lane::enter() {
        // SAFETY: passed on.
        let path = unsafe { strings::string(path) };
        let tick = tick.unwrap_or_else(|| lane.exact_now());
        lane.define(&Definition::Launch { pid, tick, path, obstacle });
    }
}

/// # Safety
/// The arguments must be valid for `execve`.
unsafe fn exec(
    path: *const c_char,
    environment: Strings,
    call: impl FnOnce(&Real, Strings) -> c_int,
) -> c_int {
    let Some(real) = real() else { return -1 };
    let has_recorded =
        floodmark_record::process_number() != 0 && floodmark_record::is_own_process();
    if let Some(mut lane) = has_recorded.then(Lane::enter).flatten() {
        // `exec` resets the kernel's peak RSS.
        crate::gauges::record_memory(&mut lane);
    }
    // SAFETY: passed on. No lane is held across the call, which in a `vfork` child would leave
    // the parent's lane busy for good.
    unsafe {
        if opts_out(environment) {
            return with_recorder(environment, false, |list| call(real, list));
        }
        let obstacle = obstacle();
        record_launch(sys::pid(), None, path, obstacle);
        let result = with_recorder(environment, obstacle.is_none(), |list| call(real, list));
        record_launch(sys::pid(), None, std::ptr::null(), None);
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(
    path: *const c_char,
    arguments: Strings,
    environment: Strings,
) -> c_int {
    // SAFETY: the program's own call.
    unsafe { exec(path, environment, |real, list| (real.execve)(path, arguments, list)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(
    file: *const c_char,
    arguments: Strings,
    environment: Strings,
) -> c_int {
    // SAFETY: the program's own call.
    unsafe { exec(file, environment, |real, list| (real.execvpe)(file, arguments, list)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(fd: c_int, arguments: Strings, environment: Strings) -> c_int {
    // SAFETY: the program's own call.
    unsafe {
        exec(strings::first(arguments), environment, |real, list| {
            (real.fexecve)(fd, arguments, list)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the same call, as glibc makes it.
    unsafe { execve(path, arguments, environment::current()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the same call, as glibc makes it.
    unsafe { execvpe(file, arguments, environment::current()) }
}

unsafe extern "C" fn exec_with_trailing_environment(
    path: *const c_char,
    arguments: Strings,
) -> c_int {
    // SAFETY: `execle` takes the environment after the null that ends the arguments.
    unsafe {
        let count = (0..).take_while(|&at| !(*arguments.add(at)).is_null()).count();
        execve(path, arguments, (*arguments.add(count + 1)).cast())
    }
}

// Stable Rust cannot define a variadic function.
list_entry!(#[unsafe(no_mangle)] execl => execv);
list_entry!(#[unsafe(no_mangle)] execlp => execvp);
list_entry!(#[unsafe(no_mangle)] execle => exec_with_trailing_environment);

macro_rules! spawns {
    ($($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut pid_t,
            path: *const c_char,
            actions: *const posix_spawn_file_actions_t,
            attributes: *const posix_spawnattr_t,
            arguments: Strings,
            environment: Strings,
        ) -> c_int {
            let Some(real) = real() else { return libc::ENOMEM };
            let mut own_pid = 0;
            let pid = if pid.is_null() { &raw mut own_pid } else { pid };
            // The child may have begun to record by the time the call returns.
            let tick = Lane::enter().map(|mut lane| lane.exact_now());
            // SAFETY: the program's own call, which sets `pid` on success.
            unsafe {
                let spawn = |list| (real.$name)(pid, path, actions, attributes, arguments, list);
                if opts_out(environment) {
                    return with_recorder(environment, false, spawn);
                }
                let obstacle = obstacle();
                let error = with_recorder(environment, obstacle.is_none(), spawn);
                if error == 0 {
                    record_launch(*pid as u32, tick, path, obstacle);
                }
                error
            }
        }
    )+};
}

spawns!(posix_spawn, posix_spawnp);

// These two start a shell by a call within glibc, with this process's own environment.
trampoline!(#[unsafe(no_mangle)] system => before_system);
trampoline!(#[unsafe(no_mangle)] popen => before_popen);

extern "C" fn before_system() -> usize {
    environment::remove_if_useless();
    address_of(c"system", |real| real.system as usize)
}

extern "C" fn before_popen() -> usize {
    environment::remove_if_useless();
    address_of(c"popen", |real| real.popen as usize)
}
