//! Files that are treated apart: caches, secrets, and what ignore files name.

use std::{cell::OnceCell, collections::HashMap};

use bstr::ByteSlice;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use skep_shared::text;

use crate::{
    Error, RelPath, Result, Tree,
    error::Context,
    git::Staged,
    node::{Located, Source},
    path::native,
};

const MAX_IGNORE_FILE: u64 = 1 << 20;

/// Environment and key files, as lines of a `.gitignore`. Case does not matter.
const SECRETS: &str = ".env .env.* *.env .envrc !.env.example !.env.sample !.env.template \
    !.env.dist *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore id_rsa* id_dsa* id_ecdsa* id_ed25519* \
    !id_*.pub .ssh/ .gnupg/ .aws/ .kube/ .netrc .npmrc .pypirc .pgpass .git-credentials";

/// Whether `path` is something that a tool writes in passing and can write again.
pub(crate) fn is_cache(path: &RelPath) -> bool {
    const NAMES: [&[u8]; 10] = [
        b"__pycache__",
        b".pytest_cache",
        b".mypy_cache",
        b".ruff_cache",
        b".hypothesis",
        b".tox",
        b".nox",
        b".coverage",
        b".eslintcache",
        b".parcel-cache",
    ];
    path.names().any(|name| NAMES.contains(&name))
}

/// Recognises environment and key files.
pub(crate) struct Secrets(Gitignore);

impl Secrets {
    pub fn new() -> Result<Self> {
        patterns(SECRETS.split_whitespace(), true).map(Self)
    }

    pub fn holds(&self, file: Located<'_>) -> bool {
        if file.node.size().is_some() && file.path.name().to_ascii_lowercase().ends_with(b".pem") {
            // Certificates share this extension with keys.
            let is_public =
                |text: Vec<u8>| text.contains_str("-----BEGIN") && !text.contains_str("PRIVATE");
            return !file.text().is_ok_and(|text| text.is_some_and(is_public));
        }
        self.0.matched(native(file.path.as_bytes()), file.node.is_folder()).is_ignore()
    }
}

/// Compiles lines in the syntax of a `.gitignore`.
pub(crate) fn patterns<'a>(
    mut lines: impl Iterator<Item = &'a str>,
    any_case: bool,
) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    let mut build = || {
        builder.case_insensitive(any_case)?;
        lines.try_for_each(|line| {
            // In an ignore file `./x` matches nothing, but on a command line it means `/x`.
            let line = line.strip_prefix("./").map_or(line.to_owned(), |rest| format!("/{rest}"));
            builder.add_line(None, &line).map(drop)
        })?;
        builder.build()
    };
    build().map_err(|error| Error::Pattern(error.to_string()))
}

/// The ignore files of one name in a tree, each read when it is first needed.
pub(crate) struct IgnoreFiles<'a> {
    tree: &'a Tree,
    name: &'static str,
    by_folder: HashMap<RelPath, Option<Box<Gitignore>>>,
    /// Set for git's rules, which do not apply to what git tracks.
    tracked: Option<OnceCell<Staged>>,
}

impl<'a> IgnoreFiles<'a> {
    pub fn git(tree: &'a Tree) -> Self {
        Self { tree, name: ".gitignore", by_folder: HashMap::new(), tracked: Some(OnceCell::new()) }
    }

    pub fn skep(tree: &'a Tree) -> Self {
        Self { tree, name: ".skepignore", by_folder: HashMap::new(), tracked: None }
    }

    /// Whether `path` or one of its folders is named, and git does not track it.
    pub fn ignores(&mut self, path: &RelPath, is_folder: bool) -> Result<bool> {
        let mut named = self.names(path, is_folder)?;
        for folder in path.ancestors() {
            named = named || self.names(&folder, true)?;
        }
        Ok(named && !self.tracks(path))
    }

    /// Whether a rule names `path` itself. The nearest file that mentions it decides.
    pub fn names(&mut self, path: &RelPath, is_folder: bool) -> Result<bool> {
        for folder in path.ancestors().rev().chain([RelPath::default()]) {
            if !self.by_folder.contains_key(&folder) {
                self.by_folder.insert(folder.clone(), self.read(&folder)?);
            }
            if let Some(rules) = &self.by_folder[&folder] {
                let verdict = rules.matched(native(path.below(&folder)), is_folder);
                if !verdict.is_none() {
                    return Ok(verdict.is_ignore());
                }
            }
        }
        Ok(false)
    }

    /// Whether the repository at the root tracks `path`, or something below it.
    pub fn tracks(&self, path: &RelPath) -> bool {
        let read = || Staged::read(self.tree, &RelPath::new(".git/index").ok()?);
        let tracked = self.tracked.as_ref();
        tracked.is_some_and(|staged| staged.get_or_init(|| read().unwrap_or_default()).tracks(path))
    }

    fn read(&self, folder: &RelPath) -> Result<Option<Box<Gitignore>>> {
        let exclude = (folder.is_root() && self.tracked.is_some()).then_some(".git/info/exclude");
        let mut lines = String::new();
        for name in exclude.into_iter().chain([self.name]) {
            let path = folder.join(name)?;
            if self.tree.node(&path)?.is_some_and(|node| node.size().is_some()) {
                let bytes = self.tree.content(&path)?.bytes(MAX_IGNORE_FILE).to("read", &path)?;
                let bytes = bytes.ok_or_else(|| std::io::Error::other("it is larger than 1 MiB"));
                lines += &(text::decode(&bytes.to("read", &path)?) + "\n");
            }
        }
        if lines.is_empty() {
            return Ok(None);
        }
        let mut rules = GitignoreBuilder::new(".");
        for line in lines.lines() {
            // As in git, a pattern that cannot be read matches nothing.
            let _ = rules.add_line(None, line);
        }
        let rules = rules.build().map_err(std::io::Error::other);
        Ok(Some(Box::new(rules.to("read", folder.join(self.name)?)?)))
    }
}
