//! An `sk_lookup` program that steers connections for every port of every address but loopback to
//! one listener. It comes before the cell's own listeners, and takes no port from them.
#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

// From <linux/bpf.h>.
const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_SOCKMAP: u32 = 15;
const PROG_TYPE_SK_LOOKUP: u32 = 30;
const ATTACH_SK_LOOKUP: u32 = 36;

/// Opcode, destination and source registers, offset, immediate value.
#[repr(C)]
struct Instruction(u8, u8, i16, i32);

fn program(map: RawFd) -> [Instruction; 20] {
    let op =
        |code, to: u8, from: u8, offset, value| Instruction(code, to | from << 4, offset, value);
    [
        op(0xbf, 6, 1, 0, 0),    // r6 = context
        op(0x61, 2, 1, 40, 0),   // r2 = context.local_ip4
        op(0x57, 2, 0, 0, 0xff), // r2 = its first byte
        op(0x15, 2, 0, 14, 127), // if r2 == 127 goto pass
        op(0x62, 10, 0, -4, 0),  // key = 0
        op(0xbf, 2, 10, 0, 0),   // r2 = the stack
        op(0x07, 2, 0, 0, -4),   // r2 = &key
        op(0x18, 1, 1, 0, map),  // r1 = map
        op(0x00, 0, 0, 0, 0),    // (its upper half)
        op(0x85, 0, 0, 0, 1),    // r0 = map_lookup_elem(r1, r2)
        op(0x15, 0, 0, 7, 0),    // if r0 == null goto pass
        op(0xbf, 7, 0, 0, 0),    // r7 = the listener
        op(0xbf, 1, 6, 0, 0),    // r1 = context
        op(0xbf, 2, 7, 0, 0),    // r2 = the listener
        op(0xb7, 3, 0, 0, 0),    // r3 = no flags
        op(0x85, 0, 0, 0, 124),  // sk_assign(r1, r2, r3), which declines UDP and IPv6
        op(0xbf, 1, 7, 0, 0),    // r1 = the listener
        op(0x85, 0, 0, 0, 86),   // sk_release(r1)
        op(0xb7, 0, 0, 0, 1),    // pass: r0 = SK_PASS
        op(0x95, 0, 0, 0, 0),    // return r0
    ]
}

/// Steers the connections of `namespace` to `listener` until the result is closed.
pub fn attach(namespace: BorrowedFd<'_>, listener: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // Type, size of a key, size of a value, entries.
    let map = create(MAP_CREATE, &[MAP_TYPE_SOCKMAP, 4, 4, 1])?;

    let (key, value) = (0_u32, number(&listener));
    let update = [[number(&map), 0], pointer(&raw const key), pointer(&raw const value)];
    bpf(MAP_UPDATE_ELEM, update.as_flattened())?;

    let program = program(map.as_raw_fd());
    let mut load = [[0; 2]; 9];
    load[0] = [PROG_TYPE_SK_LOOKUP, program.len() as u32];
    load[1] = pointer(program.as_ptr());
    load[2] = pointer(c"MIT".as_ptr());
    load[8] = [0, ATTACH_SK_LOOKUP];
    let program = create(PROG_LOAD, load.as_flattened())?;

    create(LINK_CREATE, &[number(&program), number(&namespace), ATTACH_SK_LOOKUP])
}

fn number(fd: &impl AsRawFd) -> u32 {
    fd.as_raw_fd() as u32
}

/// A pointer as two little-endian words.
fn pointer<T>(pointer: *const T) -> [u32; 2] {
    let address = pointer.expose_provenance() as u64;
    [address as u32, (address >> 32) as u32]
}

fn create(command: u32, attributes: &[u32]) -> io::Result<OwnedFd> {
    let fd = bpf(command, attributes)?;
    // SAFETY: each command that is passed here returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// `attributes` is the start of a `union bpf_attr`, whose rest the kernel takes to be zero.
fn bpf(command: u32, attributes: &[u32]) -> io::Result<RawFd> {
    // SAFETY: with these commands, the kernel only reads `attributes` and what they point to.
    match unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as RawFd),
    }
}
