//! The socket filters by which a SYN waits for the host's verdict.
#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use libc::{
    BPF_ABS, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W,
    SKF_AD_MARK, SKF_AD_OFF, c_int, sock_filter,
};

/// On all that the tap sends.
const MARK: u32 = 1;

const SYN: u32 = 0x02;
const ACK: u32 = 0x10;
const TCP_FLAGS: u32 = 13;
const IP_DESTINATION: u32 = 16;

const LOAD_MARK: sock_filter = step(BPF_LD | BPF_W | BPF_ABS, (SKF_AD_OFF + SKF_AD_MARK) as u32);
const KEEP: sock_filter = step(BPF_RET, u32::MAX);
const DROP: sock_filter = step(BPF_RET, 0);

/// Drops a SYN that has no mark. It sees a packet from its TCP header on.
const LISTENER: [sock_filter; 6] = [
    step(BPF_LD | BPF_B | BPF_ABS, TCP_FLAGS),
    branch(BPF_JSET, SYN, 0, 2),
    LOAD_MARK,
    branch(BPF_JEQ, MARK, 0, 1),
    KEEP,
    DROP,
];

/// Keeps just the SYNs that the listener drops. It sees a packet from its IP header on.
const TAP: [sock_filter; 10] = [
    step(BPF_LD | BPF_B | BPF_ABS, IP_DESTINATION),
    branch(BPF_JEQ, 127, 7, 0),
    step(BPF_LDX | BPF_B | BPF_MSH, 0),
    step(BPF_LD | BPF_B | BPF_IND, TCP_FLAGS),
    branch(BPF_JSET, ACK, 4, 0),
    branch(BPF_JSET, SYN, 0, 3),
    LOAD_MARK,
    branch(BPF_JEQ, MARK, 1, 0),
    KEEP,
    DROP,
];

const fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `jt` steps if the test holds, and `jf` if not.
const fn branch(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { jt, jf, ..step(BPF_JMP | test, k) }
}

/// Has `listener` accept only those SYNs that were read from `tap` and written back to it.
pub fn hold_syns(listener: BorrowedFd<'_>, tap: BorrowedFd<'_>) -> io::Result<()> {
    attach(listener, &LISTENER)?;
    attach(tap, &TAP)?;
    set_option(tap, libc::SOL_SOCKET, libc::SO_MARK, &MARK)?;
    set_option(tap, libc::IPPROTO_IP, libc::IP_HDRINCL, &1)
}

fn attach(socket: BorrowedFd<'_>, steps: &[sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_ptr().cast_mut() };
    set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)
}

fn set_option<T>(socket: BorrowedFd<'_>, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (pointer, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the pointer and the size are those of `value`, which the kernel only reads.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
