//! Starts a program without copying the agent's address space, which is slow under emulation.
//!
//! This is how `posix_spawn` works, with two steps that it lacks: the child joins a cgroup, and
//! gives up the agent's protection from the out-of-memory killer. Until `execve` the child runs in
//! the agent's memory while the calling thread waits, so it must not allocate, lock or unwind.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    io,
    mem::MaybeUninit,
    os::fd::BorrowedFd,
    ptr,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::{self, Pid, WaitOptions},
    stdio,
};

use super::User;

const STACK_BYTES: usize = 64 << 10;

/// A program to start, as the leader of a new session.
pub struct Spawn<'a> {
    pub program: &'a CStr,
    pub arguments: &'a [&'a CStr],
    pub env: &'a [CString],
    pub folder: BorrowedFd<'a>,
    /// Standard input, output and error.
    pub streams: [BorrowedFd<'a>; 3],
    /// Whether those are a terminal, which then controls the session.
    pub terminal: bool,
    /// Root, if none.
    pub user: Option<&'a User>,
}

/// What the two processes share.
struct Child<'a> {
    spawn: &'a Spawn<'a>,
    cgroup: Option<BorrowedFd<'a>>,
    arguments: Vec<*const c_char>,
    env: Vec<*const c_char>,
    failure: Option<Errno>,
}

impl Spawn<'_> {
    /// `cgroup` is the `cgroup.procs` of the cgroup to join.
    pub(super) fn run(&self, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Pid> {
        let mut child = Child {
            spawn: self,
            cgroup,
            arguments: pointers(self.arguments.iter().copied()),
            env: pointers(self.env.iter().map(CString::as_c_str)),
            failure: None,
        };
        // `u128` gives the alignment that a stack needs.
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
        let top = stack.as_mut_ptr_range().end.cast();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;

        // A handler of the agent's must not run in the child.
        let mask = set_signal_mask(&signal_set(libc::sigfillset));
        // SAFETY: `CLONE_VFORK` stops this thread until the child has called `execve` or ended, so
        // `stack` and `child` outlive its use of them, and nothing else touches them meanwhile.
        let pid = unsafe { libc::clone(enter, top, flags, (&raw mut child).cast()) };
        let error = io::Error::last_os_error();
        set_signal_mask(&mask);

        let pid = Pid::from_raw(pid.max(0)).ok_or(error)?;
        if let Some(failure) = child.failure {
            process::waitpid(Some(pid), WaitOptions::empty())?;
            return Err(failure.into());
        }
        Ok(pid)
    }

    /// Runs in the child. These calls neither allocate nor lock.
    fn prepare(&self, cgroup: Option<BorrowedFd<'_>>) -> Result<(), Errno> {
        if let Some(cgroup) = cgroup {
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            let score = rustix::fs::open(c"/proc/self/oom_score_adj", flags, Mode::empty())?;
            rustix::io::write(score, b"0")?;
            rustix::io::write(cgroup, b"0")?;
        }
        process::setsid()?;
        process::fchdir(self.folder)?;
        let [input, output, errors] = self.streams;
        stdio::dup2_stdin(input)?;
        stdio::dup2_stdout(output)?;
        stdio::dup2_stderr(errors)?;
        if self.terminal {
            process::ioctl_tiocsctty(input)?;
        }
        self.user.map_or(Ok(()), User::assume)?;
        // SAFETY: the child has a descriptor table of its own, and uses none of these again.
        unsafe { libc::syscall(libc::SYS_close_range, 3, c_uint::MAX, 0) };
        // An ignored signal, as `SIGPIPE` is in Rust, would stay ignored after `execve`.
        for signal in 1..=libc::SIGSYS {
            // SAFETY: the child has a table of handlers of its own, and the default needs no code.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        set_signal_mask(&signal_set(libc::sigemptyset));
        Ok(())
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `run` passes its `Child`, and is stopped for as long as this function runs.
    let child = unsafe { &mut *child.cast::<Child<'_>>() };
    let failure = child.spawn.prepare(child.cgroup).err().or_else(|| {
        let (arguments, env) = (child.arguments.as_ptr(), child.env.as_ptr());
        // SAFETY: both lists end in null, and point to C strings that `Spawn` borrows.
        unsafe { libc::execve(child.spawn.program.as_ptr(), arguments, env) };
        Errno::from_io_error(&io::Error::last_os_error())
    });
    child.failure = failure;
    127
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

fn signal_set(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `fill` is `sigfillset` or `sigemptyset`, and all zeroes is a valid set to begin with.
    unsafe {
        fill(set.as_mut_ptr());
        set.assume_init()
    }
}

/// Sets this thread's blocked signals, and returns those from before.
fn set_signal_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut before = *mask;
    // SAFETY: both pointers are to valid sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &raw mut before) };
    before
}
