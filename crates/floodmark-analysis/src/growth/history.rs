//! Each site's floor in up to 64 equal stretches of a whole run: all that is known of growth
//! where the events cannot be read again.

use floodmark_format::{Amount, Catalog, Event, EventKind, Floor, Folded, FoldedSite};
use foldhash::HashMap;

use crate::replay::{Block, Cause, Held, Ledger, Observer, SiteId};

const MOST_STRETCHES: usize = 64;
const FIRST_STRETCH_NS: u64 = 1 << 24;

/// One site's floors, up to the last stretch in which it changed.
#[derive(Clone, Debug, Default)]
struct Past {
    first: usize,
    floors: Vec<Floor>,
}

impl Past {
    /// All the floors from stretch 0 on, given what it has held since its last.
    fn all(&self, since: Amount) -> impl Iterator<Item = Floor> {
        let before = std::iter::repeat_n(Floor::default(), self.first);
        let after = std::iter::repeat(Floor { held: since, allocations: 0 });
        before.chain(self.floors.iter().copied()).chain(after)
    }

    #[cold]
    fn extend_to(&mut self, stretch: usize, held: Amount) {
        if self.floors.is_empty() {
            self.first = stretch;
        }
        self.floors.resize(stretch + 1 - self.first, Floor { held, allocations: 0 });
    }

    fn halve(&mut self, since: Amount) {
        if self.floors.is_empty() {
            return;
        }
        let pairs = self.first / 2..(self.first + self.floors.len()).div_ceil(2);
        let all: Vec<_> = self.all(since).take(2 * pairs.end).collect();
        self.first = pairs.start;
        self.floors = pairs.map(|pair| joined(all[2 * pair], all[2 * pair + 1])).collect();
    }
}

/// Levels taken at allocations come first, so that frees at teardown never show.
#[inline]
fn joined(earlier: Floor, later: Floor) -> Floor {
    let held = match (earlier.allocations, later.allocations) {
        (_, 0) => earlier.held,
        (0, _) => later.held,
        _ => super::floors::lower(earlier.held.into(), later.held.into()).into(),
    };
    Floor { held, allocations: earlier.allocations.saturating_add(later.allocations) }
}

pub(super) fn add(sums: &mut [Floor], floors: impl Iterator<Item = Floor>) {
    for (sum, floor) in sums.iter_mut().zip(floors) {
        sum.held.bytes = sum.held.bytes.saturating_add(floor.held.bytes);
        sum.held.blocks = sum.held.blocks.saturating_add(floor.held.blocks);
        sum.allocations = sum.allocations.saturating_add(floor.allocations);
    }
}

/// Observes one process, in constant time an event and memory that follows its sites.
#[derive(Debug)]
pub struct History {
    pub(super) start_ns: u64,
    pub(super) stretch_ns: u64,
    /// When the latest stretch ends.
    end_ns: u64,
    steps: u64,
    /// The steps that had been marked when each stretch began.
    pub(super) stretch_steps: Vec<u64>,
    /// Indexed by the ledger's sites.
    sites: Vec<Past>,
}

impl History {
    /// For a process that began at this time.
    pub fn new(start_ns: u64) -> Self {
        let (stretch_steps, sites) = (Vec::new(), Vec::new());
        Self { start_ns, stretch_ns: FIRST_STRETCH_NS, end_ns: 0, steps: 0, stretch_steps, sites }
    }

    /// How many steps the program has marked.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The floors of each site that changed over three stretches or more. Sites whose tags differ
    /// only in detail are one, and the first of them stands for all.
    pub(super) fn lines(&self, catalog: &Catalog, ledger: &Ledger) -> Vec<(SiteId, Vec<Floor>)> {
        let mut groups: HashMap<_, Vec<usize>> = HashMap::default();
        for (index, site) in ledger.sites().iter().enumerate().take(self.sites.len()) {
            let tag = &catalog.tags[site.tag];
            groups.entry((site.pool, site.stack, &tag.scope, &tag.label)).or_default().push(index);
        }
        let lasts = |group: &Vec<usize>| {
            group.iter().map(|&index| self.sites[index].floors.len()).sum::<usize>() >= 3
        };
        let line = |group: Vec<usize>| {
            let mut sums = vec![Floor::default(); self.stretch_steps.len()];
            for &index in &group {
                add(&mut sums, self.sites[index].all(ledger.sites()[index].live.into()));
            }
            (SiteId(group[0] as u32), sums)
        };
        let mut lines: Vec<_> = groups.into_values().filter(lasts).map(line).collect();
        lines.sort_unstable_by_key(|&(site, _)| site);
        lines
    }

    /// Fills in the steps and floors of a checkpoint that has the ledger's sites.
    pub(crate) fn save(self, folded: &mut Folded) {
        (folded.steps, folded.stretch_ns) = (self.steps, self.stretch_ns);
        folded.stretch_steps = self.stretch_steps;
        for (site, past) in folded.sites.iter_mut().zip(self.sites) {
            (site.first_stretch, site.floors) = (past.first, past.floors);
        }
    }

    fn restore(&mut self, ledger: &Ledger, folded: &Folded) {
        (self.steps, self.stretch_ns, self.end_ns) = (folded.steps, folded.stretch_ns.max(1), 0);
        self.stretch_steps = folded.stretch_steps.iter().copied().take(MOST_STRETCHES).collect();
        self.sites = vec![Past::default(); ledger.sites().len()];
        let count = self.stretch_steps.len();
        // Several of a process's own stacks may have turned out to be one.
        let mut parts: Vec<_> =
            ledger.folded_sites().filter(|(_, s)| !s.floors.is_empty()).collect();
        parts.sort_by_key(|&(id, _)| id);
        for parts in parts.chunk_by(|a, b| a.0 == b.0) {
            let (mut sums, mut first, mut end) = (vec![Floor::default(); count], count, 0);
            for (_, FoldedSite { first_stretch, floors, live, .. }) in parts {
                add(&mut sums, Past { first: *first_stretch, floors: floors.clone() }.all(*live));
                first = first.min(*first_stretch);
                end = end.max(first_stretch + floors.len()).min(count);
            }
            self.sites[parts[0].0.index()] = Past { first, floors: sums[first..end].to_vec() };
        }
    }

    /// `changed` is a site that has just changed, with what it held before.
    #[cold]
    fn advance(&mut self, ledger: &Ledger, changed: Option<(SiteId, Held)>) {
        let elapsed_ns = ledger.now.time_ns.saturating_sub(self.start_ns);
        while elapsed_ns / self.stretch_ns >= MOST_STRETCHES as u64 {
            for (id, (past, site)) in
                (0..).map(SiteId).zip(self.sites.iter_mut().zip(ledger.sites()))
            {
                let before = changed.filter(|&(changed, _)| changed == id);
                past.halve(before.map_or(site.live, |(_, held)| held).into());
            }
            self.stretch_steps = self.stretch_steps.iter().copied().step_by(2).collect();
            self.stretch_ns *= 2;
        }
        let count = self.stretch_steps.len().max((elapsed_ns / self.stretch_ns) as usize + 1);
        self.stretch_steps.resize(count, self.steps);
        self.end_ns = self.start_ns.saturating_add(self.stretch_ns.saturating_mul(count as u64));
    }

    /// The latest floor of a site that held `before` until just now.
    #[inline]
    fn floor(&mut self, ledger: &Ledger, site: SiteId, before: Held) -> Option<&mut Floor> {
        if ledger.now.time_ns >= self.end_ns {
            self.advance(ledger, Some((site, before)));
        }
        if site.index() >= self.sites.len() {
            self.sites.resize_with(site.index() + 1, Past::default);
        }
        let (past, count) = (&mut self.sites[site.index()], self.stretch_steps.len());
        if past.first + past.floors.len() < count || past.floors.is_empty() {
            past.extend_to(count - 1, before.into());
        }
        past.floors.last_mut()
    }
}

impl Observer for History {
    #[inline]
    fn allocated(&mut self, ledger: &Ledger, block: &Block, cause: Cause) {
        let held = ledger.site(block.site).live;
        let mut before = held;
        before -= Held { bytes: block.size, blocks: 1 };
        if let Some(floor) = self.floor(ledger, block.site, before) {
            let allocations = (cause == Cause::Call).into();
            *floor = joined(*floor, Floor { held: held.into(), allocations });
        }
    }

    #[inline]
    fn freed(&mut self, ledger: &Ledger, block: &Block, _: Cause) {
        let mut before = ledger.site(block.site).live;
        before += Held { bytes: block.size, blocks: 1 };
        self.floor(ledger, block.site, before);
    }

    fn event(&mut self, ledger: &Ledger, event: &Event) {
        if let (EventKind::Checkpoint, Some(folded)) = (event.kind, ledger.folded()) {
            self.restore(ledger, folded);
        }
        if ledger.now.time_ns >= self.end_ns {
            self.advance(ledger, None);
        }
        self.steps = self.steps.saturating_add((event.kind == EventKind::Step).into());
    }
}
