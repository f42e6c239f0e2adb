//! Chooses the folder. The target is not trusted, so each path is walked from its root, one name
//! at a time, and no link is followed.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, StatVfsMountFlags, fstat, fstatvfs, mkdirat, openat};
use rustix::io::Errno;

use super::TargetFolder;
use super::user::User;
use crate::Error;
use crate::process::Process;

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

impl TargetFolder {
    pub(crate) fn find(process: &Process) -> Result<Self, Error> {
        let user = User::of(&process.status()?);
        let root = rustix::fs::open(process.file("root"), FOLDER, Mode::empty())
            .map_err(|errno| process.failed_to("open the root folder of")(errno.into()))?;
        // A container's volumes are often world-writable, but have no other user to exploit that.
        let has_other_users = process.shares("ns/mnt");
        let name = format!("floodmark-{}", user.uid);
        let mut tried = Vec::new();
        for parent in candidates(process) {
            let open =
                || make_private(&walk(&root, &parent, &user, has_other_users)?, &name, &user);
            match user.act(open) {
                Ok(handle) => return Ok(Self { handle, path: parent.join(name), user }),
                Err(error) => tried.push(format!("{parent:?}: {error}")),
            }
        }
        Err(Error::NoFolder { pid: process.pid, tried: tried.join("; ") })
    }
}

fn candidates(process: &Process) -> impl Iterator<Item = PathBuf> {
    let link = |name| fs::read_link(process.file(name)).ok();
    let working_folder = link("cwd")
        .zip(link("root"))
        .and_then(|(folder, root)| Some(Path::new("/").join(folder.strip_prefix(root).ok()?)));
    let usual = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
    let chosen = process.variable("TMPDIR").filter(|path| path.is_absolute());
    chosen.into_iter().chain(usual).chain(working_folder)
}

fn walk(root: &OwnedFd, path: &Path, user: &User, has_other_users: bool) -> io::Result<OwnedFd> {
    let owners = [0, user.uid, fstat(root)?.st_uid];
    let mut folder = root.try_clone()?;
    for component in path.components() {
        match component {
            Component::RootDir => continue,
            Component::Normal(name) => folder = open_folder(&folder, name)?,
            _ => return Err(io::Error::other("it has `..` in it")),
        }
        // Whoever can rename a folder on the way can have the target load their own library.
        let stat = fstat(&folder)?;
        let mode = Mode::from_raw_mode(stat.st_mode);
        let is_world_writable = mode.contains(Mode::WOTH) && !mode.contains(Mode::SVTX);
        if has_other_users && (is_world_writable || !owners.contains(&stat.st_uid)) {
            return Err(io::Error::other("another user could replace it"));
        }
    }
    Ok(folder)
}

fn open_folder(parent: &OwnedFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()).map_err(|errno| match errno {
        Errno::NOTDIR | Errno::LOOP => io::Error::other("a link or a file is in the way"),
        errno => errno.into(),
    })
}

fn make_private(parent: &OwnedFd, name: &str, user: &User) -> io::Result<OwnedFd> {
    check_file_system(parent)?;
    match mkdirat(parent, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(errno) => return Err(errno.into()),
    }
    let folder = open_folder(parent, name)?;
    let stat = fstat(&folder)?;
    if stat.st_uid != user.uid || (stat.st_mode & 0o777) != Mode::RWXU.bits() {
        return Err(io::Error::other(format!("{name} is not private to its user")));
    }
    Ok(folder)
}

fn check_file_system(folder: &OwnedFd) -> io::Result<()> {
    let stat = fstatvfs(folder)?;
    let problem = match stat.f_flag {
        flags if flags.contains(StatVfsMountFlags::NOEXEC) => "it is mounted noexec",
        flags if flags.contains(StatVfsMountFlags::RDONLY) => "it is read-only",
        _ if stat.f_blocks > 0 && stat.f_bavail == 0 => "it is full",
        _ => return Ok(()),
    };
    Err(io::Error::other(problem))
}
