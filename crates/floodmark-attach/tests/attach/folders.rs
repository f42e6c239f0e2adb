//! The folder is private, and usable by a target of another user or in other namespaces.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use floodmark_attach::Target;

use crate::support::{AS_NOBODY, Running, Sandbox, assert_fails, is_root};

fn own_folder(sandbox: &Sandbox) -> PathBuf {
    sandbox.path(&format!("floodmark-{}", rustix::process::geteuid().as_raw()))
}

/// Runs the idle program in a mount namespace, where the usual folders are empty and have these
/// mount options. The sandbox stays its working folder, and the path to that may be hidden.
fn start_contained(sandbox: &Sandbox, options: [&str; 3], prefix: &str) -> Running {
    let mounts = ["/tmp", "/var/tmp", "/dev/shm"].iter().zip(options);
    let mounts = mounts.map(|(path, options)| format!("mount -t tmpfs -o {options} none {path};"));
    let script = format!("{} exec {prefix} ./program read", mounts.collect::<String>());
    sandbox.start(&format!("env -u TMPDIR unshare --mount sh -ec '{script}'"))
}

#[test]
fn files_are_replaced_and_never_written_through() {
    let sandbox = Sandbox::with("idle.c");
    let program = sandbox.start("./program read");
    let target = program.target();
    assert!(target.is_like_us() && target.root().is_none());
    let (folder, path) = (target.folder().unwrap(), own_folder(&sandbox));
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o700);

    fs::write(sandbox.path("precious"), "kept").unwrap();
    symlink(sandbox.path("precious"), path.join("library")).unwrap();
    fs::hard_link(sandbox.path("precious"), path.join("recording")).unwrap();
    let library = folder.install("library", b"first").unwrap();
    let (file, recording) = folder.create("recording").unwrap();
    assert_eq!((file.metadata().unwrap().len(), recording), (0, path.join("recording")));
    assert_eq!(fs::read(sandbox.path("precious")).unwrap(), b"kept");

    let inode = || fs::metadata(&library).unwrap().ino();
    let first = inode();
    folder.install("library", b"first").unwrap();
    assert_eq!(inode(), first);
    folder.install("library", b"firs").unwrap();
    assert_eq!(fs::read(&library).unwrap(), b"firs");

    assert_fails(folder.create("../outside"), "cannot write");
    folder.remove("recording");
    assert_eq!(fs::read_dir(path).unwrap().count(), 1);
}

#[test]
fn a_planted_folder_is_passed_over_as_root() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::with("idle.c");
    let program = start_contained(&sandbox, ["rw"; 3], "");
    let (target, root) = (program.target(), program.target().root().unwrap());
    symlink(sandbox.path(""), root.join("tmp/floodmark-0")).unwrap();
    let shared = root.join("var/tmp/floodmark-0");
    fs::create_dir(&shared).unwrap();
    fs::set_permissions(shared, Permissions::from_mode(0o777)).unwrap();
    let (_, path) = target.folder().unwrap().create("file").unwrap();
    assert_eq!(path, Path::new("/dev/shm/floodmark-0/file"));
}

#[test]
fn another_user_in_other_namespaces_as_root() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::with("idle.c");
    // Its TMPDIR is one that only root could write to.
    let prefix = format!("unshare --pid --fork --kill-child {AS_NOBODY} env TMPDIR=/var");
    let mut program = start_contained(&sandbox, ["noexec", "rw", "rw"], &prefix);
    let child = program.proc(&format!("task/{}/children", program.pid()));
    let target = Target::open(child.trim().parse().unwrap()).unwrap();
    assert!(!target.is_like_us());

    let folder = target.folder().unwrap();
    let library = folder.install("probe.so", &fs::read(sandbox.path("probe.so")).unwrap()).unwrap();
    assert_eq!(library, Path::new("/var/tmp/floodmark-65534/probe.so"));
    assert!(target.root().unwrap().join("var/tmp/floodmark-65534/probe.so").exists());
    assert_eq!(folder.create("file").unwrap().0.metadata().unwrap().uid(), 65534);
    assert_fails(target.call(&library, c"where", c"called"), "called on main");
    program.send_line();
    program.ends_with(crate::calls::WOKEN_BY_INPUT);
}

#[test]
fn no_usable_folder_as_root() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::with("idle.c");
    let program = start_contained(&sandbox, ["noexec", "ro", "mode=755"], AS_NOBODY);
    for words in ["\"/tmp\": it is mounted noexec", "read-only", "Permission denied", "TMPDIR"] {
        assert_fails(program.target().folder(), words);
    }
}
