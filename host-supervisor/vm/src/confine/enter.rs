//! What a child does to itself between `fork` and `exec`. Nothing here allocates or takes a lock.
#![allow(unsafe_code)]

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use rustix::{
    io::FdFlags,
    process::{self, Pid, Resource, Rlimit, Signal},
    thread::{self, CapabilitySet, CapabilitySets},
};
use seccompiler::BpfProgram;

use super::syscalls;

/// All that the child needs, made ready by its parent.
pub struct Plan {
    pub parent: Pid,
    pub passed: Vec<OwnedFd>,
    pub folder: Option<OwnedFd>,
    pub user: Option<u32>,
    /// The supplementary groups of `user`.
    pub groups: Vec<libc::gid_t>,
    pub ruleset: Option<OwnedFd>,
    /// A limit on descriptors, below the most that the host allows.
    pub max_files: Option<u64>,
    pub filter: BpfProgram,
}

/// Has `command` carry out `plan` before it runs.
pub fn before_exec(command: &mut Command, plan: Plan) {
    // SAFETY: `enter` makes only system calls, which are safe after a fork.
    unsafe { command.pre_exec(move || enter(&plan)) };
}

/// Lets `command` install packages in a namespace that maps one user, where `chown` would fail.
pub fn pretend_to_chown(command: &mut Command) -> io::Result<()> {
    let filter = syscalls::ignoring_chown()?;
    // SAFETY: `install` makes only system calls, which are safe after a fork.
    unsafe { command.pre_exec(move || install(&filter)) };
    Ok(())
}

fn enter(plan: &Plan) -> io::Result<()> {
    // Away from the terminal, and so from its Ctrl-C: the supervisor decides how a task ends.
    process::setsid()?;
    if let Some(folder) = &plan.folder {
        process::fchdir(folder)?;
    }
    keep_only(&plan.passed)?;

    forbid_core_files()?;
    // Each of the guest's connections is a descriptor.
    let most = process::getrlimit(Resource::Nofile).maximum.into_iter().chain(plan.max_files).min();
    process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();

    if let Some(id) = plan.user {
        become_user(id, &plan.groups)?;
    }
    let none = CapabilitySet::empty();
    let none = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, none)?;
    thread::set_no_new_privs(true)?;

    // After the change of user, which clears it. The parent may have died before it was set.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(plan.parent) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }

    if let Some(ruleset) = &plan.ruleset {
        // SAFETY: the call takes a descriptor and flags, and touches no memory.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
    }
    install(&plan.filter)
}

/// A core file would hold the guest's memory.
pub fn forbid_core_files() -> io::Result<()> {
    Ok(process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
}

/// Closes on `exec` all that the supervisor itself inherited, and keeps `passed` open.
fn keep_only(passed: &[OwnedFd]) -> io::Result<()> {
    // SAFETY: the call only sets a flag on descriptors. Linux before 5.11 refuses it, and then
    // only those that the supervisor was started with stay open.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(passed.iter().try_for_each(|fd| rustix::io::fcntl_setfd(fd, FdFlags::empty()))?)
}

fn become_user(id: u32, groups: &[libc::gid_t]) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of `groups`; the other calls take numbers.
    unsafe {
        check(libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()))?;
        check(libc::syscall(libc::SYS_setresgid, id, id, id))?;
        check(libc::syscall(libc::SYS_setresuid, id, id, id))
    }
}

pub fn install(filter: &BpfProgram) -> io::Result<()> {
    seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error())
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
