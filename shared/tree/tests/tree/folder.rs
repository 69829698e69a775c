//! Folders to test on, described without the crate under test.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use skep_tree::{Change, Merge, PackOptions, Policy, Scope, Sides, Tree};

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Folder(u32),
    File(u32, bstr::BString),
    Link(PathBuf),
    Special,
}

pub type Listing = BTreeMap<PathBuf, Item>;

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A new folder that `script` has run in.
    pub fn new(script: &str) -> Self {
        let folder = Self::empty();
        folder.sh(script);
        folder
    }

    /// A copy that `script` has run in.
    pub fn fork(&self, script: &str) -> Self {
        Self::new(&format!("cp -a '{}/.' .\n{script}", self.path().display()))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn tree(&self) -> Tree {
        Tree::open(self.path()).unwrap()
    }

    pub fn run(&self, program: &str, arguments: &[&str]) -> Output {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.path()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap_or_else(|| OsString::from("/bin")));
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "T")
                .env(format!("GIT_{role}_EMAIL"), "t@t.test");
        }
        command.env("GIT_CONFIG_NOSYSTEM", "1").output().unwrap()
    }

    /// Runs `script`, which must succeed, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        let output = self.run("sh", &["-ec", &format!("umask 022\n{script}")]);
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path().join(path)).unwrap()
    }

    pub fn stat(&self, path: &str) -> fs::Metadata {
        self.path().join(path).symlink_metadata().unwrap()
    }

    pub fn listing(&self) -> Listing {
        let entries = walkdir::WalkDir::new(self.path()).min_depth(1).into_iter();
        let describe = |entry: walkdir::DirEntry| {
            let (path, kind) = (entry.path(), entry.file_type());
            let mode = entry.metadata().unwrap().mode() & 0o7777;
            let item = match () {
                () if kind.is_dir() => Item::Folder(mode),
                () if kind.is_file() => Item::File(mode, fs::read(path).unwrap().into()),
                () if kind.is_symlink() => Item::Link(path.read_link().unwrap()),
                () => Item::Special,
            };
            (path.strip_prefix(self.path()).unwrap().to_owned(), item)
        };
        entries.map(Result::unwrap).map(describe).collect()
    }

    /// Every path, joined by spaces.
    pub fn names(&self) -> String {
        joined(self.listing().keys().map(|path| path.display()))
    }

    /// For each file, the first of its names.
    pub fn hard_links(&self) -> BTreeMap<PathBuf, PathBuf> {
        let mut first = HashMap::new();
        let link = |path: PathBuf| {
            let inode = self.path().join(&path).symlink_metadata().unwrap().ino();
            (path.clone(), first.entry(inode).or_insert(path).clone())
        };
        self.listing().into_keys().map(link).collect()
    }

    pub fn changes_from(&self, base: &Self) -> Vec<Change> {
        skep_tree::changes(&base.tree(), &self.tree(), Scope::default()).unwrap()
    }

    /// Merges what `theirs` changed into this folder.
    pub fn merge(&self, base: &Self, theirs: &Self, policy: impl Into<Policy>) -> Merge {
        self.try_merge(base, theirs, &theirs.changes_from(base), &policy.into()).unwrap()
    }

    pub fn try_merge(
        &self,
        base: &Self,
        theirs: &Self,
        changes: &[Change],
        policy: &Policy,
    ) -> skep_tree::Result<Merge> {
        let [base, ours, theirs] = &[base, self, theirs].map(Self::tree);
        let sides = Sides { base, ours, theirs, ours_scope: Scope::default() };
        skep_tree::merge(sides, changes, policy)
    }

    pub fn packed(&self) -> Vec<u8> {
        let mut tar = Vec::new();
        skep_tree::pack(self.path(), &PackOptions::default(), &mut tar).unwrap();
        tar
    }
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

/// A script that makes one of everything.
pub const ZOO: &str = r#"
    mkdir -p empty deep/er private; chmod 700 private
    seq 9 > text; seq 3 > deep/er/file; : > nothing; printf '\0\1\2' > binary
    echo run > tool; chmod 755 tool
    ln -s text link; ln -s /nowhere dangling; ln -s deep folder-link
    echo twin > twin1; ln twin1 twin2
    echo odd > "$(printf 'a "b"\n\377\\')"; echo spaced > 'with space'
    long=$(printf 'n%.0s' $(seq 255)); mkdir $long; echo long > $long/$long; ln -s $long/$long far
"#;

/// A script that changes [`ZOO`] in every way.
pub const UPHEAVAL: &str = r#"
    rmdir empty; mkdir -p new/empty; chmod 750 private
    sed -i s/5/five/ text; printf 'no newline' >> 'with space'; rm nothing; : > 'new/no thing'
    chmod 644 tool; ln tool tool2
    rm -r deep; echo flat > deep
    rm link; mkdir link; echo inside > link/file
    ln -sfn elsewhere dangling; rm folder-link; echo real > folder-link
    rm twin2; ln -s twin1 twin2
    echo odder >> "$(printf 'a "b"\n\377\\')"; printf 'é\r\n\351\r\n' > é
"#;

/// An archive with these entries, which no honest program would write.
pub fn forged(entries: &[(u8, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, value) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::new(kind));
        header.set_mode(0o6755);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let (link, data) = if matches!(kind, b'1' | b'2') { (value, "") } else { ("", value) };
        header.set_link_name_literal(link).unwrap();
        header.set_size(data.len() as u64);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}
