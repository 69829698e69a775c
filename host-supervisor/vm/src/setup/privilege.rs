//! How a build gets to act as root, which installing Debian's packages takes.

use std::{
    io,
    path::Path,
    process::{Command, Stdio},
};

use crate::confine;

const OWN_NAMESPACE: [&str; 2] = ["--map-root-user", "--mount"];

/// The ways to act as root, best first.
#[derive(Clone, Copy, Debug)]
pub enum Privilege {
    /// The recipe installs no packages.
    Unneeded,
    /// Root, with its mounts kept in a namespace.
    Root,
    /// Root in a container that may not mount.
    ContainedRoot,
    /// A user namespace that maps this user alone. It needs no entry in `/etc/subuid`, works under
    /// a private home folder, and leaves only files that this user can remove.
    OwnNamespace,
    /// mmdebstrap's own namespace. Ubuntu's AppArmor policy can grant that where it refuses ours.
    SubordinateIds,
}

impl Privilege {
    /// The best way that works here.
    pub fn best() -> Self {
        match rustix::process::geteuid().is_root() {
            true if can_unshare(&["--mount"]) => Self::Root,
            true => Self::ContainedRoot,
            false if can_unshare(&OWN_NAMESPACE) => Self::OwnNamespace,
            false => Self::SubordinateIds,
        }
    }

    /// A shell with this privilege, which keeps its temporary files in `scratch` if it can.
    pub fn shell(self, scratch: &Path) -> io::Result<Command> {
        let mut shell = Command::new("bash");
        if let Self::OwnNamespace = self {
            shell = Command::new("unshare");
            shell.args(OWN_NAMESPACE).arg("bash");
            confine::pretend_to_chown(&mut shell)?;
        }
        let name = match self {
            Self::Unneeded => "none",
            Self::Root => "root",
            Self::ContainedRoot => "contained-root",
            Self::OwnNamespace => "own-namespace",
            Self::SubordinateIds => "subordinate-ids",
        };
        // Subordinate users may be unable to enter the cache.
        let temporary = if let Self::SubordinateIds = self { "/var/tmp".as_ref() } else { scratch };
        shell.env("ROOT_PRIVILEGE", name).env("TMPDIR", temporary);
        Ok(shell)
    }

    /// What to do after a failure that this way is likely to have caused.
    pub fn remedy(self) -> Option<&'static str> {
        matches!(self, Self::SubordinateIds).then_some(
            "This machine restricts user namespaces, which building the image without root needs. \
             On Ubuntu, allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0` \
             and run `skep setup` again; you can turn the setting back on afterwards. Elsewhere, \
             run `skep setup` as root with SKEP_CACHE set to a folder that you can read.",
        )
    }
}

fn can_unshare(options: &[&str]) -> bool {
    let status = Command::new("unshare").args(options).arg("true").stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}
