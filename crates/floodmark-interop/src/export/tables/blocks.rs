//! One row for each block, written when it ends.

use std::io;

use floodmark_analysis::attribution::Attributor;
use floodmark_analysis::replay::{Block, Cause, Measure, Moment, ProcessState, replay};
use floodmark_format::{Catalog, Coverage, Frame, StackId};
use foldhash::HashMap;

use super::Type::{Boolean, Integer, Pointer, Text};
use super::{Cell, Column, Rows, number, text};
use crate::REMAINDER;
use crate::export::Selection;
use crate::export::walk::{Change, walk};

pub(super) const COLUMNS: &[Column] = &[
    ("process", Integer),
    ("pid", Integer),
    ("pool_id", Integer),
    ("parent_pool_id", Integer),
    ("pool", Text),
    ("device", Text),
    ("address", Pointer),
    ("size_bytes", Integer),
    ("padding_bytes", Integer),
    ("is_allocation", Boolean),
    ("live_at_peak", Boolean),
    ("live_at_end", Boolean),
    ("alloc_ns", Integer),
    ("free_ns", Integer),
    ("alloc_event", Integer),
    ("free_event", Integer),
    ("thread", Integer),
    ("stream", Pointer),
    ("stack_id", Integer),
    ("function", Text),
    ("file", Text),
    ("line", Integer),
    ("scope", Text),
    ("label", Text),
    ("role", Text),
    ("operation", Text),
    ("shape", Text),
    ("dtype", Text),
];

pub(super) fn fill(selection: &Selection<'_>, rows: &mut dyn Rows) -> io::Result<()> {
    let catalog = selection.catalog;
    let attributor = Attributor::new(catalog);
    for process in selection.processes() {
        // `live_at_peak` needs the instant of the peak, which only a whole replay gives.
        let end = replay(selection.trace, process, ());
        let lead = |stack| Some(&**catalog.stacks.frame(attributor.key_frames(stack).lead?));
        let leads = end.sites().iter().map(|site| lead(site.stack)).collect();
        let mut writer = Writer { catalog, leads, end: &end, rows };
        let mut births = HashMap::default();
        walk(selection.trace, process, |state, change| match change {
            Change::Began(block, cause) if selection.has(block.pool) => {
                births.insert((block.pool, block.address), (state.now.events, cause));
                Ok(())
            }
            Change::Ended(block) => match births.remove(&(block.pool, block.address)) {
                Some(birth) => writer.push(block, birth, Some(state.now)),
                None => Ok(()),
            },
            _ => Ok(()),
        })?;
        for block in end.pools.iter().flat_map(|pool| pool.blocks_by_address()) {
            if let Some(&birth) = births.get(&(block.pool, block.address)) {
                writer.push(&block, birth, None)?;
            }
        }
    }
    Ok(())
}

struct Writer<'a> {
    catalog: &'a Catalog,
    end: &'a ProcessState,
    /// Each site's line of the user's own code.
    leads: Vec<Option<&'a Frame>>,
    rows: &'a mut dyn Rows,
}

impl Writer<'_> {
    fn push(&mut self, block: &Block, born: (u64, Cause), freed: Option<Moment>) -> io::Result<()> {
        let (allocated, cause) = born;
        let (pool, described) =
            (self.end.pool(block.pool), &self.catalog.pools[block.pool.index()]);
        let (site, lead) = (self.end.site(block.site), self.leads[block.site.index()]);
        let tag = &self.catalog.tags[site.tag];
        let known = |fact, figure: Option<u64>| number(figure.filter(|_| pool.coverage.has(fact)));
        let if_measured =
            |measure, truth| if pool.tells(measure) { Cell::Boolean(truth) } else { Cell::Null };
        let peak = pool.live.peak_at.events;
        let is_at_peak = allocated <= peak && freed.is_none_or(|freed| peak < freed.events);
        let shape = tag.shape.as_ref().map(|shape| format!("{shape:?}"));
        self.rows.push(&[
            Cell::Number(described.process.0.into()),
            number(self.catalog.processes[described.process.index()].pid),
            Cell::Number(block.pool.0.into()),
            number(described.parent.map(|parent| parent.0)),
            Cell::Text(&described.name),
            Cell::Text(&described.device),
            known(Coverage::ADDRESSES, Some(block.address).filter(|&address| address != REMAINDER)),
            Cell::Number(block.size),
            known(Coverage::PADDING, Some(block.padding.into())),
            Cell::Boolean(cause == Cause::Call),
            if_measured(Measure::Peak, is_at_peak),
            if_measured(Measure::End, freed.is_none()),
            known(Coverage::TIMES, (cause == Cause::Call).then_some(block.born_ns)),
            known(Coverage::TIMES, freed.map(|freed| freed.time_ns)),
            Cell::Number(allocated),
            number(freed.map(|freed| freed.events)),
            number(Some(block.thread).filter(|&thread| thread != 0)),
            number(tag.stream),
            number((site.stack != StackId::EMPTY).then_some(site.stack.0)),
            text(lead.and_then(|frame| frame.function.as_deref())),
            text(lead.and_then(|frame| frame.file.as_deref())),
            number(lead.and_then(|frame| frame.line)),
            text(tag.scope.as_deref()),
            text(tag.label.as_deref()),
            text(tag.role.map(|role| role.name())),
            text(tag.operation.as_deref()),
            text(shape.as_deref()),
            text(tag.dtype.as_deref()),
        ])
    }
}
