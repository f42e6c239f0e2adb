//! The executables and libraries in this process, read from the loader's own records.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::arch::FIRST_GLIBC;

/// The public head of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    map_start: *const Elf64_Ehdr,
    map_end: *const u8,
    link_map: *const LinkMap,
    rest: [u64; 8],
}

/// glibc's `struct r_debug`, through which it tells debuggers what the loader is doing.
#[repr(C)]
struct LoaderState {
    version: c_int,
    maps: *const LinkMap,
    breakpoint: u64,
    activity: c_int,
}

unsafe extern "C" {
    static mut _r_debug: LoaderState;
}

type FindObject = unsafe extern "C" fn(u64, *mut FoundObject) -> c_int;

/// Takes no lock, unlike `dl_iterate_phdr`, but needs glibc 2.35.
static FIND_OBJECT: OnceLock<FindObject> = OnceLock::new();

pub(super) fn prepare() {
    // SAFETY: the symbol has this type wherever it exists.
    let found: Option<FindObject> = unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr()))
    };
    if let Some(function) = found {
        let _ = FIND_OBJECT.set(function);
    }
}

type Visit = unsafe extern "C" fn(*mut libc::dl_phdr_info, usize, *mut c_void) -> c_int;

/// glibc's own `dl_iterate_phdr`. A sanitizer replaces it with one that crashes until the sanitizer
/// has started, and calls our hooks as it starts.
///
/// # Safety
/// `data` must be what `visit` expects.
unsafe fn iterate_modules(visit: Visit, data: *mut c_void) {
    type Iterate = unsafe extern "C" fn(Option<Visit>, *mut c_void) -> c_int;
    static GLIBCS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the names end in a zero byte, and `Iterate` is the symbol's type.
    unsafe {
        if GLIBCS.load(Relaxed).is_null() {
            let (name, version) = (c"dl_iterate_phdr".as_ptr(), FIRST_GLIBC.as_ptr());
            GLIBCS.store(libc::dlvsym(libc::RTLD_DEFAULT, name, version), Relaxed);
        }
        let found: Option<Iterate> = std::mem::transmute(GLIBCS.load(Relaxed));
        found.unwrap_or(libc::dl_iterate_phdr)(Some(visit), data);
    }
}

/// How many modules have ever been loaded.
pub fn load_count() -> u64 {
    unsafe extern "C" fn read(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and the pointer that it was given.
        unsafe { count.cast::<u64>().write((*info).dlpi_adds) };
        1
    }
    let mut count = 0_u64;
    // SAFETY: `count` outlives the call.
    unsafe { iterate_modules(read, (&raw mut count).cast()) };
    count
}

#[inline(always)]
fn loader_activity() -> c_int {
    // SAFETY: an aligned word that the loader keeps valid for the life of the process.
    unsafe { (&raw const _r_debug.activity).read_volatile() }
}

#[inline(always)]
pub(crate) fn loader_is_unloading() -> bool {
    const RT_DELETE: c_int = 2;
    loader_activity() == RT_DELETE
}

/// Whether some thread is changing the list of modules.
pub fn loader_is_busy() -> bool {
    loader_activity() != 0
}

/// A module, valid while code of its is on the caller's stack or it cannot be unloaded.
#[derive(Clone, Copy)]
pub struct LoadedModule {
    /// What was added to the addresses in its file.
    pub bias: u64,
    /// The path that it was loaded by; empty for the main program.
    pub name: &'static CStr,
    /// Its program headers.
    pub headers: &'static [Elf64_Phdr],
}

impl LoadedModule {
    /// The module that an address lies in.
    pub fn containing(address: u64) -> Option<Self> {
        let search = || Self::find(|module| module.bytes_from(address).is_some());
        let Some(find_object) = FIND_OBJECT.get() else { return search() };
        // SAFETY: on success the loader fills in a link map and the start of a mapped segment.
        unsafe {
            let mut found: FoundObject = std::mem::zeroed();
            if find_object(address, &raw mut found) != 0 {
                return None;
            }
            let LinkMap { bias, name } = found.link_map.read();
            let (name, elf) = (CStr::from_ptr(name), found.map_start);
            let (headers, count) = if name.is_empty() {
                (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM))
            } else if (*elf).e_ident.starts_with(b"\x7fELF") && (*elf).e_phoff < 256 {
                (elf as u64 + (*elf).e_phoff, (*elf).e_phnum.into())
            } else {
                return search();
            };
            let headers = std::slice::from_raw_parts(headers as *const Elf64_Phdr, count as usize);
            Some(Self { bias, name, headers })
        }
    }

    /// The first module that `wanted` accepts. Holds the loader's lock meanwhile.
    pub fn find<F: FnMut(&Self) -> bool>(wanted: F) -> Option<Self> {
        unsafe extern "C" fn visit<F: FnMut(&LoadedModule) -> bool>(
            info: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid record, and the pointer that `find` gave it.
            let (module, (wanted, found)) = unsafe {
                let info = &*info;
                let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                let name = CStr::from_ptr(info.dlpi_name);
                let module = LoadedModule { bias: info.dlpi_addr, name, headers };
                (module, &mut *search.cast::<(F, Option<LoadedModule>)>())
            };
            *found = wanted(&module).then_some(module);
            found.is_some().into()
        }
        let mut search = (wanted, None);
        // SAFETY: `search` outlives the call and has the type that `visit` expects.
        unsafe { iterate_modules(visit::<F>, (&raw mut search).cast()) };
        search.1
    }

    /// As `name`, but empty for the main program only if `/proc/self/exe` is its file. That is the
    /// loader's file where the loader was the command.
    pub fn path(&self) -> &'static CStr {
        // SAFETY: every process has both entries, so `errno` stays as it is. A loader that is the
        // command has no base, and points the second entry to its program's path.
        unsafe {
            if self.name.is_empty() && libc::getauxval(libc::AT_BASE) == 0 {
                CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const c_char)
            } else {
                self.name
            }
        }
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &'static [u8] {
        self.name.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Whether it is this library.
    pub fn is_own(&self) -> bool {
        self.segment_at(&raw const FIND_OBJECT as u64).is_some()
    }

    /// Whether it is this library, or another copy that is making another recording.
    pub fn is_recorder(&self) -> bool {
        self.file_name().starts_with(b"libfloodmark-") || self.is_own()
    }

    /// The addresses that a program header covers.
    pub fn range(&self, header: &Elf64_Phdr) -> Range<u64> {
        let start = self.bias.wrapping_add(header.p_vaddr);
        start..start.saturating_add(header.p_memsz)
    }

    /// The loaded segment that an address lies in.
    pub fn segment_at(&self, address: u64) -> Option<&'static Elf64_Phdr> {
        self.headers.iter().find(|h| h.p_type == libc::PT_LOAD && self.range(h).contains(&address))
    }

    /// The bytes from an address to the end of its segment.
    pub(super) fn bytes_from(&self, address: u64) -> Option<&'static [u8]> {
        let len = self.range(self.segment_at(address)?).end - address;
        // SAFETY: the range lies in a loaded segment.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, len as usize) })
    }

    /// The loaded contents of each program header of a type.
    pub fn segment(&self, kind: u32) -> impl Iterator<Item = &'static [u8]> {
        let headers = self.headers.iter().filter(move |header| header.p_type == kind);
        headers.filter_map(|h| self.bytes_from(self.range(h).start)?.get(..h.p_memsz as usize))
    }

    /// Its GNU build id, or nothing.
    pub(super) fn build_id(&self) -> &'static [u8] {
        self.segment(libc::PT_NOTE).find_map(build_id_in).unwrap_or_default()
    }
}

fn build_id_in(mut notes: &[u8]) -> Option<&[u8]> {
    const NT_GNU_BUILD_ID: usize = 3;
    loop {
        let mut word = || Some(u32::from_le_bytes(*notes.split_off(..4)?.first_chunk()?) as usize);
        let (name_len, value_len, kind) = (word()?, word()?, word()?);
        let name = notes.split_off(..name_len.next_multiple_of(4))?;
        let value = notes.split_off(..value_len.next_multiple_of(4))?;
        if kind == NT_GNU_BUILD_ID && name == b"GNU\0" {
            return value.get(..value_len);
        }
    }
}
