//! The user's cache folder.

use std::env;
use std::path::PathBuf;

/// Floodmark's part of it, which may not exist yet or be writable.
pub fn folder() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache =
        cache.or_else(|| Some(env::home_dir().filter(|home| home.is_dir())?.join(".cache")));
    Some(cache?.join("floodmark"))
}
