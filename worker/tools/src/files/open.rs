//! Opens paths that the model chose.
//!
//! File tools run inside the agent, which holds descriptors that commands must not reach. So no
//! path may lead through a magic link such as `/proc/self/fd/3`, or to a file such as
//! `/proc/self/mem`. Both checks are on what the kernel opened, so a link cannot race them.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags},
    io::Errno,
};

/// The largest file that a tool holds in memory.
const WHOLE_FILE_BYTES: u64 = 64 << 20;

/// Opens a regular file for reading.
pub fn file(path: &Path) -> io::Result<File> {
    regular(CWD, path, OFlags::RDONLY)
}

/// Opens a regular file, at `path` from `base`.
pub fn regular(base: impl AsFd, path: &Path, access: OFlags) -> io::Result<File> {
    // Without `NONBLOCK`, opening a FIFO waits for its other end.
    let file = confined(base, path, access | OFlags::NONBLOCK | OFlags::NOCTTY)?;
    match FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) {
        FileType::RegularFile => Ok(file.into()),
        FileType::Directory => {
            Err(io::Error::new(io::ErrorKind::IsADirectory, "this is a folder; use ls"))
        }
        _ => Err(io::Error::other("this is a pipe, socket or device, not a file; use execute")),
    }
}

pub fn folder(path: &Path) -> io::Result<OwnedFd> {
    confined(CWD, path, OFlags::RDONLY | OFlags::DIRECTORY)
}

/// Opens a folder, after making it and its parents if need be.
pub fn folder_or_create(path: &Path) -> io::Result<OwnedFd> {
    match (folder(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            match rustix::fs::mkdirat(folder_or_create(parent)?, name, Mode::from(0o777)) {
                Ok(()) | Err(Errno::EXIST) => folder(path),
                Err(error) => Err(error.into()),
            }
        }
        (opened, ..) => opened,
    }
}

/// All that `source` holds, unless that is too much.
pub fn read_whole(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(WHOLE_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > WHOLE_FILE_BYTES {
        let cap = WHOLE_FILE_BYTES >> 20;
        return Err(io::Error::other(format!("the file is over {cap} MiB; use execute")));
    }
    Ok(bytes)
}

fn confined(base: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC;
    match rustix::fs::openat2(base, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS) {
        Ok(opened) if rustix::fs::fstatfs(&opened)?.f_type == PROC_SUPER_MAGIC => {
            Err(io::Error::other("file tools do not open /proc; use execute"))
        }
        Err(Errno::LOOP) => Err(bad_links()),
        opened => Ok(opened?),
    }
}

pub fn bad_links() -> io::Error {
    io::Error::other("its links go round in a circle, or lead through /proc")
}
