//! Appending events.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering},
};

use jiff::Timestamp;
use rusqlite::Connection;
use skep_shared::{
    event::{Delta, DeltaKind, Event, Kind, Source},
    id::{AgentId, TaskId},
};
use tokio::sync::oneshot;

use crate::{Error, Journal, inbox, signals::Signal, tasks};

/// Appends one task's events, in the order of the calls.
///
/// Once an event fails, this recorder and its clones refuse all later ones. What is on disk is
/// therefore always a prefix of what happened, which is what recovery relies on.
#[derive(Clone, Debug)]
pub struct Recorder {
    journal: Journal,
    task: TaskId,
    failure: Arc<OnceLock<Error>>,
    written: Arc<AtomicU64>,
}

impl Journal {
    /// A new recorder for `task`. Only the process that holds the task's lock may record what
    /// starts or finishes anything.
    pub fn recorder(&self, task: TaskId) -> Recorder {
        Recorder { journal: self.clone(), task, failure: Arc::default(), written: Arc::default() }
    }

    /// Tells this process's readers of `task` that its driver gave up, so that none waits for ever.
    pub fn abandon(&self, task: TaskId, cause: &str) {
        self.signals.send(task, Signal::Failed(Error::Abandoned(cause.to_owned())));
    }
}

impl Recorder {
    /// Appends an event, and returns its `seq` once it is durable.
    pub async fn record(
        &self,
        agent: Option<AgentId>,
        source: Source,
        kind: Kind,
    ) -> Result<u64, Error> {
        let recorded = self.enqueue(agent, source, kind).await?;
        recorded.await.map_err(|_| Error::Other("its writer has stopped".to_owned()))?
    }

    /// Appends an event without waiting for the disk, so that it can share a commit with the next.
    /// If it fails, so does the next [`record`](Self::record).
    pub async fn queue(
        &self,
        agent: Option<AgentId>,
        source: Source,
        kind: Kind,
    ) -> Result<(), Error> {
        self.enqueue(agent, source, kind).await.map(drop)
    }

    /// Returns once all that was queued is durable.
    pub async fn flush(&self) -> Result<(), Error> {
        self.journal.threads.write(self.task, |_| Ok(())).await?;
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Bytes of events that this recorder and its clones have appended.
    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    /// Shows text to live subscribers in this process.
    pub fn delta(&self, agent: AgentId, source: Source, kind: DeltaKind) {
        let delta = Delta { task: self.task, time: Timestamp::now(), source, agent, kind };
        self.journal.signals.send(self.task, Signal::Delta(Arc::new(delta)));
    }

    async fn enqueue(
        &self,
        agent: Option<AgentId>,
        source: Source,
        kind: Kind,
    ) -> Result<oneshot::Receiver<Result<u64, Error>>, Error> {
        if let Some(observer) = &self.journal.observer {
            observer(self.task, agent, &kind);
        }
        let (task, signals) = (self.task, Arc::clone(&self.journal.signals));
        let (earlier, failure) = (Arc::clone(&self.failure), Arc::clone(&self.failure));
        let written = Arc::clone(&self.written);
        let (reply, recorded) = oneshot::channel();
        let change = move |connection: &Connection| {
            earlier.get().cloned().map_or(Ok(()), Err)?;
            let event = Event { task, seq: 0, time: Timestamp::now(), source, agent, kind };
            let appended = append(connection, event);
            let (seq, size) = appended.inspect_err(|error| drop(earlier.set(error.clone())))?;
            written.fetch_add(size as u64, Ordering::Relaxed);
            Ok(seq)
        };
        let settled = move |result: Result<u64, Error>| {
            if let Err(error) = &result {
                signals.send(task, Signal::Failed(failure.get_or_init(|| error.clone()).clone()));
            }
            reply.send(result).ok();
        };
        self.journal.threads.enqueue(task, change, settled).await?;
        Ok(recorded)
    }
}

/// Gives `event` the task's next `seq`, stores it, and removes the order that it fulfils.
/// Returns the `seq` and the stored size.
pub(crate) fn append(connection: &Connection, mut event: Event) -> Result<(u64, usize), Error> {
    let mut progress = tasks::progress(connection, event.task)?;
    event.seq = progress.seq + 1;
    let (task, json) = (event.task.to_string(), serde_json::to_string(&event)?);
    progress.apply(&event, json.len());

    connection
        .prepare_cached("INSERT INTO events (task, seq, json) VALUES (?, ?, ?)")?
        .execute((&task, event.seq.cast_signed(), &json))?;
    connection
        .prepare_cached("UPDATE tasks SET progress = ? WHERE id = ?")?
        .execute((serde_json::to_string(&progress)?, &task))?;

    let fulfilled = match &event.kind {
        Kind::TurnStarted(started) => started.message,
        Kind::MessageAdded(added) => added.steer,
        _ => None,
    };
    if let Some(order) = fulfilled {
        inbox::delete(connection, event.task, order)?;
    }
    Ok((event.seq, json.len()))
}
