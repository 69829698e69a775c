//! Uploads and downloads. Each has a thread of its own, which takes on the caller's rights.

use std::{
    fs::{File, Permissions},
    io::{self, BufReader, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    thread,
};

use rustix::{
    fs::OFlags,
    io::Errno,
    thread::{CapabilitySet, capabilities, set_capabilities},
};
use skep_shared::{
    call::{Failure, FromCall, Transfer},
    limits::STREAM_CHUNK,
};
use tokio::sync::oneshot;

use super::{Link, Runner, failure, link::Input};
use crate::files::{Draft, follow_links, open};

pub async fn run(
    runner: &Runner,
    transfer: Transfer,
    link: Link,
    work: fn(&Path, &Transfer, Link) -> io::Result<()>,
) -> Result<(), Failure> {
    let (user, path) =
        (runner.user(transfer.user.as_deref())?, runner.workspace.join(&transfer.path));
    let (subject, (report, done)) = (path.display().to_string(), oneshot::channel());
    let act = move || {
        user.map_or(Ok(()), |user| user.assume())?;
        if transfer.strict {
            heed_permissions()?;
        }
        work(&path, &transfer, link)
    };
    // The thread cannot get its rights back, so it must not come from a pool.
    let done = async {
        thread::Builder::new().spawn(move || report.send(act()))?;
        done.await.map_err(io::Error::other)?
    };
    done.await.map_err(|error| failure(subject, &error))
}

pub fn upload(path: &Path, transfer: &Transfer, link: Link) -> io::Result<()> {
    let Link { mut input, output, .. } = link;
    output.tell_blocking(FromCall::Started)?;
    if transfer.tar {
        unpack(path, transfer.owners, &mut input)?;
        // Only the end of the input shows that the archive was whole.
        return io::copy(&mut input, &mut io::sink()).map(drop);
    }
    if transfer.path.ends_with('/') {
        return Err(Errno::ISDIR.into());
    }
    store(path, transfer.mode, input)
}

pub fn download(path: &Path, transfer: &Transfer, link: Link) -> io::Result<()> {
    let file = if transfer.tar { open::folder(path)?.into() } else { open::file(path)? };
    link.output.tell_blocking(FromCall::Started)?;
    let mut output = BufWriter::with_capacity(STREAM_CHUNK, link.output);
    if transfer.tar {
        pack(path, &mut output)?;
    } else {
        io::copy(&mut &file, &mut output)?;
    }
    output.flush()
}

fn heed_permissions() -> Result<(), Errno> {
    let mut held = capabilities(None)?;
    held.effective -= CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
    set_capabilities(None, held)
}

/// An upload that breaks off leaves the old content, wherever a draft can take the file's place.
fn store(path: &Path, mode: Option<u32>, input: Input) -> io::Result<()> {
    let fill = |mut file: &File| {
        io::copy(&mut BufReader::with_capacity(STREAM_CHUNK, input), &mut file)?;
        mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode)))
    };
    let (folder, name) = follow_links(path)?;
    let draft = match open::regular(&folder, name.as_ref(), OFlags::WRONLY) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Draft::new(folder)?,
        old => {
            let old = old?;
            let Some(draft) = Draft::like(&old, folder) else {
                return old.set_len(0).and_then(|()| fill(&old));
            };
            draft
        }
    };
    fill(draft.file())?;
    draft.publish(&name)
}

fn unpack(folder: &Path, owners: bool, input: &mut Input) -> io::Result<()> {
    open::folder_or_create(folder)?;
    let mut archive = tar::Archive::new(input);
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(owners);
    let place = |mut entry: tar::Entry<'_, _>| match entry.unpack_in(folder)? {
        true => Ok(()),
        false => Err(io::Error::other(format!("{:?} leads out of the folder", entry.path()?))),
    };
    // Folders come last, so that a read-only one can be filled. A link to one stays a link.
    let mut folders = Vec::new();
    for entry in archive.entries()? {
        let entry = entry?;
        let target = folder.join(entry.path()?);
        if !entry.header().entry_type().is_dir() {
            place(entry)?;
        } else if !(target.components().as_path().is_symlink() && target.is_dir()) {
            folders.push(entry);
        }
    }
    folders.into_iter().rev().try_for_each(place)
}

/// Leaves out pipes, sockets and devices, and what is in `/proc` and other mounts.
fn pack(folder: &Path, output: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    archive.sparse(false);
    let walk = walkdir::WalkDir::new(folder).min_depth(1).same_file_system(true);
    for entry in walk.sort_by_file_name() {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type());
        if kind.is_file() || kind.is_dir() || kind.is_symlink() {
            let name = path.strip_prefix(folder).unwrap_or(path);
            let named = |error: io::Error| {
                io::Error::new(error.kind(), format!("{}: {error}", name.display()))
            };
            archive.append_path_with_name(path, name).map_err(named)?;
        }
    }
    archive.finish()
}
