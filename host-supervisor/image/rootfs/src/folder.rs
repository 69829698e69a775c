//! A folder of the host as a tree, in which no link can lead out of it.

use std::{
    fs, io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::Path,
};

use crate::{Content, Kind, Meta, Rootfs, at, content::Place};

/// Whether a path of the folder is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Yes.
    Take,
    /// No, but something below it may be.
    Search,
    /// No, and nothing below it.
    Skip,
}

impl Rootfs {
    /// What `judge` takes of `folder`, by paths relative to that. All of it belongs to root.
    pub fn of_folder(folder: &Path, judge: &dyn Fn(&Path) -> Verdict) -> io::Result<Self> {
        let mut tree = Self::default();
        tree.take_below(folder, Path::new(""), judge).map(|()| tree)
    }

    fn take_below(
        &mut self,
        folder: &Path,
        below: &Path,
        judge: &dyn Fn(&Path) -> Verdict,
    ) -> io::Result<()> {
        for entry in fs::read_dir(folder).map_err(at(folder.as_os_str().as_bytes()))? {
            let entry = entry?;
            let (whole, path) = (entry.path(), below.join(entry.file_name()));
            let (verdict, bytes) = (judge(&path), path.as_os_str().as_bytes());
            if verdict == Verdict::Skip {
                continue;
            }
            let found = entry.metadata().map_err(at(bytes))?;
            let (mode, mtime) = ((found.mode() & 0o7777) as u16, found.mtime().try_into());
            let meta = Meta { mode, owner: (0, 0), mtime: mtime.unwrap_or_default() };
            if found.is_dir() {
                if verdict == Verdict::Take {
                    let id = self.folder(bytes, Meta::FOLDER).map_err(at(bytes))?;
                    self.restyle(id, meta);
                }
                self.take_below(&whole, &path, judge)?;
            } else if verdict == Verdict::Take && found.is_symlink() {
                let target = fs::read_link(&whole)?.into_os_string().into_vec();
                self.put(bytes, meta, Kind::Link(target.into()))?;
            } else if verdict == Verdict::Take && found.is_file() {
                let content = Content { size: found.len(), place: Place::Host(whole) };
                self.put(bytes, meta, Kind::File(content))?;
            }
        }
        Ok(())
    }
}
