//! The journal: one SQLite file that holds every task's events and the orders that wait for it.
//!
//! Events are append-only, numbered without gaps, and on disk before anyone can read them. Several
//! processes can share the file.

mod error;
mod inbox;
mod recorder;
mod schema;
mod signals;
mod subscription;
mod tasks;
mod threads;

use std::{path::Path, sync::Arc};

use skep_shared::{
    event::Kind,
    id::{AgentId, TaskId},
};

pub use self::{
    error::Error,
    inbox::Posted,
    recorder::Recorder,
    schema::VERSION,
    subscription::{Changes, Item, Subscription},
    tasks::{Created, History, NewTask, Page, Progress, TaskRow},
};
use self::{signals::Signals, threads::Threads};

type Observer = dyn Fn(TaskId, Option<AgentId>, &Kind) + Send + Sync;

/// A handle on the journal. Clones share one writer, which commits waiting writes together.
#[derive(Clone)]
pub struct Journal {
    threads: Arc<Threads>,
    signals: Arc<Signals>,
    observer: Option<Arc<Observer>>,
}

impl Journal {
    /// Opens the journal at `path`, and makes it if it is missing.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let signals = Arc::<Signals>::default();
        let threads = Arc::new(Threads::start(path, Arc::clone(&signals))?);
        Ok(Self { threads, signals, observer: None })
    }

    /// A handle that shows `observer` each event that it is given to record, before the disk has it.
    #[must_use]
    pub fn observed_by(
        self,
        observer: impl Fn(TaskId, Option<AgentId>, &Kind) + Send + Sync + 'static,
    ) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }
}

impl std::fmt::Debug for Journal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Journal").finish_non_exhaustive()
    }
}
