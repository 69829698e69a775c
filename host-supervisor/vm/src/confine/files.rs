//! The files that a confined process can open, as a Landlock ruleset.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};

/// The newest that was tried. An older kernel enforces the part that it knows.
const VERSION: ABI = ABI::V9;

/// What it takes to start a program.
const SYSTEM: [&str; 7] =
    ["/bin", "/etc/ld.so.cache", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64"];

/// Refuses every file but those that were allowed, and signals and sockets to the outside.
#[derive(Debug)]
pub struct Files(RulesetCreated);

impl Files {
    pub fn new() -> io::Result<Self> {
        let ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(VERSION))
            .and_then(|ruleset| ruleset.scope(Scope::from_all(VERSION)))
            .and_then(Ruleset::create);
        let mut files = Self(ruleset.map_err(io::Error::other)?);
        for path in SYSTEM {
            files.allow_reading(path.as_ref());
        }
        Ok(files)
    }

    /// A rule that cannot be added only leaves the process with less.
    pub fn allow_reading(&mut self, path: &Path) {
        if let Ok(path) = PathFd::new(path) {
            self.allow(path, AccessFs::from_read(VERSION)).ok();
        }
    }

    pub fn allow_writing(&mut self, path: &Path) -> io::Result<()> {
        let access = AccessFs::ReadFile | AccessFs::WriteFile;
        self.allow(PathFd::new(path).map_err(io::Error::other)?, access)
    }

    pub fn allow_device(&mut self, path: &Path) -> io::Result<()> {
        let access = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev;
        self.allow(PathFd::new(path).map_err(io::Error::other)?, access)
    }

    pub fn allow_sockets(&mut self, folder: BorrowedFd<'_>) -> io::Result<()> {
        self.allow(folder, AccessFs::MakeSock | AccessFs::RemoveFile | AccessFs::ResolveUnix)
    }

    /// The ruleset, unless this kernel has no Landlock.
    pub fn into_ruleset(self) -> Option<OwnedFd> {
        self.0.into()
    }

    fn allow(&mut self, file: impl AsFd, access: BitFlags<AccessFs>) -> io::Result<()> {
        (&mut self.0).add_rule(PathBeneath::new(file, access)).map(drop).map_err(io::Error::other)
    }
}

pub fn has_landlock() -> bool {
    Files::new().is_ok_and(|files| files.into_ruleset().is_some())
}
