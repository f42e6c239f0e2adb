//! The modules that the target has loaded.
//!
//! All is read from its memory and none from files, which may have been replaced since they were
//! loaded, or lie in another mount namespace.

mod memory;
mod module;
mod symbols;
mod unwind_table;

use std::ops::Range;

pub use memory::Memory;
pub use module::{Module, Role};
pub use symbols::Symbol;
pub use unwind_table::UnwindEntry;

use crate::Error;
use crate::process::{Process, read_text};

/// The target's address space at one moment.
pub struct Image {
    pub memory: Memory,
    /// Where the main thread's stack ends, and the end of the mapping that it grows towards.
    pub main_stack_bounds: Option<Range<u64>>,
    modules: Vec<Module>,
    code_mappings: Vec<Range<u64>>,
    entry_point: u64,
}

/// A line of `/proc/PID/maps`.
struct Mapping<'a> {
    range: Range<u64>,
    is_executable: bool,
    file_offset: u64,
    name: &'a str,
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            is_executable: fields.next()?.contains('x'),
            file_offset: hex(fields.next()?)?,
            name: fields.nth(2).unwrap_or_default().trim_start(),
        })
    }
}

fn code_mappings(maps: &str) -> impl Iterator<Item = Range<u64>> {
    let mappings = maps.lines().filter_map(Mapping::parse);
    mappings.filter(|it| it.is_executable && it.name.starts_with('/')).map(|it| it.range)
}

impl Image {
    pub fn read(process: &Process) -> Result<Self, Error> {
        let memory = Memory::open(process)?;
        let maps =
            read_text(process.file("maps")).map_err(process.failed_to("read the maps of"))?;
        let mappings: Vec<_> = maps.lines().filter_map(Mapping::parse).collect();
        let mut modules: Vec<Module> = Vec::new();
        for (index, code) in mappings.iter().enumerate() {
            let is_module = code.name.starts_with('/') || code.name == "[vdso]";
            let last_byte = code.range.end - 1;
            if !code.is_executable || !is_module || modules.iter().any(|it| it.maps(last_byte)) {
                continue;
            }
            // Several mappings may begin with the header, but only one puts the code here.
            let earlier = mappings[..=index].iter().rev();
            let headers = earlier.filter(|it| it.name == code.name && it.file_offset == 0);
            let mut parsed =
                headers.filter_map(|it| Module::read(&memory, it.range.start, it.name));
            modules.extend(parsed.find(|module| module.maps(last_byte)));
        }
        let main_stack_bounds = mappings.windows(2).find(|pair| pair[1].name == "[stack]");
        Ok(Self {
            memory,
            main_stack_bounds: main_stack_bounds.map(|it| it[0].range.end..it[1].range.end),
            modules,
            code_mappings: code_mappings(&maps).collect(),
            entry_point: process.auxiliary_value(libc::AT_ENTRY).unwrap_or(0),
        })
    }

    /// Whether the process has since loaded or unloaded a module, or run another program.
    pub fn is_stale(&self, process: &Process) -> bool {
        let maps = read_text(process.file("maps")).unwrap_or_default();
        !code_mappings(&maps).eq(self.code_mappings.iter().cloned())
            || self.memory.bytes(self.entry_point, 1).is_none()
    }

    pub fn modules(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter()
    }

    pub fn module_at(&self, address: u64) -> Option<&Module> {
        self.modules().find(|module| module.has_code_at(address))
    }

    /// The executable.
    pub fn program(&self) -> Option<&Module> {
        self.module_at(self.entry_point)
    }

    /// The C library, and then those parts of it that older versions keep apart.
    pub fn libc(&self) -> impl Iterator<Item = &Module> {
        // `dlmopen` loads further copies. The first was mapped soonest after the loader.
        let loader = self.modules().find(|it| it.role == Role::Loader).map_or(0, |it| it.bias);
        module::LIBC_NAMES.iter().filter_map(move |&name| {
            let copies = self.modules().filter(|module| module.soname == name);
            copies.min_by_key(|module| module.bias.abs_diff(loader))
        })
    }

    /// Every version of a function that the C library exports.
    pub fn libc_symbols(&self, name: &str) -> impl Iterator<Item = Symbol> {
        self.libc().flat_map(move |module| module.symbols.find(&self.memory, name))
    }
}
