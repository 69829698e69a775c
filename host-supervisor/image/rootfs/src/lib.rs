//! Root filesystems, put together without root and without a mount.
//!
//! A [`Rootfs`] is a tree in memory, whose files point at their bytes. No name from a layer ever
//! reaches the host's filesystem, so a hostile layer has nothing to escape from, and any owner or
//! mode can be kept. Devices, sockets and extended attributes are left out: a cell can use none.

mod compression;
mod content;
mod copy;
mod folder;
mod layer;
mod squashfs;
mod tree;

use std::io;

pub use self::{
    compression::decompress,
    content::Content,
    copy::Style,
    folder::Verdict,
    layer::is_archive,
    tree::{Entry, Kind, Meta, Rootfs},
};

/// The input is at fault, and not the machine.
fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Adds to an error the path that it is about.
fn at(path: &[u8]) -> impl FnOnce(io::Error) -> io::Error + '_ {
    move |error| {
        let shown = String::from_utf8_lossy(&path[..path.len().min(300)]);
        io::Error::new(error.kind(), format!("{shown}: {error}"))
    }
}
