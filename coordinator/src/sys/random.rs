//! The kernel's random number generator.
#![allow(unsafe_code)]

use std::{fs::File, io, os::fd::AsRawFd};

use super::check;

const ADD_ENTROPY: libc::Ioctl = libc::_IOW::<[i32; 2]>(b'R' as u32, 3);
const RESEED: libc::Ioctl = libc::_IO(b'R' as u32, 7);

/// `struct rand_pool_info`.
#[repr(C)]
struct Entropy {
    bits: i32,
    length: i32,
    bytes: [u8; 32],
}

/// Mixes `bytes` in as true entropy, and makes them count at once.
pub fn reseed(bytes: [u8; 32]) -> io::Result<()> {
    let device = File::open("/dev/urandom")?;
    let entropy = Entropy { bits: 256, length: 32, bytes };
    // SAFETY: the kernel reads the two counts and `length` bytes, all within `entropy`.
    check(unsafe { libc::ioctl(device.as_raw_fd(), ADD_ENTROPY, &raw const entropy) })?;
    stir()
}

/// Gives the generator a new key now, from its pool and from the processor's own randomness.
pub fn stir() -> io::Result<()> {
    let device = File::open("/dev/urandom")?;
    // SAFETY: this request takes no argument.
    check(unsafe { libc::ioctl(device.as_raw_fd(), RESEED, 0) }).map(drop)
}
