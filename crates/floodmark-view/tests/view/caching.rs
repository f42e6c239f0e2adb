use std::fs;
use std::path::{Path, PathBuf};

use floodmark_format::{Allocation, Coverage, EventKind, NoSymbols, Recording};
use floodmark_view::{Cache, Options, Progress, Source};
use serde_json::json;
use tempfile::TempDir;

use crate::traces::bytes_of;
use crate::{number, try_ask};

/// A recording of 200 blocks of this size, none of which is freed.
fn write(folder: &TempDir, size: u64) -> PathBuf {
    let block = |n: u64| Allocation { address: n * 4096, size, ..Allocation::default() };
    let steps: Vec<_> = (0..200).map(|n| (0, 1, EventKind::Alloc(block(n)))).collect();
    let path = folder.path().join("run.fmk");
    fs::write(&path, bytes_of(&steps, Coverage::BLOCKS)).unwrap();
    path
}

/// How many events had to be indexed, and the bytes that were live after half of them.
fn open(path: &Path, cache: &Cache) -> (u64, Result<u64, String>) {
    let (trace, progress) = (Recording::open(path, &mut NoSymbols).unwrap(), Progress::default());
    let mut source = Source::new("run".to_owned(), &trace);
    source.path = Some(path.to_owned());
    let mut options = Options::new(&progress);
    (options.cache, options.span_events) = (Some(cache.clone()), 10);
    let query = json!({ "ask": "blocks", "when": { "event": 100 } });
    let answer = try_ask(&crate::open(source, &options), 0, query);
    (progress.done.into_inner(), answer.map(|table| number(&table["whole"]["bytes"])))
}

fn indexes(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_second_opening_indexes_nothing_until_the_file_changes() {
    let folder = TempDir::new().unwrap();
    let (path, cache) = (write(&folder, 3), Cache::new(folder.path().join("cache"), 1 << 20));
    assert_eq!([open(&path, &cache), open(&path, &cache)], [(200, Ok(300)), (0, Ok(300))]);
    write(&folder, 5);
    assert_eq!(open(&path, &cache), (200, Ok(500)));
}

#[test]
fn a_damaged_index_is_never_believed() {
    let folder = TempDir::new().unwrap();
    let (path, cache) = (write(&folder, 3), Cache::new(folder.path().join("cache"), 1 << 20));
    assert_eq!(open(&path, &cache), (200, Ok(300)));
    let [index] = &indexes(&folder.path().join("cache"))[..] else { panic!("not one index") };
    let mut bytes = fs::read(index).unwrap();

    fs::write(index, &bytes[..bytes.len() - 9]).unwrap();
    assert_eq!(open(&path, &cache), (200, Ok(300)));

    let half = bytes.len() / 2;
    bytes[..half].fill(0xff);
    fs::write(index, &bytes).unwrap();
    assert!(open(&path, &cache).1.unwrap_err().contains("damaged"));
    assert_eq!(open(&path, &cache), (200, Ok(300)));
}

#[test]
fn the_cache_keeps_to_its_bound() {
    let folder = TempDir::new().unwrap();
    let stored = folder.path().join("cache");
    assert!(open(&write(&folder, 3), &Cache::new(stored.clone(), 1 << 20)).1.is_ok());
    let one_bytes = fs::metadata(&indexes(&stored)[0]).unwrap().len();
    let cache = Cache::new(stored.clone(), one_bytes * 5 / 2);
    for size in 4..8 {
        assert_eq!(open(&write(&folder, size), &cache), (200, Ok(100 * size)));
    }
    assert_eq!(indexes(&stored).len(), 2);
}

#[test]
fn a_cache_that_cannot_be_written_is_done_without() {
    let folder = TempDir::new().unwrap();
    let path = write(&folder, 3);
    assert_eq!(open(&path, &Cache::new(path.join("under a file"), 1 << 20)), (200, Ok(300)));
}
