//! The first moments of an agent's process, which starts with all of init's privileges.
//!
//! Its standard input is its link to the host, and its standard output its socket to init. On that
//! socket it sends [`ENTERED`], or else the reason why it could not.

use std::{
    fs,
    io::{self, Write},
    os::fd::{AsFd, IntoRawFd, RawFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, Mode, OFlags},
    mount::OpenTreeFlags,
    stdio,
};
use skep_worker::launch::{CGROUP_FD, HOST_FD, INIT_FD};

use super::{confine::confine, mounts};
use crate::{
    error::{Context, Result},
    sys::process::close_inherited,
};

pub(super) const ENTERED: u8 = 0;

/// What a cell's first process is.
#[derive(Clone, Copy, Debug)]
pub enum Tenant {
    Agent,
    Runner,
}

impl Tenant {
    /// Its first argument. The second is the cgroup of its commands.
    pub(super) fn argument(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Runner => "runner",
        }
    }
}

/// What init passed, if it started this process for a cell.
pub fn requested() -> Option<(Tenant, PathBuf)> {
    let mut arguments = std::env::args_os().skip(1);
    let first = arguments.next()?;
    let tenant = [Tenant::Agent, Tenant::Runner].into_iter().find(|it| first == it.argument());
    tenant.zip(arguments.next().map(PathBuf::from))
}

/// Becomes what `skep_worker::launch` describes, and says whether that worked.
pub fn enter(cgroup: &Path) -> bool {
    let entered = take_descriptors(cgroup).context("set up the agent's descriptors");
    match entered.and_then(|()| lock_in()) {
        Ok(()) => announce().is_ok(),
        Err(error) => {
            writeln!(io::stdout(), "{error}").ok();
            false
        }
    }
}

fn lock_in() -> Result<()> {
    // Unlike `oom_score_adj`, this file sets no floor, which commands could go back down to.
    fs::write("/proc/self/oom_adj", "-17").context("exempt the agent from the OOM killer")?;
    rustix::process::setsid().context("start a session")?;
    mounts::pivot()?;
    confine()
}

fn take_descriptors(cgroup: &Path) -> io::Result<()> {
    close_inherited()?;
    place(stdio::stdin(), HOST_FD)?;
    place(stdio::stdout(), INIT_FD)?;
    let folder = {
        // As the root of a mount that is attached nowhere, the folder has no `..`.
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let mount = rustix::mount::open_tree(CWD, cgroup, flags)?;
        rustix::fs::openat(mount, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?
    };
    place(folder, CGROUP_FD)
}

/// Leaves a copy of `fd` open as `number`, for the agent to take.
fn place(fd: impl AsFd, number: RawFd) -> io::Result<()> {
    let placed = rustix::io::fcntl_dupfd_cloexec(fd, number)?.into_raw_fd();
    if placed == number { Ok(()) } else { Err(io::ErrorKind::AddrInUse.into()) }
}

fn announce() -> io::Result<()> {
    let null = fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::io::write(stdio::stdout(), &[ENTERED])?;
    stdio::dup2_stdin(&null)?;
    Ok(stdio::dup2_stdout(&null)?)
}
