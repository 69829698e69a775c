//! Files on their way into a sandbox.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;
use sha2::{Digest, Sha256};
use skep_shared::text;
use tar::{EntryType, Header};

const IGNORE_FILE: &str = ".harborignore";

/// The contents of one folder, by their relative paths.
#[derive(Clone, Debug, Default)]
pub struct Bundle(BTreeMap<PathBuf, Item>);

#[derive(Clone, Debug)]
enum Item {
    Folder { mode: u32 },
    File { source: PathBuf, mode: u32 },
    Bytes { bytes: Vec<u8>, mode: u32 },
}

impl Bundle {
    /// What is in `folder`, less what its `.harborignore` files name. A link stands for what it
    /// leads to, which must be inside `task`.
    pub fn of_folder(folder: &Path, task: &Path) -> Result<Self, String> {
        let mut walk = WalkBuilder::new(folder);
        walk.standard_filters(false).follow_links(true).add_custom_ignore_filename(IGNORE_FILE);
        let mut items = BTreeMap::new();
        for entry in walk.build() {
            let path = entry.map_err(|error| error.to_string())?.into_path();
            let source = resolve(&path, task)?;
            let metadata = source.metadata().map_err(at(&path))?;
            // Whoever the commands run as can read them.
            let runs = metadata.is_dir() || metadata.permissions().mode() & 0o100 != 0;
            let mode = if runs { 0o755 } else { 0o644 };
            let item = match metadata.file_type() {
                kind if kind.is_dir() => Item::Folder { mode },
                kind if kind.is_file() => Item::File { source, mode },
                _ => return Err(format!("{} is neither a file nor a folder", path.display())),
            };
            if path != folder && !path.ends_with(IGNORE_FILE) {
                items.insert(path.strip_prefix(folder).unwrap_or(&path).to_owned(), item);
            }
        }
        Ok(Self(items))
    }

    /// Files with these texts. One that starts with `#!` can be run.
    pub fn of_texts(texts: BTreeMap<String, String>) -> Result<Self, String> {
        skep_tree::pack_texts(&texts, io::sink()).map_err(|error| error.to_string())?;
        let item = |(name, text): (String, String)| {
            let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
            (name.into(), Item::Bytes { bytes: text.into_bytes(), mode })
        };
        Ok(Self(texts.into_iter().map(item).collect()))
    }

    /// Empty folders that every user can write to.
    pub fn of_open_folders(names: &[&str]) -> Self {
        Self(names.iter().map(|name| (name.into(), Item::Folder { mode: 0o777 })).collect())
    }

    /// Makes the file `name` one that can be run, even if it was saved on Windows.
    pub fn make_runnable(&mut self, name: &str) -> io::Result<()> {
        let Some(Item::File { source, .. }) = self.0.get(Path::new(name)) else {
            return Err(io::Error::other("there is no such file"));
        };
        let mut bytes = fs::read(source)?;
        let first_line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if first_line.ends_with(b"\r") || !first_line.first().is_none_or(u8::is_ascii) {
            bytes = text::decode(&bytes).into_bytes();
        }
        self.0.insert(name.into(), Item::Bytes { bytes, mode: 0o755 });
        Ok(())
    }

    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes it as a tar archive, with every entry dated `mtime`.
    pub fn pack(&self, out: impl Write, mtime: u64) -> io::Result<()> {
        let mut tar = tar::Builder::new(out);
        for (path, item) in &self.0 {
            let header = |kind, mode, size| {
                let mut header = Header::new_gnu();
                header.set_entry_type(kind);
                header.set_mode(mode);
                header.set_size(size);
                header.set_mtime(mtime);
                header.set_uid(0);
                header.set_gid(0);
                header
            };
            match item {
                Item::Folder { mode } => {
                    tar.append_data(&mut header(EntryType::Directory, *mode, 0), path, io::empty())
                }
                Item::File { source, mode } => File::open(source).and_then(|file| {
                    let size = file.metadata()?.len();
                    tar.append_data(&mut header(EntryType::Regular, *mode, size), path, file)
                }),
                Item::Bytes { bytes, mode } => {
                    let mut header = header(EntryType::Regular, *mode, bytes.len() as u64);
                    tar.append_data(&mut header, path, &bytes[..])
                }
            }
            .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        }
        tar.finish()
    }

    /// Adds its names, modes and contents to `hash`.
    pub(crate) fn digest(&self, hash: &mut Sha256) -> Result<(), String> {
        hash.update(self.0.len().to_le_bytes());
        self.pack(hash, 0).map_err(|error| error.to_string())
    }
}

/// What `path` leads to, which must be inside `task`: no task can ask for the host's other files.
pub(super) fn resolve(path: &Path, task: &Path) -> Result<PathBuf, String> {
    let real = path.canonicalize().map_err(at(path))?;
    if !real.starts_with(task.canonicalize().map_err(at(task))?) {
        return Err(format!("{} is a link out of the task's folder", path.display()));
    }
    Ok(real)
}

fn at(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}
