//! The facts of what accumulates in a pool.

use std::sync::Arc;

use floodmark_diagnosis::facts::{GarbageFacts, GrowthFacts, HeldBy, Line};
use floodmark_format::{Frame, FrameKind, Reach, TagId};

use crate::ProcessProfile;
use crate::attribution::{Attributor, Ownership};
use crate::growth::Growth;
use crate::replay::{Amount, PoolState};

pub(super) fn of_pool(
    attributor: &Attributor<'_>,
    answers: &ProcessProfile,
    pool: &PoolState,
) -> Vec<GrowthFacts> {
    let (catalog, state) = (attributor.catalog, &answers.state);
    let facts = |growth: &Growth| {
        let (held_by, adder) = answers.references.of_growth((catalog, state), growth).unzip();
        let line = match (growth.is_python_arenas, adder.flatten()) {
            (false, _) => {
                let line = attributor.line(growth.stack, growth.tag);
                requester(attributor, answers, line, held_by.as_ref())
            }
            (true, None) => Line::python_arenas(),
            (true, Some(site)) => Line {
                tag: Line::python_arenas().tag,
                ..attributor.line(state.site(site).stack, TagId::NONE)
            },
        };
        GrowthFacts {
            line,
            kind: growth.kind,
            trend: growth.trend,
            at_peak: Some(growth.at_peak),
            held_by,
            view_bytes: crate::tensors::view_of(catalog, growth.tag),
        }
    };
    let all = answers.growth.sites.iter().chain(&answers.growth.others);
    all.filter(|it| it.pool == pool.id && !it.backs_nested_pool).map(facts).collect()
}

/// For work that a library queued for its own threads, puts the line that asked for it in place of
/// whichever was waiting. That is the line that made the objects which hold the blocks.
fn requester(
    attributor: &Attributor<'_>,
    answers: &ProcessProfile,
    mut line: Line,
    held_by: Option<&HeldBy>,
) -> Line {
    let is_mark = |frame: &Arc<Frame>| frame.function.as_deref() == Some(Frame::QUEUED_WORK);
    if let Some(mark) = line.stack.iter().position(is_mark) {
        line.stack.truncate(mark);
        line.lead = line.stack.iter().find(|it| Ownership::of(it) != Ownership::Plumbing).cloned();
    }
    let main_holder =
        held_by.and_then(HeldBy::main_holder).filter(|it| it.reach == Reach::Inferred);
    let Some(main_holder) = main_holder.filter(|_| line.location().is_none()) else { return line };
    let sites = answers.references.sites_under(&main_holder.path).into_iter();
    let sites = sites.map(|(id, held)| (answers.state.site(id), held)).filter(|(site, _)| {
        let line = attributor.line(site.stack, site.tag);
        line.is_python() && line.location().is_some() && !line.is_inferred()
    });
    let Some(maker) = attributor.largest_line(sites) else { return line };
    let mark =
        Frame { function: Some(Frame::QUEUED_WORK.into()), ..Frame::new(FrameKind::Inferred) };
    let frames = maker.stack.into_iter().filter(|frame| frame.kind == FrameKind::Python);
    line.stack.extend(std::iter::once(Arc::new(mark)).chain(frames));
    Line { lead: maker.lead, ..line }
}

pub(super) fn garbage(
    attributor: &Attributor<'_>,
    answers: &ProcessProfile,
) -> Option<GarbageFacts> {
    let state = &answers.state;
    let (held_by, sites) = answers.references.garbage(state)?;
    let pool = state.pool_index(state.site(sites.first()?.0).pool);
    let sites = sites.into_iter().map(|(id, bytes)| (state.site(id), Amount::block(bytes)));
    Some(GarbageFacts { pool, line: attributor.largest_line(sites)?, held_by })
}
