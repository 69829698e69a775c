//! System calls that need a wrapper. All of the program's `unsafe` is here.

pub mod btrfs;
pub mod fanotify;
pub mod mount;
pub mod process;
pub mod random;

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
};

/// A path that leads to whatever `fd` is open on.
pub fn path_to(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Turns the C convention for failure into a result.
fn check(returned: libc::c_int) -> io::Result<libc::c_int> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}
