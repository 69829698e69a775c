//! `write_file`, and replacing a file's content so that a failure leaves the old content whole.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, MetadataExt, fchown},
        },
    },
    path::Path,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, XattrFlags},
    io::Errno,
};
use serde::Deserialize;
use skep_shared::conversation::ToolResult;

use super::open;
use crate::{
    Context,
    error::{At, Error},
    escape,
};

/// As many links in a row as the kernel follows.
const MAX_LINKS: usize = 40;

/// The kernel's cap on an extended attribute, and on the list of their names.
const XATTR_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
pub struct Arguments {
    file_path: String,
    content: String,
}

pub fn write(context: &Context, arguments: Arguments) -> Result<ToolResult, Error> {
    if arguments.file_path.ends_with('/') {
        return Err(Error::Call("`file_path` ends in /, so it names a folder".to_owned()));
    }
    let path = context.locate(&arguments.file_path);
    save(&path, arguments.content.as_bytes()).at(&path)?;
    let bytes = arguments.content.len();
    Ok(ToolResult::ok(format!("Wrote {bytes} bytes to {}", escape::path(&path))))
}

/// Gives the file at `path` this content. Its links, mode, owner and attributes stay.
pub fn save(path: &Path, content: &[u8]) -> io::Result<()> {
    save_with(path, |mut file| file.write_all(content))
}

fn save_with(path: &Path, fill: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    let (folder, name) = follow_links(path)?;
    let old = match open::regular(&folder, name.as_ref(), OFlags::RDONLY) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        old => Some(old?),
    };
    let draft = Draft::new(folder.try_clone()?)?;
    fill(draft.file())?;
    let Some(old) = old else { return draft.publish(&name) };

    // A rename would part a file from its other names, and cannot replace a mount point. Those are
    // overwritten, now that the draft has shown that there is room.
    if old.metadata()?.nlink() == 1 {
        copy_attributes(&old, draft.file())?;
        match draft.publish(&name) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            published => return published,
        }
    } else {
        drop(draft);
    }
    overwrite(&open::regular(&folder, name.as_ref(), OFlags::WRONLY)?, &old, fill)
}

fn overwrite(
    mut file: &File,
    old: &File,
    fill: impl Fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    let before = open::read_whole(old)?;
    if let Err(error) = fill(file) {
        file.set_len(before.len() as u64)?;
        file.write_all_at(&before, 0)?;
        return Err(error);
    }
    let length = io::Seek::stream_position(&mut file)?;
    file.set_len(length)
}

/// The folder and name that `path` finally leads to. The file itself need not exist.
pub fn follow_links(path: &Path) -> io::Result<(OwnedFd, OsString)> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
        let folder = open::folder_or_create(parent)?;
        match rustix::fs::readlinkat(&folder, name, []) {
            Ok(target) => path = parent.join(OsStr::from_bytes(target.as_bytes())),
            Err(Errno::INVAL | Errno::NOENT) => return Ok((folder, name.to_owned())),
            Err(error) => return Err(error.into()),
        }
    }
    Err(open::bad_links())
}

fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    // The owner goes first, because changing it clears the set-id bits.
    fchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    to.set_permissions(metadata.permissions())?;

    // An attribute that cannot be copied is no reason to refuse the write.
    let (mut names, mut value) = (vec![0; XATTR_BYTES], vec![0; XATTR_BYTES]);
    let length = rustix::fs::flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = rustix::fs::fgetxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], XattrFlags::empty());
        }
    }
    Ok(())
}

/// A new file that is deleted unless it is published.
pub struct Draft {
    folder: OwnedFd,
    file: File,
    /// `None` once published.
    name: Option<String>,
}

impl Draft {
    pub fn new(folder: OwnedFd) -> io::Result<Self> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        for number in 0..u16::MAX {
            let name = format!(".skep-write-{number}");
            match rustix::fs::openat(&folder, &name, flags, Mode::from(0o666)) {
                Err(Errno::EXIST) => {}
                file => return Ok(Self { file: file?.into(), folder, name: Some(name) }),
            }
        }
        Err(Errno::EXIST.into())
    }

    /// One that can take the place of `old`, unless that has other names, or this user cannot make
    /// such a file in `folder`.
    pub fn like(old: &File, folder: OwnedFd) -> Option<Self> {
        old.metadata().ok().filter(|metadata| metadata.nlink() == 1)?;
        Self::new(folder).ok().filter(|draft| copy_attributes(old, &draft.file).is_ok())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Puts it in the place of `target`, in one step.
    pub fn publish(mut self, target: &OsStr) -> io::Result<()> {
        if let Some(name) = &self.name {
            rustix::fs::renameat(&self.folder, name, &self.folder, target)?;
        }
        self.name = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = rustix::fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, fs};

    use skep_shared::outcome::Limit;

    use super::*;
    use crate::Called;

    fn fill_the_disk(mut file: &File) -> io::Result<()> {
        file.write_all(b"half of the new")?;
        Err(Errno::NOSPC.into())
    }

    #[test]
    fn a_full_disk_leaves_the_old_content_and_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let called = Called::from(save_with(&path, fill_the_disk).at(&path).unwrap_err());
        assert_eq!(called.limit.unwrap().limit, Limit::Disk);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_failed_overwrite_of_a_hard_link_is_undone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        fs::hard_link(&path, folder.path().join("other")).unwrap();
        let drafted = Cell::new(false);
        let fill = |file: &File| if drafted.replace(true) { fill_the_disk(file) } else { Ok(()) };
        assert_eq!(save_with(&path, fill).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read(&path).unwrap(), b"old");
    }
}
