//! Names for native frames: who supplies them, and how they get into a file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use foldhash::HashMap;

use crate::wire::{LaneId, NO_PROCESS, StackTop};
use crate::{Definition, LaneBuffer, Writer};

/// An executable or library, as it was when it was loaded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Module {
    /// Its path, which need not be UTF-8.
    pub path: Vec<u8>,
    /// Its build id, or nothing.
    pub build_id: Vec<u8>,
}

/// What is known of one frame at an offset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Symbol {
    /// The demangled name.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line.
    pub line: Option<u32>,
}

/// Looks up native frames.
pub trait Symbolizer {
    /// For each offset, its frames, innermost first; none for stripped code.
    /// An error is a sentence for the user.
    fn symbolize(&mut self, module: &Module, offsets: &[u64]) -> Result<Vec<Vec<Symbol>>, String>;
}

/// Leaves frames that the file does not name as module plus offset.
#[derive(Debug)]
pub struct NoSymbols;

impl Symbolizer for NoSymbols {
    fn symbolize(&mut self, _: &Module, _: &[u64]) -> Result<Vec<Vec<Symbol>>, String> {
        Ok(Vec::new())
    }
}

/// Gathers the native frames that a recording uses, to store their names in it at the end.
#[derive(Debug, Default)]
pub struct Unsymbolized {
    /// Both are keyed by process and module id, since a module's definition may come last.
    modules: HashMap<(u32, u32), Module>,
    offsets: HashMap<(u32, u32), BTreeSet<u64>>,
    merged: BTreeMap<Module, BTreeSet<u64>>,
}

impl Unsymbolized {
    /// The lane that holds the names.
    const LANE: LaneId = LaneId { process: NO_PROCESS, lane: 1 };

    /// Notes the frames among a chunk's encoded definitions.
    pub fn add(&mut self, process: u32, definitions: &[u8]) {
        for definition in Definition::decode_all(definitions) {
            match definition {
                Definition::Module { id, path, build_id } => {
                    let module = Module { path: path.to_vec(), build_id: build_id.to_vec() };
                    self.modules.insert((process, id), module);
                }
                Definition::Stack { top: StackTop::Native { module, offset }, .. } => {
                    self.offsets.entry((process, module)).or_default().insert(offset);
                }
                _ => {}
            }
        }
    }

    /// Drops the per-process state of processes that will add nothing more.
    pub fn merge(&mut self, is_finished: impl Fn(u32) -> bool) {
        for (key, module) in self.modules.extract_if(|&(process, _), _| is_finished(process)) {
            let offsets = self.offsets.remove(&key).unwrap_or_default();
            self.merged.entry(module).or_default().extend(offsets);
        }
    }

    /// Looks up each distinct frame once, and writes the names.
    pub fn write(
        mut self,
        symbolizer: &mut dyn Symbolizer,
        writer: &mut Writer<impl Write>,
    ) -> io::Result<()> {
        self.merge(|_| true);
        let mut lane = LaneBuffer::new(Self::LANE);
        for (id, (module, offsets)) in (1..).zip(self.merged) {
            lane.define(&Definition::Module { id, path: &module.path, build_id: &module.build_id });
            let offsets: Vec<u64> = offsets.into_iter().collect();
            let found = symbolizer.symbolize(&module, &offsets).unwrap_or_else(|message| {
                lane.define(&Definition::Problem {
                    message: message.as_bytes(),
                    lost_events: false,
                });
                Vec::new()
            });
            for (offset, symbols) in offsets.into_iter().zip(found) {
                for Symbol { function, file, line } in symbols {
                    let function = function.as_deref().map(str::as_bytes);
                    let file = file.as_deref().map(str::as_bytes);
                    lane.define(&Definition::Symbol { module: id, offset, function, file, line });
                }
                if lane.is_full() {
                    lane.flush(writer)?;
                }
            }
        }
        lane.flush(writer)
    }
}
