//! The files under a folder, in order. Links to folders are not followed, so every walk ends.

use std::{
    io,
    path::{Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use walkdir::{DirEntry, WalkDir};

use crate::{
    Context,
    error::{At, Error},
    escape,
    files::open,
};

/// Folders of the kernel's, which hold no one's files.
const VIRTUAL: [&str; 3] = ["/dev", "/proc", "/sys"];

pub struct Walk<'a> {
    context: &'a Context,
    entries: walkdir::IntoIter,
    /// The rules of each folder from the root to the current one.
    rules: Vec<Gitignore>,
    /// The first folder that was left out, and how many were.
    skipped: Option<(PathBuf, usize)>,
}

impl<'a> Walk<'a> {
    /// `root` can be a file, which is then the only one.
    pub fn new(context: &'a Context, root: &Path, max_depth: usize) -> Result<Self, Error> {
        match open::folder(root) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                drop(open::file(root).at(root)?);
            }
            opened => drop(opened.at(root)?),
        }
        let entries = WalkDir::new(root).max_depth(max_depth).sort_by_file_name().into_iter();
        Ok(Self { context, entries, rules: Vec::new(), skipped: None })
    }

    /// The next entry that is not a folder.
    pub fn next_file(&mut self) -> Result<Option<DirEntry>, Error> {
        while let Some(entry) = self.entries.next() {
            self.context.proceed()?;
            match entry {
                Ok(entry) if is_folder(&entry) => self.enter(&entry),
                Ok(entry) => return Ok(Some(entry)),
                Err(error) => self.skip(error.path().unwrap_or(Path::new("?"))),
            }
        }
        Ok(None)
    }

    /// Tells of the folders that were left out, so that no result is missing in silence.
    pub fn notice(&self) -> Option<String> {
        let (first, count) = self.skipped.as_ref()?;
        let first = escape::excerpt(escape::path(first).as_bytes(), 100);
        Some(format!(
            "Skipped {count} git-ignored or unreadable folder(s), such as {first}. \
             Give one as `path` to search it"
        ))
    }

    fn enter(&mut self, folder: &DirEntry) {
        let path = folder.path();
        self.rules.truncate(folder.depth());
        let mut verdicts = self.rules.iter().rev().map(|rules| rules.matched(path, true));
        let ignored = verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore());
        let never = folder.file_name() == ".git" || VIRTUAL.iter().any(|it| path == Path::new(it));
        if ignored {
            self.skip(path);
        }
        if ignored || (never && folder.depth() > 0) {
            self.entries.skip_current_dir();
        } else {
            self.rules.push(rules_of(path).unwrap_or_else(Gitignore::empty));
        }
    }

    fn skip(&mut self, path: &Path) {
        self.skipped.get_or_insert_with(|| (path.to_owned(), 0)).1 += 1;
    }
}

/// The root is followed if it is a link.
fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_dir() || (entry.depth() == 0 && entry.path().is_dir())
}

/// The `ignore` crate's own walker would open the file with no care for what it is.
fn rules_of(folder: &Path) -> Option<Gitignore> {
    let bytes = open::file(&folder.join(".gitignore")).and_then(open::read_whole).ok()?;
    let mut rules = GitignoreBuilder::new(folder);
    for line in skep_shared::text::decode(&bytes).lines() {
        // Git too passes over a line that makes no sense.
        let _ = rules.add_line(None, line);
    }
    rules.build().ok()
}
