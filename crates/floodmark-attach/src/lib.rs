//! Makes a running process load a library and call one function. Only the interface exists yet.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(missing_docs)]

use std::ffi::CStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
#[error("attaching is not implemented yet")]
pub struct Error;

pub struct Target;
pub struct TargetFolder;

impl Target {
    pub fn open(_pid: u32) -> Result<Self, Error> {
        Err(Error)
    }
    pub fn has_ended(&self) -> bool {
        true
    }
    pub fn root(&self) -> Option<PathBuf> {
        None
    }
    pub fn is_like_us(&self) -> bool {
        true
    }
    pub fn has_other_seccomp_filter(&self) -> bool {
        false
    }
    pub fn folder(&self) -> Result<TargetFolder, Error> {
        Err(Error)
    }
    pub fn call(
        &self,
        _library: &Path,
        _function: &CStr,
        _argument: &CStr,
    ) -> Result<Duration, Error> {
        Err(Error)
    }
}

impl TargetFolder {
    pub fn install(&self, _name: &str, _bytes: &[u8]) -> Result<PathBuf, Error> {
        Err(Error)
    }
    pub fn create(&self, _name: &str) -> Result<(File, PathBuf), Error> {
        Err(Error)
    }
    pub fn remove(&self, _name: &str) {}
}
