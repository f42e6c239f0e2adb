//! Reads source files. A recording may come from anyone, so what it names is only a hint: text is
//! read from the folders that the user has allowed, and only from files that are source code.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

const MAX_FILE_BYTES: u64 = 8 << 20;
const EXTENSIONS: &[&str] = &[
    "c", "c++", "cc", "cpp", "cu", "cuh", "cxx", "f", "f90", "go", "h", "hh", "hip", "hpp", "hxx",
    "inl", "jl", "m", "mm", "pxi", "py", "pyx", "rs", "swift", "zig",
];

/// Where source text may be read from.
#[derive(Clone, Debug, Default)]
pub struct SourceFolders {
    working: Option<PathBuf>,
    named: Vec<PathBuf>,
}

pub(crate) struct SourceFile {
    pub path: PathBuf,
    pub text: String,
    pub modified: Option<SystemTime>,
}

impl SourceFolders {
    /// Allows the files that a recording names under the working folder. The root of the file
    /// system is no project's folder, though containers often start there.
    pub fn allow_working(&mut self, folder: &Path) {
        self.working = folder.canonicalize().ok().filter(|folder| folder.parent().is_some());
    }

    /// Allows a folder that the user named. It may be a copy of one that had another path.
    pub fn allow(&mut self, folder: &Path) -> std::io::Result<()> {
        fs::read_dir(folder)?;
        self.named.push(folder.canonicalize()?);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.working.is_none() && self.named.is_empty()
    }

    pub(crate) fn read(&self, recorded: &str) -> Option<SourceFile> {
        let recorded = PathBuf::from(recorded.replace('\\', "/"));
        let as_recorded = self.working.iter().chain(&self.named).map(|it| (it, it.join(&recorded)));
        // The longest end of the path that exists is the likeliest to be the same file.
        let parts = Vec::from_iter(recorded.components());
        let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_));
        let ends = (0..parts.len()).map(|at| &parts[at..]).filter(|end| end.iter().all(is_name));
        let moved = ends.flat_map(|end| {
            self.named.iter().map(move |it| (it, it.join(PathBuf::from_iter(end))))
        });
        as_recorded.chain(moved).find_map(|(folder, path)| read_within(folder, &path))
    }
}

/// Judges the path that links and `..` lead to, and not the one that was given.
fn read_within(folder: &Path, path: &Path) -> Option<SourceFile> {
    let path = path.canonicalize().ok()?;
    let mut parts = path.strip_prefix(folder).ok()?.iter();
    let extension = path.extension()?.to_str()?.to_lowercase();
    if parts.any(|part| part.as_encoded_bytes().starts_with(b"."))
        || !EXTENSIONS.contains(&&*extension)
    {
        return None;
    }
    let metadata = path.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
    let text =
        String::from_utf8_lossy(&fs::read(&path).ok()?).trim_start_matches('\u{feff}').into();
    Some(SourceFile { path, text, modified: metadata.modified().ok() })
}
