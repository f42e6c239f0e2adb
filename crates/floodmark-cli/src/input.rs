//! Opens the paths that a user names: recordings, other tools' files, folders and `-`.

use std::fs::{self, File, TryLockError::WouldBlock};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use floodmark_analysis::Profile;
use floodmark_analysis::ranks::RankSet;
use floodmark_format::wire::Header;
use floodmark_format::{OpenError, Problem, Process, Recording, Trace};
use floodmark_interop::{ImportError, Source};
use itertools::Itertools;

use crate::output;

/// Stands for standard input or output.
pub const STANDARD_STREAM: &str = "-";
const MAX_RETRIES: usize = 10;
const PAUSE: Duration = Duration::from_millis(150);

/// Takes an input, and whether it is the only one.
pub type Visit<'a> = dyn FnMut(Input, bool) -> Result<()> + 'a;

/// One opened file.
pub struct Input {
    pub path: PathBuf,
    pub trace: Box<dyn Trace>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let _progress = output::progress("Opening", None);
        let is_stdin = path == Path::new(STANDARD_STREAM);
        let path = if is_stdin { Path::new("standard input") } else { path };
        let trace = match is_stdin {
            true => Source::new(io::stdin()).map_err(Into::into).and_then(read),
            false if is_recording(path) => open_recording(path),
            false => Source::open(path).map_err(Into::into).and_then(read),
        };
        let trace = trace.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.to_owned(), trace })
    }

    /// Opens each file, and what each folder holds.
    pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut inputs = Vec::new();
        let problems = Self::each(paths, &mut |input, _| {
            inputs.push(input);
            Ok(())
        })?;
        for Problem { message, lost_events } in problems {
            ensure!(!lost_events, message);
            output::warning(message);
        }
        Ok(inputs)
    }

    /// As [`Input::open_all`], one at a time. Returns why some of a folder's files were not opened,
    /// since one lost node should not hide the others.
    pub fn each(paths: &[PathBuf], visit: &mut Visit<'_>) -> Result<Vec<Problem>> {
        let mut visit = |input, is_alone| visit(input, is_alone && paths.len() == 1);
        let mut problems = Vec::new();
        for path in paths {
            match path.is_dir() {
                true => problems.extend(visit_folder(path, &mut visit)?),
                false => visit(Self::open(path)?, true)?,
            }
        }
        Ok(problems)
    }

    /// The rank in a name such as `snapshot_rank3.pickle`, for a lone process that tells none.
    pub fn named_rank(&self) -> Option<u32> {
        let [Process { rank: None, .. }] = self.trace.catalog().processes[..] else { return None };
        let name = self.path.file_name()?.to_string_lossy().to_lowercase();
        let rest = name.rsplit_once("rank")?.1.trim_start_matches(['-', '_']);
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    }

    /// Adds the ranks of its profile to a set.
    pub fn add_ranks(&self, profile: &Profile<'_>, ranks: &mut RankSet) {
        ranks.add(profile, &self.path.to_string_lossy(), self.named_rank());
    }

    /// The error for options that pick no pool. It lists those that there are.
    pub fn no_such_pool(inputs: &[Self]) -> anyhow::Error {
        let pools = inputs.iter().flat_map(|input| &input.trace.catalog().pools);
        let names = pools.map(|pool| format!("{} on {}", pool.name, pool.device));
        let names = names.sorted().dedup().join(", ");
        let path = inputs.first().map_or(Path::new(""), |input| &input.path).display();
        match &*names {
            "" => anyhow!("{path} has no pool at all"),
            _ => anyhow!("no pool in {path} matches the options; it has {names}"),
        }
    }

    /// Analyses it, showing progress.
    pub fn profile(&self) -> Profile<'_> {
        let processes = self.trace.catalog().process_ids();
        let bar =
            output::progress("Replaying", processes.map(|id| self.trace.event_count(id)).sum());
        let mut profile = Profile::with_progress(&*self.trace, &|events| bar.inc(events));
        floodmark_whatif::recommend_changes(&*self.trace, &mut profile);
        profile
    }
}

/// Looks only into plain files, since reading from a pipe would use its bytes up.
pub fn is_recording(path: &Path) -> bool {
    let mut start = [0; 8];
    let read = |mut file: File| file.read_exact(&mut start);
    path.is_file() && File::open(path).and_then(read).is_ok() && Header::recognises(&start)
}

/// Whether a recorder on this machine holds its lock.
pub fn is_being_written(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(WouldBlock)))
}

fn open_recording(path: &Path) -> Result<Box<dyn Trace>> {
    let open = || Recording::open(path, &mut *crate::symbols::for_recording(path));
    // Over a network, a growing file's length can run ahead of its bytes, and it can be replaced.
    let may_pass = [ErrorKind::UnexpectedEof, ErrorKind::StaleNetworkFileHandle];
    for _ in 0..MAX_RETRIES {
        match open() {
            Err(OpenError::Io(error)) if may_pass.contains(&error.kind()) => thread::sleep(PAUSE),
            opened => return Ok(Box::new(opened?)),
        }
    }
    Ok(Box::new(open()?))
}

fn read(source: Source<'_>) -> Result<Box<dyn Trace>> {
    if !Header::recognises(source.head()) {
        return Ok(source.import()?);
    }
    // A recording is read more than once, so one that is piped or compressed needs a copy.
    let mut copy = tempfile::NamedTempFile::new().context("cannot make a temporary copy")?;
    io::copy(&mut source.into_reader(), &mut copy)?;
    open_recording(copy.path())
}

/// A folder's files in order, and those of them that are recordings.
pub fn list_folder(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    // A hidden file is a copy that a killed `floodmark run` was making.
    let shown =
        entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let files = shown.map(fs::DirEntry::path).filter(|path| path.is_file()).sorted().collect_vec();

    let is_named_so = |path: &Path| path.extension().is_some_and(|extension| extension == "fmk");
    let recordings = files.iter().filter(|path| is_named_so(path) || is_recording(path));
    let recordings = recordings.cloned().collect();
    Ok((files, recordings))
}

/// A folder's recordings or, where it has none, its other profiles, such as one for each rank.
fn visit_folder(folder: &Path, visit: &mut Visit<'_>) -> Result<Vec<Problem>> {
    let (files, recordings) = list_folder(folder)?;
    let wanted = if recordings.is_empty() { &files } else { &recordings };
    let is_other_file = |error: &anyhow::Error| {
        use ImportError::{NotAProfile, PickledCode};
        recordings.is_empty()
            && matches!(error.downcast_ref(), Some(NotAProfile(_) | PickledCode(_)))
    };
    let (mut unreadable, mut skipped) = (Vec::new(), Vec::new());
    for path in wanted {
        match Input::open(path) {
            Ok(input) => visit(input, wanted.len() == 1)?,
            Err(error) if is_other_file(&error) => skipped.push(path),
            Err(error) => unreadable.push(error),
        }
    }
    if unreadable.len() + skipped.len() == wanted.len() {
        return Err(unreadable.into_iter().next().unwrap_or_else(|| {
            anyhow!(
                "{} holds no recording; make one with `floodmark run -- COMMAND`",
                folder.display()
            )
        }));
    }
    let named = |paths: &[&PathBuf]| {
        Some(format!("{} in all, {} first", paths.len(), paths.first()?.display()))
    };
    if let Some(skipped) = named(&skipped) {
        output::warning(format!("skipped files that are not profiles: {skipped}"));
    }
    // They may be exports of the recordings, which would then count twice.
    let others = files.iter().filter(|path| wanted.binary_search(path).is_err());
    let others = others.filter(|path| Source::open(path).is_ok_and(|it| it.seems_a_profile()));
    let others = named(&others.collect_vec()).map(|others| {
        Problem::warning(format!(
            "only the recordings in {} were opened; name its other profiles to open them: {others}",
            folder.display()
        ))
    });
    Ok(unreadable.iter().map(|error| Problem::loss(format!("{error:#}"))).chain(others).collect())
}
