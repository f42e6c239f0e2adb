//! heaptrack's data files, interpreted or raw: lines of a letter and hexadecimal numbers.
//!
//! An interpreted file names each block only by its size and stack, so no address survives.

mod fields;
mod symbols;
mod trace;

use std::io::Read;

use floodmark_analysis::Count;
use floodmark_format::{Coverage, MemoryKind, Pool, Problem, Process, StackId};
use foldhash::HashMap;

use self::fields::Fields;
use self::symbols::Symbols;
use self::trace::{Change, HeaptrackTrace, Tick};
use super::limits::{MAX_EVENTS, MAX_HEAPTRACK_EVENTS, MAX_STACKS};
use super::{ImportError, Result, quoted, text};

/// heaptrack truncates a command line to this length.
const MAX_COMMAND_BYTES: usize = 4096;
const NEWEST_VERSION: u64 = 3;

pub(super) fn recognise(head: &[u8]) -> bool {
    let first = head.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_end();
    let is_number = |field: &[u8]| !field.is_empty() && field.iter().all(u8::is_ascii_hexdigit);
    first.strip_prefix(b"v ").is_some_and(|rest| rest.split(|&byte| byte == b' ').all(is_number))
}

#[derive(Default)]
struct Reader {
    trace: HeaptrackTrace,
    symbols: Symbols,
    process: Process,
    version: u64,
    page_bytes: Option<u64>,
    /// Only raw files and the oldest version have pointers.
    class_ids: HashMap<(u64, StackId), u32>,
    pointers: HashMap<u64, u32>,
    /// The most bytes of the command line still to come. Its newlines are written unescaped.
    command_room: Option<usize>,
    attached: bool,
    has_footer: bool,
}

pub(super) fn read(reader: impl Read) -> Result<HeaptrackTrace> {
    let mut input = text::buffered(reader);
    let mut reader = Reader::default();
    let mut line = Vec::new();
    let mut cut = None;
    for number in 1.. {
        line.clear();
        match text::read_line(&mut input, b'\n', &mut line) {
            Ok(true) if line.ends_with(b"\n") => {}
            // A raw file has no footer, so only this shows that it was cut.
            Ok(true) if reader.symbols.is_raw => {
                cut = Some("its last line is cut short".to_owned());
                break;
            }
            Ok(_) => break,
            Err(ImportError::Io(error)) => {
                cut = Some(error.to_string());
                break;
            }
            Err(error) => return Err(error),
        }
        reader.take(line.trim_ascii_end()).ok_or_else(|| reader.refusal(number, &line))?;
        MAX_STACKS.check(reader.symbols.len())?;
        MAX_EVENTS.check(reader.trace.classes.len() + reader.trace.ticks.len())?;
        MAX_HEAPTRACK_EVENTS.check(reader.trace.changes.len())?;
    }
    Ok(reader.finish(cut))
}

/// The page size and the number of pages follow the command line.
fn ends_command(line: &[u8]) -> bool {
    let is_number = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b' ';
    line.strip_prefix(b"I ").is_some_and(|rest| rest.iter().all(is_number))
}

impl Reader {
    #[inline]
    fn take(&mut self, line: &[u8]) -> Option<()> {
        if let Some(room) = self.command_room.take().filter(|_| !ends_command(line)) {
            self.command_room = Some(room.checked_sub(line.len() + 1)?);
            self.add_to_command(line);
            return Some(());
        }
        let Some((&letter, rest)) = line.split_first() else { return Some(()) };
        let mut fields = Fields(rest);
        let has_pointers = self.version == 0 || self.symbols.is_raw;
        match letter {
            b'+' if has_pointers => self.allocate_pointer(fields)?,
            b'-' if has_pointers => {
                let class = self.pointers.remove(&fields.number()?);
                self.trace.changes.extend(class.map(Change::free));
            }
            b'+' | b'-' => {
                let class =
                    fields.number().filter(|&n| n < self.trace.classes.len() as u64)? as u32;
                let change = if letter == b'+' { Change::alloc } else { Change::free };
                self.trace.changes.push(change(class));
            }
            b'a' => {
                let class = (fields.number()?, self.symbols.stack(fields.number()?)?);
                self.trace.classes.push(class);
            }
            b's' => self.symbols.add_string(fields.text(self.version)?),
            b'i' => self.symbols.add_instruction(fields)?,
            b't' => self.symbols.add_trace(fields)?,
            b'x' => self.symbols.set_executable(fields.text(self.version)?),
            b'm' => self.symbols.add_module(fields, self.version)?,
            b'c' => self.tick(Tick::Milliseconds(fields.number()?)),
            b'R' => {
                let pages = fields.number()?;
                if let Some(page_bytes) = self.page_bytes {
                    self.tick(Tick::RssBytes(pages.saturating_mul(page_bytes)));
                }
            }
            b'I' => self.page_bytes = Some(fields.number()?),
            b'X' => {
                self.process.command.clear();
                self.add_to_command(rest);
                self.command_room = (self.version > 0).then_some(MAX_COMMAND_BYTES);
            }
            b'v' => {
                // One prerelease gave its format's version no field of its own.
                let implied = u64::from(fields.number()? == 0x01_0200);
                self.version = fields.number().unwrap_or(implied);
                return (self.version <= NEWEST_VERSION).then_some(());
            }
            b'A' => self.attached = true,
            b'#' => self.has_footer |= rest.starts_with(b" strings"),
            b'S' => {}
            _ => return None,
        }
        Some(())
    }

    fn add_to_command(&mut self, words: &[u8]) {
        self.process.command.extend(text::decode(words).split_whitespace().map(Into::into));
    }

    fn allocate_pointer(&mut self, mut fields: Fields<'_>) -> Option<()> {
        let class = (fields.number()?, self.symbols.stack(fields.number()?)?);
        let class = *self.class_ids.entry(class).or_insert_with(|| {
            self.trace.classes.push(class);
            self.trace.classes.len() as u32 - 1
        });
        self.pointers.insert(fields.number()?, class);
        self.trace.changes.push(Change::alloc(class));
        Some(())
    }

    fn tick(&mut self, tick: Tick) {
        self.trace.ticks.push((self.trace.changes.len(), tick));
    }

    fn refusal(&self, number: u64, line: &[u8]) -> ImportError {
        let cause = if self.version > NEWEST_VERSION {
            format!("it has format {}, and Floodmark reads up to {NEWEST_VERSION}", self.version)
        } else {
            let line = quoted(text::decode(line).trim_end());
            format!("line {}, {line}, is malformed or refers to one that is missing", Count(number))
        };
        ImportError::damaged("heaptrack file", cause)
    }

    fn finish(mut self, cut: Option<String>) -> HeaptrackTrace {
        let catalog = &mut self.trace.catalog;
        let process = catalog.add_process(self.process);
        let coverage = Coverage::ALLOCATIONS.with(Coverage::FREES).with(Coverage::TIMES);
        let heap = Pool::new(process, Pool::HEAP, Pool::CPU, MemoryKind::Host);
        catalog.add_pool(Pool { coverage, ..heap });
        let unfinished =
            (!self.has_footer && !self.symbols.is_raw).then(|| "it lacks its last lines".into());
        catalog.problems.extend(cut.or(unfinished).map(|cause| {
            Problem::loss(format!(
                "this heaptrack file is unfinished: {cause}. The figures cover what is there"
            ))
        }));
        if self.attached {
            catalog.problems.push(Problem::warning(
                "heaptrack attached to a running process, so older blocks are not counted",
            ));
        }
        if self.symbols.is_raw {
            catalog.problems.push(Problem::warning(
                "this heaptrack file is raw, so its frames have no names. `heaptrack --interpret \
                 FILE` adds them",
            ));
        }
        catalog.stacks = self.symbols.stacks;
        self.trace
    }
}
