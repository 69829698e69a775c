//! Where a file's bytes are.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::Arc,
};

use rustix::fs::{Mode, OFlags};

use crate::{invalid, squashfs::Packed};

/// The bytes of a regular file. They are read only when they are needed.
#[derive(Clone, Debug)]
pub struct Content {
    pub(crate) size: u64,
    pub(crate) place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Memory(Arc<[u8]>),
    /// In this file, from this offset.
    Within(Arc<File>, u64),
    Host(PathBuf),
    Packed(Arc<Packed>),
}

impl From<&[u8]> for Content {
    fn from(bytes: &[u8]) -> Self {
        Self { size: bytes.len() as u64, place: Place::Memory(bytes.into()) }
    }
}

impl Content {
    /// The `size` bytes of `file` from `offset` on.
    pub fn within(file: Arc<File>, offset: u64, size: u64) -> Self {
        Self { size, place: Place::Within(file, offset) }
    }

    /// How many there are.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// A reader of exactly [`size`](Self::size) bytes.
    pub fn open(&self) -> io::Result<impl Read + Send + use<>> {
        let source: Box<dyn Read + Send> = match &self.place {
            Place::Memory(bytes) => Box::new(io::Cursor::new(Arc::clone(bytes))),
            Place::Within(file, offset) => Box::new(At(Arc::clone(file), *offset)),
            Place::Host(path) => {
                // It may have become a link or a pipe since its folder was listed.
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let opened = rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from);
                Box::new(File::from(
                    opened.map_err(crate::at(path.as_os_str().as_encoded_bytes()))?,
                ))
            }
            Place::Packed(packed) => Box::new(Packed::open(Arc::clone(packed))),
        };
        Ok(Exactly(source.take(self.size)))
    }

    /// All of them, unless there are more than `cap`.
    pub fn read(&self, cap: u64) -> io::Result<Vec<u8>> {
        if self.size > cap {
            return Err(invalid(format!("it is larger than {cap} bytes")));
        }
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.open()?.read_to_end(&mut bytes).map(|_| bytes)
    }
}

/// Reads a file that others read too, and so has a position of its own.
struct At(Arc<File>, u64);

impl Read for At {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&read| self.1 += read as u64)
    }
}

struct Exactly<R>(io::Take<R>);

impl<R: Read> Read for Exactly<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => Err(invalid("a file is cut short")),
            read => Ok(read),
        }
    }
}
