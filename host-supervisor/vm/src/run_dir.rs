//! The folder that holds a VM's sockets, and that does not outlive it.
//!
//! The folder is locked while it is in use. Its owner removes it; if the owner is killed, a janitor
//! process does; and if both are, the next [`sweep`] does.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::{
            fs::{DirBuilderExt, MetadataExt},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use crate::{Error, confine, error::Context};

/// Its input is a pipe that closes when the supervisor dies. Its output is the folder, wherever
/// that has been moved.
const JANITOR: &str =
    r#"trap '' HUP INT TERM; read -r _; exec rm -rf -- "$(readlink -e /proc/$$/fd/1)""#;

/// How long a VM that is on its way out may hold a lock.
const LOCK_TIME: Duration = Duration::from_secs(15);
const LOCK_POLL: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct RunDir {
    path: PathBuf,
    folder: File,
    janitor: Child,
}

impl RunDir {
    /// Makes an empty, private folder.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let path = std::path::absolute(path).cannot("create", path)?;
        let folder = claim(&path)?;
        let janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR, "skep-janitor"])
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            // It shares the lock, so it can never remove the folder of a later VM.
            .stdout(folder.try_clone().cannot("open", &path)?)
            .stderr(Stdio::null())
            .spawn()
            .cannot("start a janitor for", &path)?;
        let run_dir = Self { path, folder, janitor };
        confine::hand_over(&run_dir.path).cannot("hand over", &run_dir.path)?;
        Ok(run_dir)
    }

    /// A path to `name` in the folder that fits a socket's address, however long the real one is.
    pub fn short_path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }
}

impl AsFd for RunDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

impl Drop for RunDir {
    fn drop(&mut self) {
        if let Ok(path) = fs::read_link(format!("/proc/self/fd/{}", self.folder.as_raw_fd()))
            && still_at(&self.folder, &path)
        {
            fs::remove_dir_all(path).ok();
        }
        self.janitor.kill().ok();
        self.janitor.wait().ok();
    }
}

/// Creates and locks the folder, in place of one that a dead VM has left.
fn claim(path: &Path) -> Result<File, Error> {
    loop {
        DirBuilder::new().recursive(true).mode(0o700).create(path).cannot("create", path)?;
        let folder = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            folder => folder.cannot("open", path)?,
        };
        lock(&folder, path)?;
        if !still_at(&folder, path) {
            continue;
        }
        if fs::read_dir(path).cannot("read", path)?.next().is_none() {
            return Ok(folder);
        }
        fs::remove_dir_all(path).cannot("empty", path)?;
    }
}

/// Whoever held the lock before may have removed the folder.
fn still_at(folder: &File, path: &Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    let (open, named) = (folder.metadata().map(identity), path.metadata().map(identity));
    matches!((open, named), (Ok(open), Ok(named)) if open == named)
}

/// Locks `file` until every process that shares the descriptor has closed it.
pub(crate) fn lock(file: &File, path: &Path) -> Result<(), Error> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_TIME => {
                thread::sleep(LOCK_POLL);
            }
            Err(TryLockError::WouldBlock) => return Err(Error::InUse(path.into())),
            result => return result.cannot("lock", path),
        }
    }
}

/// Removes those run folders directly under `parent` whose VM is gone.
pub fn sweep(parent: &Path) {
    for path in fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Ok(folder) = File::open(&path)
            && folder.try_lock().is_ok()
            && still_at(&folder, &path)
        {
            fs::remove_dir_all(&path).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_sweep_takes_dead_folders_and_leaves_live_ones() {
        let parent = tempfile::tempdir().unwrap();
        let live = RunDir::create(&parent.path().join("live")).unwrap();
        fs::create_dir_all(parent.path().join("dead/inner")).unwrap();
        sweep(parent.path());
        assert!(live.path.exists() && !parent.path().join("dead").exists());

        drop(live);
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    }

    #[test]
    fn the_janitor_removes_the_folder_when_its_pipe_closes() {
        let parent = tempfile::tempdir().unwrap();
        let mut run_dir = RunDir::create(&parent.path().join("run")).unwrap();
        fs::write(run_dir.short_path("socket"), "").unwrap();
        drop(run_dir.janitor.stdin.take());
        run_dir.janitor.wait().unwrap();
        assert!(!run_dir.path.exists());
    }

    #[test]
    fn a_folder_that_was_moved_is_removed_all_the_same() {
        let parent = tempfile::tempdir().unwrap();
        let [owned, mut orphaned] = ["owned", "orphaned"].map(|name| {
            let run_dir = RunDir::create(&parent.path().join(name)).unwrap();
            fs::rename(&run_dir.path, run_dir.path.with_extension("moved")).unwrap();
            run_dir
        });
        drop((owned, orphaned.janitor.stdin.take()));
        orphaned.janitor.wait().unwrap();
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_socket_works_in_a_stale_folder_with_a_long_path() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("long".repeat(50));
        fs::create_dir_all(path.join("socket")).unwrap();
        let run_dir = RunDir::create(&path).unwrap();
        let _listener = UnixListener::bind(run_dir.short_path("socket")).unwrap();
        UnixStream::connect(run_dir.short_path("socket")).unwrap();
        assert!(path.join("socket").exists());
    }
}
