//! Keeps a full disk usable.
//!
//! On a copy-on-write disk even deleting and saving need room, and a deleted file keeps its space
//! while any snapshot has it. So a reserve file holds room back until the disk fills, and snapshots
//! that no resume needs are deleted once space is short.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use rustix::fs::FallocateFlags;
use skep_shared::id::SnapshotId;

use super::{ROOT, delete, snapshot_path};
use crate::{
    error::{Context, Result},
    sys::btrfs,
};

const MIB: u64 = 1024 * 1024;
const RESERVE_FILE: &str = "/disk/reserve";
/// With less than this, writes fail: btrfs keeps the last few megabytes for its own records.
const FULL: u64 = 8 * MIB;
/// How long to give the kernel, at a time, to free deleted snapshots.
const FREEING_PAUSE: Duration = Duration::from_millis(50);
/// After how many of those pauses, without a gain, the freeing is taken to be over.
const FREEING_PATIENCE: u32 = 4;

/// The disk's room during one turn.
#[derive(Debug, Default)]
pub struct Space(Mutex<Snapshots>);

#[derive(Debug, Default)]
struct Snapshots {
    expendable: BTreeSet<SnapshotId>,
    bases: BTreeSet<SnapshotId>,
}

/// How the disk stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// The reserve is in place.
    Enough,
    /// The disk was found full just now.
    Exhausted,
    /// It lives on the reserve.
    Borrowed,
}

#[derive(Clone, Copy, Debug)]
struct Usage {
    size: u64,
    free: u64,
}

impl Space {
    /// Lets these snapshots go when space is short.
    pub fn expend(&self, snapshots: impl IntoIterator<Item = SnapshotId>) {
        self.snapshots().expendable.extend(snapshots);
    }

    /// Keeps a snapshot whatever else is said of it, because workers stand on it.
    pub fn keep(&self, base: SnapshotId) {
        self.snapshots().bases.insert(base);
    }

    /// Deletes these snapshots now, apart from bases.
    pub fn forget(&self, snapshots: &BTreeSet<SnapshotId>) -> Result<()> {
        let doomed = snapshots - &self.snapshots().bases;
        doomed.into_iter().try_for_each(|id| delete(&snapshot_path(id)))
    }

    /// Frees what should be freed, and spends or restores the reserve. Cheap while there is room.
    pub fn tend(&self) -> Result<Room> {
        let mut usage = Usage::now()?;
        let mut reserved = Path::new(RESERVE_FILE).exists();
        let was_full = usage.free < FULL;
        if was_full && reserved {
            fs::remove_file(RESERVE_FILE).context("release the disk's reserve")?;
            reserved = false;
        }
        if usage.is_short() {
            let doomed = self.snapshots().take_doomed();
            self.forget(&doomed)?;
            if was_full || !doomed.is_empty() {
                usage = await_freeing()?;
            }
        }
        if !reserved && usage.can_reserve() {
            reserved = reserve(usage.reserve());
        }
        Ok(match (was_full, reserved) {
            (true, _) => Room::Exhausted,
            (false, true) => Room::Enough,
            (false, false) => Room::Borrowed,
        })
    }

    fn snapshots(&self) -> MutexGuard<'_, Snapshots> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Snapshots {
    fn take_doomed(&mut self) -> BTreeSet<SnapshotId> {
        &std::mem::take(&mut self.expendable) - &self.bases
    }
}

impl Usage {
    fn now() -> Result<Self> {
        let disk = rustix::fs::statvfs(ROOT).context("measure the task disk")?;
        Ok(Self { size: disk.f_blocks * disk.f_frsize, free: disk.f_bavail * disk.f_frsize })
    }

    fn reserve(self) -> u64 {
        (self.size / 16).clamp(2 * FULL, 64 * MIB)
    }

    fn is_short(self) -> bool {
        self.free < self.size / 4
    }

    /// Only with room to spare, or the disk would be full again at once.
    fn can_reserve(self) -> bool {
        self.free > 2 * self.reserve() + FULL
    }
}

/// Whether a layer is so large that a full disk is its agent's doing.
pub fn is_to_blame(layer: &Path) -> bool {
    let files = walkdir::WalkDir::new(layer).into_iter().flatten();
    let bytes: u64 = files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512)).sum();
    Usage::now().is_ok_and(|usage| bytes > usage.reserve())
}

fn reserve(bytes: u64) -> bool {
    let made = fs::File::create(RESERVE_FILE)
        .is_ok_and(|file| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes).is_ok());
    if !made {
        fs::remove_file(RESERVE_FILE).ok();
    }
    made
}

/// Deleted space comes back in the background, and counts only after the commit that follows.
fn await_freeing() -> Result<Usage> {
    let (mut usage, mut idle) = (Usage::now()?, 0);
    while idle < FREEING_PATIENCE {
        btrfs::sync(Path::new(ROOT)).context("free space on the task disk")?;
        thread::sleep(FREEING_PAUSE);
        let before = std::mem::replace(&mut usage, Usage::now()?);
        idle = if usage.free > before.free + MIB { 0 } else { idle + 1 };
    }
    Ok(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_outlives_being_called_expendable() {
        let space = Space::default();
        space.expend([1, 2, 3].map(SnapshotId));
        space.keep(SnapshotId(2));
        assert_eq!(space.snapshots().take_doomed(), [1, 3].map(SnapshotId).into());
        assert_eq!(space.snapshots().take_doomed(), BTreeSet::new());
    }

    #[test]
    fn a_released_reserve_gives_room_and_is_not_taken_back_at_once() {
        for size in [128 * MIB, 2048 * MIB, 1 << 40] {
            let released = Usage { size, free: FULL + Usage { size, free: 0 }.reserve() };
            assert!(released.reserve() > FULL && !released.can_reserve(), "{size}");
            assert!(Usage { size, free: size / 2 }.can_reserve(), "{size}");
        }
    }
}
