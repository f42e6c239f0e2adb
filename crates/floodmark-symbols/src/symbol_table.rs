//! The names of functions and variables, from ELF symbol tables.

use std::cmp::Reverse;
use std::ops::Range;

use floodmark_format::Frame;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::binary::Binary;

/// The symbols at some addresses. An address outside all symbols has no name: in stripped code,
/// the nearest exported symbol is some other function.
pub(crate) struct SymbolTable<'a> {
    named: Vec<(Range<u64>, &'a str)>,
}

impl<'a> SymbolTable<'a> {
    /// Keeps only what `addresses` need, since a lookup may share the job's memory limit.
    pub(crate) fn of(binaries: impl Iterator<Item = &'a Binary>, addresses: &[u64]) -> Self {
        let mut addresses = addresses.to_vec();
        addresses.sort_unstable();
        let mut named = Vec::new();
        for elf in binaries.filter_map(Binary::elf) {
            let symbols = elf.symbols().chain(elf.dynamic_symbols());
            for symbol in symbols.filter(|symbol| symbol.size() > 0 && !symbol.is_undefined()) {
                let start = match symbol.kind() {
                    SymbolKind::Text | SymbolKind::Data => symbol.address(),
                    SymbolKind::Tls => symbol.address() | Frame::THREAD_LOCAL,
                    _ => continue,
                };
                let range = start..start.saturating_add(symbol.size());
                let next = addresses.get(addresses.partition_point(|&it| it < range.start));
                if next.is_some_and(|it| range.contains(it)) {
                    named.extend(symbol.name().map(|name| (range, name)));
                }
            }
        }
        // Of several aliases the last is used, which is the shortest and so usually the public one.
        named.sort_unstable_by_key(|(range, name)| (range.start, Reverse(name.len()), *name));
        Self { named }
    }

    pub(crate) fn name_at(&self, address: u64) -> Option<&'a str> {
        let after = self.named.partition_point(|(range, _)| range.start <= address);
        let (range, name) = self.named.get(after.checked_sub(1)?)?;
        range.contains(&address).then(|| name.split('@').next())?
    }
}
