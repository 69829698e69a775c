//! Makes a task's input from a user's folder, or from texts.

use std::{
    collections::BTreeMap,
    io::{ErrorKind, Write},
    path::Path,
    time::SystemTime,
};

use ignore::gitignore::Gitignore;
use rustix::fs::{self, Access, AtFlags};

use super::{Caps, Summary, Totals, write::Writer};
use crate::{
    Error, Omissions, Reason, RelPath, Result, Tree, git,
    ignored::{IgnoreFiles, Secrets, patterns},
    node::{Kind, Located, Node},
    path::native,
};

/// What to take from a folder.
#[derive(Clone, Debug, Default)]
pub struct PackOptions {
    /// Patterns, as in a `.gitignore`, of paths that go in although a rule leaves them out.
    pub include: Vec<String>,
    /// Takes ignored files and secrets too.
    pub everything: bool,
    /// The most to take.
    pub caps: Caps,
}

/// Writes the folder `dir` as a tar, without what its ignore files name and without secrets.
pub fn pack(dir: &Path, options: &PackOptions, out: impl Write) -> Result<Summary> {
    let tree = Tree::open(dir)?;
    let mut rules = Rules::new(&tree, options)?;
    let mut writer = Writer::new(out, options.caps);
    let mut omitted = Omissions::default();
    tree.walk(&RelPath::default(), |path, node| {
        let reason = match rules.judge(path, node)? {
            None if node.is_folder() && !is_listable(&tree, path)? => Reason::Unreadable,
            None => match writer.add(&tree, path, node) {
                Err(error) if is_unreadable(&error) => Reason::Unreadable,
                added => return added.map(|()| true),
            },
            Some(reason) => reason,
        };
        if !rules.is_inside_excluded(path) {
            omitted.add(path, reason);
        }
        Ok(node.is_folder() && rules.may_take_from(path) && is_listable(&tree, path)?)
    })?;
    Ok(Summary { totals: writer.finish()?, omitted })
}

/// Writes `files`, a map of path to text, as a tar. Every path is checked first.
pub fn pack_texts(files: &BTreeMap<String, String>, out: impl Write) -> Result<Totals> {
    let invalid = |path: String, problem| Err(Error::Path { path, problem });
    let mut texts = BTreeMap::new();
    for (name, text) in files {
        let path = RelPath::new(name)?;
        if path.is_root() || name.ends_with('/') {
            return invalid(name.clone(), "names no file");
        } else if texts.insert(path, text).is_some() {
            return invalid(name.clone(), "is given twice");
        }
    }
    if let Some(path) = texts.keys().find(|path| path.subtree(&texts).nth(1).is_some()) {
        return invalid(path.to_string(), "is given as both a file and a folder");
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    let mut writer = Writer::new(out, Caps::default());
    for (path, text) in texts {
        let node = Node::new(Kind::File { size: text.len() as u64, shared: None }, 0o644, now);
        writer.add_bytes(&path, &node, text.as_bytes())?;
    }
    writer.finish()
}

/// Decides what is left out. It is asked about paths in order.
struct Rules<'a> {
    tree: &'a Tree,
    everything: bool,
    include: Gitignore,
    secrets: Secrets,
    skepignore: IgnoreFiles<'a>,
    gitignore: IgnoreFiles<'a>,
    /// The folders above the current path that a rule names, outermost first.
    excluded: Vec<(RelPath, Reason)>,
}

impl<'a> Rules<'a> {
    fn new(tree: &'a Tree, options: &PackOptions) -> Result<Self> {
        Ok(Self {
            tree,
            everything: options.everything,
            include: patterns(options.include.iter().map(String::as_str), false)?,
            secrets: Secrets::new()?,
            skepignore: IgnoreFiles::skep(tree),
            gitignore: IgnoreFiles::git(tree),
            excluded: Vec::new(),
        })
    }

    fn judge(&mut self, path: &RelPath, node: &Node) -> Result<Option<Reason>> {
        self.excluded.retain(|(folder, _)| path.starts_with(folder));
        let (name, is_folder) = (native(path.as_bytes()), node.is_folder());
        if matches!(node.kind, Kind::Pipe | Kind::Special) {
            return Ok(Some(Reason::Special));
        }
        if self.everything || self.include.matched_path_or_any_parents(name, is_folder).is_ignore()
        {
            return Ok(None);
        }
        let inherited = self.excluded.last().map(|(_, reason)| *reason);
        let reason = match inherited {
            Some(Reason::Skepignore | Reason::Secret) => return Ok(inherited),
            // Rules for working files must not take a branch or a pack out of a repository.
            _ if git::is_internal(&path.parent()) => return Ok(inherited),
            _ if self.skepignore.names(path, is_folder)? => Reason::Skepignore,
            _ if self.secrets.holds(Located { source: self.tree, path, node }) => Reason::Secret,
            None if git::is_internal(path) || !self.gitignore.names(path, is_folder)? => {
                return Ok(None);
            }
            _ => Reason::Gitignore,
        };
        if is_folder {
            self.excluded.push((path.clone(), reason));
        }
        let tracked = reason == Reason::Gitignore && !is_folder && self.gitignore.tracks(path);
        Ok((!tracked).then_some(reason))
    }

    fn is_inside_excluded(&self, path: &RelPath) -> bool {
        self.excluded.first().is_some_and(|(folder, _)| folder != path)
    }

    /// Whether something below a folder that is left out could still go in.
    fn may_take_from(&self, folder: &RelPath) -> bool {
        !self.include.is_empty() || self.gitignore.tracks(folder)
    }
}

fn is_listable(tree: &Tree, path: &RelPath) -> Result<bool> {
    let access = Access::READ_OK | Access::EXEC_OK;
    Ok(fs::accessat(tree.folder_of(path)?, path.name(), access, AtFlags::empty()).is_ok())
}

fn is_unreadable(error: &Error) -> bool {
    matches!(error, Error::Io { action: "read", cause, .. } if cause.kind() == ErrorKind::PermissionDenied)
}
