//! The one place that waits for children, so that reaping an orphan never loses a command's status.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
};

use rustix::process::{self, Pid, WaitOptions, WaitStatus};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};
use tokio_util::task::AbortOnDropHandle;

use super::lock;

type Waiting = HashMap<Pid, oneshot::Sender<WaitStatus>>;

pub struct Reaper {
    waiting: Arc<Mutex<Waiting>>,
    _task: AbortOnDropHandle<()>,
}

impl Reaper {
    pub fn start() -> io::Result<Self> {
        let mut exits = signal(SignalKind::child())?;
        let waiting = Arc::<Mutex<Waiting>>::default();
        let shared = Arc::clone(&waiting);
        let is_init = process::getpid().is_init();
        let task = tokio::spawn(async move {
            while exits.recv().await.is_some() {
                let mut waiting = lock(&shared);
                while let Some((pid, status)) = reap(is_init, &waiting) {
                    if let Some(waiter) = waiting.remove(&pid) {
                        let _ = waiter.send(status);
                    }
                }
            }
        });
        Ok(Self { waiting, _task: AbortOnDropHandle::new(task) })
    }

    /// Runs `spawn` while nothing is reaped, so that even an instant exit is delivered.
    pub fn adopt(
        &self,
        spawn: impl FnOnce() -> io::Result<Pid>,
    ) -> io::Result<(Pid, oneshot::Receiver<WaitStatus>)> {
        let mut waiting = lock(&self.waiting);
        let pid = spawn()?;
        let (sender, receiver) = oneshot::channel();
        waiting.insert(pid, sender);
        Ok((pid, receiver))
    }
}

/// PID 1 inherits every orphan. Any other process may have children that are not ours to reap.
fn reap(is_init: bool, waiting: &Waiting) -> Option<(Pid, WaitStatus)> {
    if is_init {
        return process::wait(WaitOptions::NOHANG).ok()?;
    }
    waiting.keys().find_map(|&pid| process::waitpid(Some(pid), WaitOptions::NOHANG).ok()?)
}
