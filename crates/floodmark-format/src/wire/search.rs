//! The records of a search for references.

use super::Definition;
use super::fields::{FieldReader, encoded};
use crate::{
    Container, HolderRecord, Reach, RootKind, SampledBlock, Search, SearchExtent, SearchSubject,
};

pub(super) mod record {
    pub const SEARCH: u64 = 48;
    pub const HOLDER: u64 = 49;
    pub const CONTAINER: u64 = 50;
}

impl Search {
    /// Hands over its records. The one that says that the search ended comes last.
    pub fn encode(&self, mut define: impl FnMut(&Definition<'_>)) {
        let tick = self.time_ns;
        for holder in &self.holders {
            let fields = encoded(|f| {
                f.text(holder.path.as_bytes()).int(holder.root as u8).int(holder.reach as u8);
                f.text(holder.cycle.as_deref().map(str::as_bytes)).optional(holder.view_bytes);
                f.int(holder.blocks.len() as u64);
                let mut last = 0;
                for block in &holder.blocks {
                    f.int(block.address.wrapping_sub(last)).int(block.size).int(block.weight);
                    last = block.address;
                }
                super::native_path::encode(&holder.native, f);
            });
            define(&Definition::Search { kind: record::HOLDER, tick, fields: &fields });
        }
        for container in &self.containers {
            let fields = encoded(|f| {
                f.text(container.path.as_bytes()).int(container.items).int(container.bytes);
                f.int(container.table).int(container.types.len() as u64);
                for (name, count) in &container.types {
                    f.text(name.as_bytes()).int(*count);
                }
            });
            define(&Definition::Search { kind: record::CONTAINER, tick, fields: &fields });
        }
        let fields = encoded(|f| {
            f.int(self.pause_ns).int(self.subject as u8).int(self.extent as u8);
            f.int(self.omitted_bytes);
        });
        define(&Definition::Search { kind: record::SEARCH, tick, fields: &fields });
    }

    /// Takes the searches that have ended from records, each after its tick and type. One that a
    /// kill cut short would seem to have found too little.
    pub(crate) fn take_ended(records: &mut Vec<(u64, u64, Vec<u8>)>) -> Vec<Self> {
        records.sort_by_key(|&(tick, kind, _)| (tick, kind));
        let ended = records.chunk_by(|a, b| a.0 == b.0).filter(|all| all[0].1 == record::SEARCH);
        let decode = |all: &[(u64, u64, Vec<u8>)]| {
            let empty = Self::new(SearchSubject::Python, SearchExtent::StoppedEarly);
            let mut search = Self { time_ns: all[0].0, ..empty };
            all.iter().for_each(|(_, kind, fields)| _ = search.decode(*kind, fields));
            search
        };
        let searches = Vec::from_iter(ended.map(decode));
        records.retain(|record| searches.last().is_none_or(|last| record.0 > last.time_ns));
        searches
    }

    /// Adds one of its records, unless a later version gave that a meaning of its own.
    fn decode(&mut self, kind: u64, fields: &[u8]) -> Option<()> {
        let f = &mut FieldReader(fields);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        match kind {
            record::HOLDER => {
                let mut address = 0u64;
                self.holders.push(HolderRecord {
                    path: text(f.text()),
                    root: RootKind::from_code(f.int())?,
                    reach: Reach::from_code(f.int())?,
                    cycle: f.optional_text().map(text),
                    view_bytes: f.optional(),
                    blocks: f.list(|f| {
                        address = address.wrapping_add(f.int());
                        SampledBlock { address, size: f.int(), weight: f.int() }
                    }),
                    native: super::native_path::decode(f)?,
                });
            }
            record::CONTAINER => self.containers.push(Container {
                path: text(f.text()),
                items: f.int(),
                bytes: f.int(),
                table: f.int(),
                types: f.list(|f| (text(f.text()), f.int())),
            }),
            _ => {
                self.pause_ns = f.int();
                self.subject = SearchSubject::from_code(f.int())?;
                self.extent = SearchExtent::from_code(f.int())?;
                self.omitted_bytes = f.int();
            }
        }
        Some(())
    }
}
