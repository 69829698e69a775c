//! Wakes the readers of a task when it changes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use skep_shared::{event::Delta, id::TaskId};
use tokio::sync::broadcast;

use crate::Error;

/// A reader that falls further behind than this misses deltas, never events.
const BACKLOG: usize = 64;

#[derive(Clone, Debug)]
pub(crate) enum Signal {
    /// Rows of the task may have changed.
    Changed,
    Delta(Arc<Delta>),
    /// An event could not be recorded, so the end that readers wait for may never come.
    Failed(Error),
}

#[derive(Default)]
pub(crate) struct Signals(Mutex<HashMap<TaskId, broadcast::Sender<Signal>>>);

impl Signals {
    pub(crate) fn listen(&self, task: TaskId) -> broadcast::Receiver<Signal> {
        let mut channels = self.channels();
        channels.retain(|_, channel| channel.receiver_count() > 0);
        channels.entry(task).or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe()
    }

    pub(crate) fn send(&self, task: TaskId, signal: Signal) {
        if let Some(channel) = self.channels().get(&task) {
            channel.send(signal).ok();
        }
    }

    /// Another process wrote, and SQLite does not say to which task.
    pub(crate) fn all_changed(&self) {
        for channel in self.channels().values() {
            channel.send(Signal::Changed).ok();
        }
    }

    fn channels(&self) -> MutexGuard<'_, HashMap<TaskId, broadcast::Sender<Signal>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
