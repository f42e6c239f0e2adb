//! Finds the program to run, and refuses one that would run unrecorded.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use floodmark_record::arch;
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, ProgramHeader, Sym};
use object::{LittleEndian, ReadCache};

/// Linux follows this many `#!` lines.
const MAX_INTERPRETERS: usize = 5;

/// A program that cannot be run, with the status that a shell would give.
pub(super) struct Missing {
    pub(super) message: String,
    pub(super) status: u8,
}

pub(super) fn find(name: &OsStr) -> Result<PathBuf, Missing> {
    let is_path = name.as_bytes().contains(&b'/');
    let candidates: Vec<PathBuf> = if is_path {
        vec![name.into()]
    } else {
        let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        // An empty entry means the current folder.
        env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name)).collect()
    };
    let is_executable = |path: &&PathBuf| {
        path.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
    };
    if let Some(program) = candidates.iter().find(is_executable) {
        return Ok(program.clone());
    }
    let shown = name.display();
    let found = candidates.iter().find(|path| path.is_file() || (is_path && path.is_dir()));
    let message = match found {
        Some(path) if path.is_dir() => format!("{shown} is a folder, not a program"),
        Some(path) => format!(
            "{} is not executable; `chmod +x` it, or name its interpreter first",
            path.display()
        ),
        None if !is_path && Path::new(name).is_file() => {
            format!("command not found: {shown}; did you mean ./{shown}?")
        }
        None => format!("command not found: {shown}; check its spelling and your PATH"),
    };
    Err(Missing { message, status: if found.is_some() { 126 } else { 127 } })
}

/// The recorder is loaded through `LD_PRELOAD`, and needs glibc's dynamic loader.
pub(super) fn check_preloadable(program: &Path) -> Result<()> {
    let mut path = program.to_owned();
    for _ in 0..MAX_INTERPRETERS {
        let Some(next) = script_interpreter(&path) else { break };
        if !next.exists() {
            bail!("{} begins with #!{}, which does not exist", path.display(), next.display());
        }
        path = next;
    }
    let name = path.display();
    if path.metadata()?.permissions().mode() & 0o6000 != 0 {
        bail!(
            "{name} is setuid or setgid, so the loader will not preload the recorder into it; \
             record a copy without that bit, or put it first, as in `sudo floodmark run …`"
        );
    }
    let Ok(file) = File::open(&path) else { return Ok(()) };
    let data = &ReadCache::new(file);
    let header = match object::FileKind::parse(data) {
        Ok(object::FileKind::Elf32) => None,
        Ok(object::FileKind::Elf64) => FileHeader64::<LittleEndian>::parse(data).ok(),
        _ => return Ok(()),
    };
    let Some(header) =
        header.filter(|header| header.e_machine(LittleEndian).0 == arch::ELF_MACHINE)
    else {
        bail!("{name} is not a program for {}, and only those can be recorded here", arch::NAME);
    };
    let segments = header.program_headers(LittleEndian, data).unwrap_or_default();
    let file_name = path.file_name().unwrap_or_default().as_bytes();
    let is_loader = file_name.starts_with(b"ld-linux") || file_name == b"ld.so";
    match segments.iter().find_map(|segment| segment.interpreter(LittleEndian, data).ok()?) {
        None if !is_loader => bail!(
            "{name} is statically linked, so the recorder cannot be preloaded into it; link it \
             dynamically against glibc, or embed the floodmark crate"
        ),
        Some(loader) if loader.windows(4).any(|part| part == b"musl") => {
            bail!("{name} uses musl, and the recorder needs glibc; build it for a glibc target")
        }
        _ if needs_sanitizer(header, data) == Some(true) => bail!(
            "{name} is built with a sanitizer, which replaces the heap; build it without -fsanitize"
        ),
        _ => Ok(()),
    }
}

fn needs_sanitizer(header: &FileHeader64<LittleEndian>, data: &ReadCache<File>) -> Option<bool> {
    let sections = header.sections(LittleEndian, data).ok()?;
    let symbols = sections.symbols(LittleEndian, data, SHT_DYNSYM).ok()?;
    let needed = symbols.iter().filter(|it| it.is_undefined(LittleEndian) && !it.is_weak());
    let mut names = needed.filter_map(|it| symbols.symbol_name(LittleEndian, it).ok());
    Some(names.any(|name| matches!(name, b"__asan_init" | b"__lsan_init" | b"__tsan_init")))
}

fn script_interpreter(path: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(path).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let first_word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(first_word).into())
}
