//! How a guest that is booted only to be saved tells that it is ready, and learns that it was
//! restored. No connection outlives a snapshot, so these marks stand at the start of the blank disk
//! that it has in place of a task's.

/// The length of a mark.
pub const MARK: usize = 16;

/// From the host: get ready to be saved.
pub const PARK: &[u8; MARK] = b"skep: park      ";

/// From the host: the same, and let go of the vsock device, which will be replaced.
pub const PARK_UNPLUGGED: &[u8; MARK] = b"skep: unplug    ";

/// From the guest: save me. It goes on when it finds a disk without this mark.
pub const PARKED: &[u8; MARK] = b"skep: parked    ";
