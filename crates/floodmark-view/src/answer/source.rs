//! The text around one of the user's lines, with the bytes of each line.

use std::time::{Duration, UNIX_EPOCH};

use floodmark_analysis::attribution::Ownership;
use floodmark_format::{FrameId, StackId};
use itertools::Itertools;

use super::QueryContext;
use crate::key::Key;
use crate::query::When;
use crate::schema::{Source, SourceLine, SourceText};
use crate::{Error, Result, SourceFolders};

const LINES_AROUND: u32 = 6;
const MAX_LINE_LETTERS: usize = 240;

pub fn source(cx: &QueryContext<'_>, when: When, key: Key, from: &SourceFolders) -> Result<Source> {
    let (catalog, attributor) = (cx.names.catalog, cx.names.attributor);
    let mut frames = catalog.stacks.all_frames().iter().zip(0..).filter(|&(frame, id)| {
        Key::of_frame_source(frame) == Some(key)
            && attributor.ownership(FrameId(id)) == Ownership::User
    });
    let place = frames.find_map(|(frame, _)| frame.file.as_ref().zip(frame.line));
    let (file, line) = place.ok_or(Error::NoSuch("line of source"))?;
    let Some(found) = from.read(file) else {
        return Ok(Source { file: file.to_string(), line, text: None });
    };

    let first_line = line.saturating_sub(LINES_AROUND).max(1);
    let shown = found.text.lines().take(line.saturating_add(LINES_AROUND) as usize);
    let shown = shown.skip(first_line as usize - 1).map(|text| SourceLine {
        text: text.trim_end().chars().take(MAX_LINE_LETTERS).collect(),
        bytes: 0,
        called_bytes: 0,
    });
    let mut lines = Vec::from_iter(shown);
    let count = lines.len();
    let position = |id: FrameId| {
        let frame = catalog.stacks.frame(id);
        let at = frame.line?.checked_sub(first_line)? as usize;
        (at < count && frame.file.as_ref() == Some(file)).then_some(at)
    };
    for (site, figures) in cx.site_figures(when)?.into_iter().filter(|it| it.1.amount.bytes > 0) {
        let (stack, bytes) = (StackId(cx.names.entry(site).stack), figures.amount.bytes);
        for at in catalog.stacks.frame_ids(stack).filter_map(position).unique() {
            let is_own = attributor.key_frames(stack).lead.and_then(position) == Some(at);
            let sum = if is_own { &mut lines[at].bytes } else { &mut lines[at].called_bytes };
            *sum = sum.wrapping_add(bytes);
        }
    }
    let began = catalog.start_unix_ns.map(|ns| UNIX_EPOCH + Duration::from_nanos(ns));
    let text = SourceText {
        path: found.path.display().to_string(),
        is_newer: found.modified.zip(began).is_some_and(|(modified, began)| modified > began),
        first_line,
        lines,
    };
    Ok(Source { file: file.to_string(), line, text: Some(text) })
}
