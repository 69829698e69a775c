//! The folder of snapshots. A snapshot appears whole, by a rename, so readers take no lock.
//!
//! ```text
//! KEY.snapshot    its time of change is that of its last use
//! KEY.failed      making it failed at this time
//! draft           written by whoever has locked the folder
//! draft.disk      the blank disk of that one's VM
//! ```

use std::{
    cmp::Reverse,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

/// How many files stay. Those that were used longest ago go.
const KEPT: usize = 6;

/// How long a failure keeps others from trying the same.
const RESPITE: Duration = Duration::from_secs(3600);

const DRAFT: &str = "draft";

/// The place of one snapshot.
#[derive(Debug)]
pub struct Place(PathBuf);

/// The right to make a snapshot, which one process has at a time for all of the folder.
#[derive(Debug)]
pub struct Draft {
    pub file: File,
    path: PathBuf,
    _lock: File,
}

impl Place {
    pub fn new(folder: &Path, key: &str) -> Self {
        Self(folder.join(format!("{key}.snapshot")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn open(&self) -> io::Result<File> {
        let file = File::open(&self.0)?;
        // The cache may be read-only.
        file.set_modified(SystemTime::now()).ok();
        Ok(file)
    }

    /// Begins a snapshot. Unless it `insists`, there is none while another is being made, or soon
    /// after a failure.
    pub fn draft(&self, insists: bool) -> io::Result<Option<Draft>> {
        let folder = self.0.with_file_name("");
        fs::create_dir_all(&folder)?;
        let lock = File::open(&folder)?;
        let failed = self.failure().metadata().and_then(|file| file.modified());
        if insists {
            lock.lock()?;
        } else if failed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < RESPITE))
            || lock.try_lock().is_err()
        {
            return Ok(None);
        }
        let path = folder.join(DRAFT);
        Ok(Some(Draft { file: File::create(&path)?, path, _lock: lock }))
    }

    /// Puts the draft in this place. It is not synced, since its checksum tells of a torn write.
    pub fn publish(&self, draft: Draft) -> io::Result<()> {
        fs::remove_file(draft.disk()).ok();
        fs::rename(&draft.path, &self.0)?;
        fs::remove_file(self.failure()).ok();
        self.evict()
    }

    pub fn note_failure(&self) {
        fs::write(self.failure(), "").and_then(|()| self.evict()).ok();
    }

    fn failure(&self) -> PathBuf {
        self.0.with_extension("failed")
    }

    fn evict(&self) -> io::Result<()> {
        let entries = fs::read_dir(self.0.with_file_name(""))?.flatten();
        let mut files: Vec<_> = entries
            .filter_map(|file| Some((Reverse(file.metadata().ok()?.modified().ok()?), file.path())))
            .collect();
        files.sort();
        files.into_iter().skip(KEPT).try_for_each(|(_, path)| fs::remove_file(path))
    }
}

impl Draft {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Not in memory, because Firecracker's jailer can be given only a file that has a name.
    pub fn disk(&self) -> PathBuf {
        self.path.with_extension("disk")
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
        fs::remove_file(self.disk()).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_snapshot_that_was_used_longest_ago_makes_room() {
        let folder = tempfile::tempdir().unwrap();
        let places =
            Vec::from_iter((0..=KEPT).map(|key| Place::new(folder.path(), &key.to_string())));
        for (age, place) in places.iter().take(KEPT).enumerate() {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(age as u64);
            File::create(place.path()).unwrap().set_modified(time).unwrap();
        }
        places[0].open().unwrap();
        places[KEPT].publish(places[KEPT].draft(true).unwrap().unwrap()).unwrap();
        let gone = (0..=KEPT).filter(|&key| !places[key].path().exists());
        assert_eq!(Vec::from_iter(gone), [1]);
    }

    #[test]
    fn one_is_made_at_a_time_and_not_again_soon_after_a_failure() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|key| Place::new(folder.path(), key));
        let draft = first.draft(false).unwrap().unwrap();
        assert!(second.draft(false).unwrap().is_none());
        drop(draft);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

        first.note_failure();
        assert!(first.draft(false).unwrap().is_none());
        assert!(first.draft(true).unwrap().is_some());
    }
}
