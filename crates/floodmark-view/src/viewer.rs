//! The opened traces, and the dispatch of queries.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use floodmark_analysis::ranks::RankSet;
use floodmark_analysis::window::Window;
use floodmark_format::{Problem, ProcessId, Trace};
use foldhash::HashMap;
use serde_json::{Value, json};

use crate::answer::{self, Axis, FileNames, Memo, QueryContext, SiteNames};
use crate::index::{Cache, Index, Progress, RecentSpans};
use crate::query::Ask;
use crate::schema::{Contents, Overview};
use crate::{Error, Query, Result, SourceFolders, contents};

/// One trace to show.
#[non_exhaustive]
pub struct Source<'a> {
    /// The name that the page shows.
    pub name: String,
    /// Its events.
    pub trace: &'a dyn Trace,
    /// The file that it is from. Without a path, the index is not cached.
    pub path: Option<PathBuf>,
    /// The rank to assume for a lone process that recorded none.
    pub rank: Option<u32>,
    /// `trace` as a window, if it has been narrowed to a range of time.
    pub(crate) part: Option<&'a Window<'a>>,
}

impl<'a> Source<'a> {
    /// A trace whose index is not cached.
    pub fn new(name: String, trace: &'a dyn Trace) -> Self {
        Self { name, trace, path: None, rank: None, part: None }
    }

    /// Shows only a part of it, which keeps the times and the numbers of steps of the whole.
    pub fn narrow_to(&mut self, part: &'a Window<'a>) {
        (self.trace, self.part) = (part, Some(part));
    }

    /// The events of all its processes, as far as that is known without reading them.
    pub fn event_count(&self) -> u64 {
        self.trace.catalog().process_ids().filter_map(|id| self.trace.event_count(id)).sum()
    }
}

/// What one path holds: a file, or the files of a folder.
pub struct Run<'a> {
    /// The name that the page shows.
    pub name: String,
    /// Its traces, of which there is at least one.
    pub sources: Vec<Source<'a>>,
    /// Why other files in it were not opened.
    pub problems: Vec<Problem>,
}

/// How to index.
#[non_exhaustive]
pub struct Options<'a> {
    /// Without a cache, indexes are held in memory.
    pub cache: Option<Cache>,
    /// Where source text may be read from.
    pub source_folders: SourceFolders,
    /// Is updated as indexing proceeds.
    pub progress: &'a Progress,
    /// The events in a span, which a query replays whole. Shorter spans make a larger index.
    pub span_events: u64,
}

impl<'a> Options<'a> {
    /// No cache, no source text, and spans that replay in a few hundredths of a second.
    pub fn new(progress: &'a Progress) -> Self {
        Self {
            cache: None,
            source_folders: SourceFolders::default(),
            progress,
            span_events: 220_000,
        }
    }
}

pub(crate) struct File<'a> {
    pub source: Source<'a>,
    pub index: Index,
    names: FileNames<'a>,
}

pub(crate) struct OpenRun {
    pub name: String,
    pub files: std::ops::Range<usize>,
    pub problems: Vec<Problem>,
}

/// Indexed traces. Their processes are numbered in turn, as in a report.
pub struct Viewer<'a> {
    pub(crate) files: Vec<File<'a>>,
    runs: Vec<OpenRun>,
    pub(crate) contents: Contents,
    /// By process.
    memos: Vec<Memo>,
    recent: RecentSpans,
    pub(crate) source_folders: SourceFolders,
    opened: Instant,
    /// The answers that take whole passes, by query. The lock lets only one run at a time.
    slow_answers: Mutex<HashMap<String, Result<Value>>>,
}

impl<'a> Viewer<'a> {
    /// Indexes each source, unless the cache has its index.
    pub fn new(runs: Vec<Run<'a>>, options: &Options<'_>) -> Self {
        let opened = Instant::now();
        options
            .progress
            .restart(runs.iter().flat_map(|run| &run.sources).map(Source::event_count).sum());
        let (mut files, mut ranks) = (Vec::new(), RankSet::default());
        let open = |Run { name, sources, problems }| {
            let first = files.len();
            for source in sources {
                let (index, catalog) =
                    (Index::of(&source, options, &mut ranks), source.trace.catalog());
                files.push(File { source, index, names: FileNames::new(catalog) });
            }
            OpenRun { name, files: first..files.len(), problems }
        };
        let runs = Vec::from_iter(runs.into_iter().map(open));
        let contents = contents::contents(&files, &runs, ranks);
        let memos =
            files.iter().flat_map(|file| file.index.pool_set_counts()).map(Memo::new).collect();
        let (recent, slow_answers) = Default::default();
        let source_folders = options.source_folders.clone();
        Self { files, runs, contents, memos, recent, source_folders, opened, slow_answers }
    }

    /// The answer, in the shape that the page expects.
    pub fn answer(&self, query: &Query) -> Result<Value> {
        let answer = self.ask(&query.0);
        if matches!(answer, Err(Error::DamagedIndex)) {
            self.files.iter().for_each(|file| file.index.evict());
        }
        answer
    }

    pub(crate) fn ask(&self, ask: &Ask) -> Result<Value> {
        let cx = |process, subject| QueryContext::new(self.names(process)?, subject);
        let text = |search: &Option<String>| search.clone().unwrap_or_default();
        Ok(match *ask {
            Ask::Contents => {
                json!(Contents {
                    age_ms: self.opened.elapsed().as_millis() as u64,
                    ..self.contents.clone()
                })
            }
            Ask::Job => json!(contents::job(&self.files)),
            Ask::Overview { process } => json!(self.overview(process)?),
            Ask::Timeline { process, subject, by, range, columns } => {
                json!(answer::timeline(&cx(process, subject)?, by, Axis::new(range, columns))?)
            }
            Ask::Lifetimes { process, subject, range, limit } => {
                json!(answer::lifetimes(&cx(process, subject)?, range, limit)?)
            }
            Ask::Flame { process, subject, when, frames, ref search, lists_sites } => {
                let mut flame = answer::flame(&cx(process, subject)?, when, frames, &text(search))?;
                flame.sites.take_if(|_| lists_sites != Some(true));
                json!(flame)
            }
            Ask::Sites { process, subject, when, group, ref rows } => {
                json!(answer::sites(&cx(process, subject)?, when, group, rows)?)
            }
            Ask::Details { process, subject, when, choice, ref search } => {
                json!(answer::details(&cx(process, subject)?, when, choice, search)?)
            }
            Ask::Blocks { process, subject, when, ref rows } => {
                json!(answer::blocks(&cx(process, subject)?, when, rows)?)
            }
            Ask::Block { process, subject, ref handle, event } => {
                json!(answer::block(&cx(process, subject)?, handle, event)?)
            }
            Ask::Map { process, subject, when, order, limit } => {
                json!(answer::map(&cx(process, subject)?, when, order.unwrap_or_default(), limit)?)
            }
            Ask::Stacks { process, ref sites } => {
                json!(answer::stacks(&self.names(process)?, sites)?)
            }
            Ask::Source { process, subject, when, key } => {
                json!(answer::source(&cx(process, subject)?, when, key, &self.source_folders)?)
            }
            Ask::SiteList { process, subject } => json!(answer::site_list(&cx(process, subject)?)?),
            Ask::SiteAmounts { process, subject, when } => {
                json!(answer::site_amounts(&cx(process, subject)?, when)?)
            }
            Ask::WhatIf { file } => self.memoized(ask, || answer::what_if(self.trace(file)?))?,
            Ask::Fit { file } => self.memoized(ask, || answer::fit(self.trace(file)?))?,
            Ask::Diff { old, new } => {
                self.memoized(ask, || Ok(json!(answer::diff([self.run(old)?, self.run(new)?]))))?
            }
        })
    }

    fn memoized(&self, ask: &Ask, answer: impl FnOnce() -> Result<Value>) -> Result<Value> {
        let mut slow_answers = self.slow_answers.lock().unwrap_or_else(PoisonError::into_inner);
        slow_answers.entry(format!("{ask:?}")).or_insert_with(answer).clone()
    }

    fn trace(&self, file: usize) -> Result<&dyn Trace> {
        Ok(self.files.get(file).ok_or(Error::NoSuch("file"))?.source.trace)
    }

    /// The traces of one of the contents' runs and, for a whole path, why other files were skipped.
    fn run(&self, number: usize) -> Result<(Vec<&dyn Trace>, &[Problem])> {
        let files = &self.contents.runs.get(number).ok_or(Error::NoSuch("file"))?.files;
        let whole = self.runs.iter().find(|run| run.files.clone().eq(files.iter().copied()));
        let traces = files.iter().map(|&file| self.files[file].source.trace);
        Ok((traces.collect(), whole.map_or(&[], |run| &run.problems)))
    }

    fn process(&self, number: usize) -> Result<(&File<'a>, ProcessId)> {
        let info = self.contents.processes.get(number).ok_or(Error::NoSuch("process"))?;
        Ok((&self.files[info.file], ProcessId(info.number)))
    }

    pub(crate) fn overview(&self, process: usize) -> Result<&Overview> {
        let (file, id) = self.process(process)?;
        Ok(&file.index.summary.processes[id.index()].overview)
    }

    fn names(&self, process: usize) -> Result<SiteNames<'_>> {
        let (File { source, index, names }, id) = self.process(process)?;
        let (catalog, memo) = (source.trace.catalog(), &self.memos[process]);
        let reader = index.reader((source.trace, id), &self.recent);
        let pools = catalog.pools_of(id).collect();
        Ok(SiteNames { reader, catalog, pools, file: names, attributor: &names.attributor, memo })
    }
}
