//! Ties an ephemeral sandbox to the life of a process, by a lock that the kernel takes back.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use skep_shared::id::TaskId;

use super::{Home, sync_parent};
use crate::{Error, error::AtPath};

/// The duty to remove a sandbox. Dropped without being [ended](Self::end), it lapses, and the next
/// supervisor that looks takes it up.
#[derive(Debug)]
pub(crate) struct Lease {
    pub task: TaskId,
    path: PathBuf,
    _lock: File,
}

impl Home {
    pub(crate) fn lease(&self, task: TaskId) -> Result<Lease, Error> {
        let path = self.0.join("leases").join(task.to_string());
        // Locked before it has its name, so that it never looks lapsed.
        let take = || -> io::Result<File> {
            let file = tempfile::NamedTempFile::new_in(self.0.join("leases"))?;
            file.as_file().lock()?;
            let file = file.persist(&path)?;
            sync_parent(&path).map(|()| file)
        };
        Ok(Lease { task, _lock: take().at(&path)?, path })
    }

    pub(crate) fn lapsed_leases(&self) -> Vec<Lease> {
        let entries = fs::read_dir(self.0.join("leases")).into_iter().flatten().flatten();
        let take = |entry: fs::DirEntry| {
            let (task, path) = (entry.file_name().to_str()?.parse().ok()?, entry.path());
            let file = File::options().append(true).open(&path).ok()?;
            file.try_lock().ok().map(|()| Lease { task, path, _lock: file })
        };
        entries.filter_map(take).collect()
    }
}

impl Lease {
    pub(crate) fn end(self) {
        fs::remove_file(&self.path).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_lapses_when_its_holder_lets_go_without_ending_it() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::open(folder.path()).unwrap();
        let [_held, ended, dropped] =
            [1, 2, 3].map(|id| home.lease(TaskId::from_bits(id)).unwrap());
        ended.end();
        drop(dropped);
        let lapsed: Vec<_> = home.lapsed_leases().iter().map(|lease| lease.task).collect();
        assert_eq!(lapsed, [TaskId::from_bits(3)]);
    }
}
