//! Takes over the descriptors that init left open.

#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

use rustix::io::{FdFlags, fcntl_setfd};

use crate::launch::{CGROUP_FD, HOST_FD, INIT_FD};

pub struct Inherited {
    pub host: OwnedFd,
    pub init: OwnedFd,
    pub cgroup: OwnedFd,
}

/// Must be called once, before the process opens anything.
pub fn inherit() -> io::Result<Inherited> {
    Ok(Inherited { host: adopt(HOST_FD)?, init: adopt(INIT_FD)?, cgroup: adopt(CGROUP_FD)? })
}

fn adopt(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the borrow lasts for one `fcntl`, which fails cleanly on a number that is not open.
    fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC)?;
    // SAFETY: it is open, and the process has opened nothing yet, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}
