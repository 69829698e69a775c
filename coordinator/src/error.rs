//! What can go wrong in init.

use std::{fmt::Display, io};

use skep_shared::{frame, id::SnapshotId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this program runs only inside a Skep VM; use `skep run`")]
    NotInVm,
    #[error("cannot {action}: {source}")]
    Os { action: String, source: io::Error },
    #[error("the task disk has format {0:?}, which this version cannot read; upgrade Skep")]
    DiskFormat(String),
    #[error("snapshot {0} was deleted to free space; choose a later checkpoint")]
    SnapshotGone(SnapshotId),
    #[error("{0} is read-only, so these changes cannot be merged")]
    ReadOnly(String),
    #[error("the link to the host failed: {0}")]
    Link(#[from] frame::Error),
    /// The host, or an agent's process, said no in its own words.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Tree(#[from] skep_tree::Error),
    #[error(transparent)]
    Bridge(#[from] skep_net::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

/// Names the action that a system call was part of.
pub trait Context<T> {
    /// `action` completes "cannot ...".
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|source| Error::Os { action: action.to_string(), source: source.into() })
    }
}

/// Puts a failure to clean up on the console. Nobody waits for such work, and a later boot or
/// `Prune` makes up for it.
pub fn complain(error: Error) {
    eprintln!("init: {error}");
}
