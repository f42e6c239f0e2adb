//! The timeline that Floodmark's library writes; `docs/interop.md` describes it.

use floodmark_analysis::Count;
use floodmark_format::{
    Allocation, Catalog, Coverage, Event, EventKind, MemoryKind, MemoryTrace, Pool, PoolId,
    Problem, Tag,
};
use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use super::{Dialect, PROCESS, Rows};
use crate::import::limits::MAX_POOLS;
use crate::import::{Result, quoted};

pub(super) const DIALECT: Dialect =
    Dialect { format: "timeline CSV", header: HEADER, quotes_text: true, read };
const HEADER: &str = "time_ns,event,pool,device,kind,parent,block,size_bytes,scope,label";
const TIME: usize = 0;
const EVENT: usize = 1;
const POOL: usize = 2;
const DEVICE: usize = 3;
const KIND: usize = 4;
const PARENT: usize = 5;
const BLOCK: usize = 6;
const SIZE: usize = 7;
const SCOPE: usize = 8;
const LABEL: usize = 9;

/// Keeps handles apart from addresses in a pool that has both.
const HANDLE: u64 = 1 << 63;

struct Reader<'a> {
    catalog: &'a mut Catalog,
    pools: HashMap<(String, String, MemoryKind), PoolId>,
    /// The first spelling of each pool's name and device, by their [`canonical`] forms.
    spellings: HashMap<(String, String, MemoryKind), String>,
    /// The name of each pool's parent.
    parents: Vec<Option<String>>,
}

fn read(rows: &mut Rows<'_>, trace: &mut MemoryTrace) -> Result<()> {
    let (pools, spellings, parents) = Default::default();
    let mut reader = Reader { catalog: &mut trace.catalog, pools, spellings, parents };
    let mut events = Vec::new();
    let mut is_timed = None;
    let (mut skipped, mut first_skipped) = (0, None);
    while rows.advance()? {
        let kind = match &*rows.word(EVENT) {
            "alloc" => EventKind::Alloc(reader.block(rows)?),
            "existing" => EventKind::Existing(reader.block(rows)?),
            "reserve" => EventKind::Reserve(reader.block(rows)?),
            "free" => {
                reader.block(rows).map(|b| EventKind::Free { pool: b.pool, address: b.address })?
            }
            "release" => {
                let Allocation { pool, address, size, .. } = reader.block(rows)?;
                EventKind::Release { pool, address, size }
            }
            "failure" => {
                let Allocation { pool, size, stack, tag, .. } = reader.request(rows)?;
                EventKind::Failure { pool, size, free_bytes: None, stack, tag }
            }
            "step" => EventKind::Step,
            "dropped" => {
                reader.catalog.problems.push(Problem::loss(
                    "the profiler dropped its earliest events: peaks are exact, but counts cover only the rows",
                ));
                continue;
            }
            "" => return Err(rows.bad_cell(EVENT, "is no event")),
            _ => {
                skipped += 1;
                first_skipped.get_or_insert_with(|| quoted(rows.text(EVENT)));
                continue;
            }
        };
        let has_time = !rows.text(TIME).is_empty();
        if *is_timed.get_or_insert(has_time) != has_time {
            return Err(rows.error("`time_ns` is empty in some rows and not in others"));
        }
        let time_ns = if has_time { rows.rising_time(1)? } else { events.len() as u64 };
        events.push(Event { time_ns, thread: 0, kind });
    }
    reader.catalog.problems.extend(first_skipped.map(|event| {
        let count = Count(skipped);
        Problem::warning(format!(
            "{count} rows were skipped, whose events, such as {event}, are unknown"
        ))
    }));
    reader.finish(is_timed == Some(true));
    trace.events = vec![events];
    Ok(())
}

/// A text cell, less the apostrophe that keeps a spreadsheet from running it.
fn text(rows: &Rows<'_>, column: usize) -> Option<String> {
    let text = rows.text(column);
    Some(text.strip_prefix('\'').unwrap_or(text).to_owned()).filter(|text| !text.is_empty())
}

/// A name without case, Unicode variants and trailing punctuation, which retyping tends to change.
fn canonical(name: &str) -> String {
    name.trim_end_matches(['.', ' ']).nfkd().flat_map(char::to_lowercase).collect()
}

impl Reader<'_> {
    fn request(&mut self, rows: &Rows<'_>) -> Result<Allocation> {
        let (pool, size) = (self.pool(rows)?, rows.number(SIZE)?);
        let tag = Tag { scope: text(rows, SCOPE), label: text(rows, LABEL), ..Tag::default() };
        Ok(Allocation { pool, size, tag: self.catalog.tags.intern(tag), ..Allocation::default() })
    }

    fn block(&mut self, rows: &Rows<'_>) -> Result<Allocation> {
        let request = self.request(rows)?;
        let block = rows.text(BLOCK).to_ascii_lowercase();
        let hex = |prefix| u64::from_str_radix(block.strip_prefix(prefix)?, 16).ok();
        let address = match (hex("0x"), hex("h")) {
            (Some(address), _) => address,
            (_, Some(handle)) => {
                let coverage = &mut self.catalog.pools[request.pool.index()].coverage;
                *coverage = coverage.without(Coverage::ADDRESSES);
                handle ^ HANDLE
            }
            _ => return Err(rows.bad_cell(BLOCK, "is not `0x` or `h` and then hexadecimal digits")),
        };
        Ok(Allocation { address, ..request })
    }

    fn pool(&mut self, rows: &Rows<'_>) -> Result<PoolId> {
        let required = |column| {
            let name = text(rows, column).map(|name| name.nfc().collect::<String>());
            name.ok_or_else(|| rows.bad_cell(column, "is no name"))
        };
        let (name, device, word) = (required(POOL)?, required(DEVICE)?, rows.word(KIND));
        let kind = MemoryKind::ALL.iter().copied().find(|kind| kind.name() == word);
        let kind =
            kind.ok_or_else(|| rows.bad_cell(KIND, "is not a kind such as `host` or `device`"))?;
        let key = (name, device, kind);
        if let Some(&known) = self.pools.get(&key) {
            return Ok(known);
        }
        MAX_POOLS.check(self.pools.len() + 1)?;
        let (name, device, _) = &key;
        let spelling = quoted(&format!("{name} on {device}"));
        let retyped = (canonical(name), canonical(device), kind);
        if let Some(first) = self.spellings.insert(retyped, spelling.clone()) {
            return Err(rows.error(&format!(
                "{spelling} may be {first} retyped, or another pool. Spell them alike, or rename one"
            )));
        }
        self.parents.push(text(rows, PARENT));
        let pool = self.catalog.add_pool(Pool::new(PROCESS, name, device, kind));
        Ok(*self.pools.entry(key).or_insert(pool))
    }

    fn finish(self, is_timed: bool) {
        let pools = &mut self.catalog.pools;
        for (child, parent) in self.parents.iter().enumerate() {
            if !is_timed {
                pools[child].coverage = pools[child].coverage.without(Coverage::TIMES);
            }
            let named = (0..pools.len())
                .filter(|&at| at != child && Some(&pools[at].name) == parent.as_ref());
            let parent = named.min_by_key(|&at| pools[at].device != pools[child].device);
            let mut ancestors =
                std::iter::successors(parent, |&at| pools[at].parent.map(PoolId::index));
            if !ancestors.any(|ancestor| ancestor == child) {
                pools[child].parent = parent.map(|at| PoolId(at as u32));
            }
        }
    }
}
