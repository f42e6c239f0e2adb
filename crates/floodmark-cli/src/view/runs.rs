//! Opens the paths of `view`, and of an export of its page.

use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Result};
use floodmark_format::Problem;
use floodmark_view::{Cache, Run, Source, SourceFolders};

use crate::input::Input;

const CACHE_BYTES: u64 = 4 << 30;

/// What one path holds.
pub struct OpenPath {
    path: PathBuf,
    pub inputs: Vec<Input>,
    pub problems: Vec<Problem>,
}

pub fn open(paths: &[PathBuf]) -> Result<Vec<OpenPath>> {
    let open = |path: &PathBuf| {
        let mut inputs = Vec::new();
        let problems = Input::each(slice::from_ref(path), &mut |input, _| {
            inputs.push(input);
            Ok(())
        })?;
        Ok(OpenPath { path: path.clone(), inputs, problems })
    };
    paths.iter().map(open).collect()
}

/// A file goes by its own name, unless another has the same.
pub fn runs<'a>(opened: &'a [OpenPath]) -> Vec<Run<'a>> {
    let names =
        Vec::from_iter(opened.iter().flat_map(|it| &it.inputs).map(|it| it.path.file_name()));
    let source = |input: &'a Input| {
        let Input { path, trace } = input;
        let own = path
            .file_name()
            .filter(|&own| names.iter().filter(|&&it| it == Some(own)).count() == 1);
        let mut source =
            Source::new(own.map_or(&**path, Path::new).display().to_string(), &**trace);
        (source.path, source.rank) = (Some(path.clone()), input.named_rank());
        source
    };
    let runs = opened.iter().map(|it| Run {
        name: it.path.display().to_string(),
        sources: it.inputs.iter().map(source).collect(),
        problems: it.problems.clone(),
    });
    runs.collect()
}

pub fn cache() -> Option<Cache> {
    Some(Cache::new(crate::cache::folder()?.join("views"), CACHE_BYTES))
}

pub fn source_folders(named: &[PathBuf]) -> Result<SourceFolders> {
    let mut folders = SourceFolders::default();
    for folder in named {
        let failure = || format!("--source needs a folder, and cannot read {}", folder.display());
        folders.allow(folder).with_context(failure)?;
    }
    Ok(folders)
}
