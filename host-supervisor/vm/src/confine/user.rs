//! The user that confined processes run as when Skep itself runs as root.

use std::{fs, io, os::unix::fs::chown, path::Path};

/// Also its group. Debian and systemd give this id to nobody, and containers map it. The id of
/// `nobody` itself would let every daemon that runs under it read a guest's memory.
const JAILED: u32 = 65533;

/// The id to switch to, if this process is root and may take it.
pub fn to_become() -> Option<u32> {
    let mapped = |file| fs::read_to_string(file).map_or(true, |map| maps(&map, JAILED));
    let possible = rustix::process::geteuid().is_root()
        && ["/proc/self/uid_map", "/proc/self/gid_map"].into_iter().all(mapped)
        && rustix::thread::capabilities(None).is_ok_and(|held| {
            use rustix::thread::CapabilitySet as Can;
            held.effective.contains(Can::SETUID | Can::SETGID | Can::CHOWN | Can::DAC_OVERRIDE)
        });
    possible.then_some(JAILED)
}

/// Makes a file the property of confined processes.
pub fn hand_over(path: &Path) -> io::Result<()> {
    to_become().map_or(Ok(()), |id| chown(path, Some(id), Some(id)))
}

/// Whether a user namespace's map has this id.
fn maps(map: &str, id: u32) -> bool {
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&id.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_of_one_user_has_no_second_id() {
        assert!(maps("         0          0 4294967295\n", JAILED));
        assert!(maps("0 1000 1\n1 100000 65536\n", JAILED));
        assert!(!maps("0 1000 1\n", JAILED));
    }
}
