//! Looks up a module's exported symbols through its hash table, as the loader does.

use std::ops::Range;

use object::NativeEndian;
use object::elf::{self, Dyn64, Sym64};
use object::read::elf::Sym;

use super::Memory;

/// Ends the walk along a damaged chain.
const MAX_CHAIN: usize = 4096;

#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: u64,
    /// Whether the address is that of a resolver, which picks one of several implementations.
    pub is_indirect: bool,
}

/// The addresses of a module's dynamic tables.
#[derive(Default)]
pub struct SymbolTable {
    bias: u64,
    symbols: u64,
    strings: u64,
    gnu_hash: Option<u64>,
    sysv_hash: Option<u64>,
    soname_offset: Option<u64>,
}

impl SymbolTable {
    pub fn read(memory: &Memory, dynamic: Range<u64>, bias: u64) -> Option<Self> {
        let count = (dynamic.end - dynamic.start) as usize / size_of::<Dyn64<NativeEndian>>();
        let entries: Vec<Dyn64<NativeEndian>> = memory.array(dynamic.start, count)?;
        let value = |tag| {
            let entry = entries.iter().find(|entry| entry.d_tag.get(NativeEndian) == tag);
            entry.map(|entry| entry.d_val.get(NativeEndian))
        };
        // The loader relocates these in place, unless the section is read-only.
        let address = |tag| value(tag).map(|it| if it < bias { it.wrapping_add(bias) } else { it });
        Some(Self {
            bias,
            symbols: address(elf::DT_SYMTAB)?,
            strings: address(elf::DT_STRTAB)?,
            gnu_hash: address(elf::DT_GNU_HASH),
            sysv_hash: address(elf::DT_HASH),
            soname_offset: value(elf::DT_SONAME),
        })
    }

    pub fn soname(&self, memory: &Memory) -> Option<String> {
        memory.string(self.strings.checked_add(self.soname_offset?)?)
    }

    /// Each version of `name` that the module defines.
    pub fn find(&self, memory: &Memory, name: &str) -> Vec<Symbol> {
        let candidates = match (self.gnu_hash, self.sysv_hash) {
            (Some(table), _) => gnu_chain(memory, table, elf::gnu_hash(name.as_bytes())),
            (_, Some(table)) => sysv_chain(memory, table, elf::hash(name.as_bytes())),
            _ => None,
        };
        let definition = |index| {
            let symbol: Sym64<NativeEndian> = memory.element(self.symbols, index)?;
            let name_address = self.strings.checked_add(symbol.st_name(NativeEndian).into())?;
            let matches =
                !symbol.is_undefined(NativeEndian) && memory.string(name_address)? == name;
            matches.then(|| Symbol {
                address: self.bias.wrapping_add(symbol.st_value(NativeEndian)),
                is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
            })
        };
        candidates.into_iter().flatten().filter_map(definition).collect()
    }
}

/// The indices of the symbols that have this hash.
fn gnu_chain(memory: &Memory, table: u64, hash: u32) -> Option<Vec<u32>> {
    let [bucket_count, first_index, bloom_words, _]: [u32; 4] =
        memory.array(table, 4)?.try_into().ok()?;
    let buckets = table.checked_add(16 + 8 * u64::from(bloom_words))?;
    let hashes = buckets.checked_add(4 * u64::from(bucket_count))?;
    let start: u32 = memory.element(buckets, hash.checked_rem(bucket_count)?)?;
    let mut indices = Vec::new();
    for index in (start..u32::MAX).take(MAX_CHAIN) {
        let stored: u32 = memory.element(hashes, index.checked_sub(first_index)?)?;
        if (stored | 1) == (hash | 1) {
            indices.push(index);
        }
        // The low bit marks the end of the bucket.
        if (stored & 1) == 1 {
            break;
        }
    }
    Some(indices)
}

/// The indices of the symbols in the bucket of this hash.
fn sysv_chain(memory: &Memory, table: u64, hash: u32) -> Option<Vec<u32>> {
    let bucket_count: u32 = memory.read(table)?;
    let buckets = table.checked_add(8)?;
    let links = buckets.checked_add(4 * u64::from(bucket_count))?;
    let first = memory.element(buckets, hash.checked_rem(bucket_count)?);
    let chain = std::iter::successors(first, |&index| memory.element(links, index));
    Some(chain.take_while(|&index| index != 0).take(MAX_CHAIN).collect())
}
