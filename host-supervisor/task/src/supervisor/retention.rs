//! Removing tasks: when asked, and by the operator's rules of age and size.

use std::time::Duration;

use jiff::Timestamp;
use skep_journal::Page;
use skep_shared::id::TaskId;
use tokio::time::sleep;

use super::Supervisor;
use crate::{
    Caller, Code, Error,
    driver::LOCK_POLL,
    home::{Lock, blocking},
    settings::Retention,
    spec::Order,
};

/// How often a server looks after the data folder.
const HOUSEKEEPING: Duration = Duration::from_secs(60);

/// A task as retention sees it.
struct Stored {
    task: TaskId,
    age: Duration,
    size: u64,
    busy: bool,
}

impl Supervisor {
    /// Deletes a task that is not running, with its events, files and disk.
    pub async fn remove(&self, caller: &Caller, task: TaskId) -> Result<(), Error> {
        let door = self.core.doors.of(task);
        let _removal = door.removal.lock().await;
        let lock = loop {
            let row = self.changeable(caller, task).await?;
            if row.progress.running || self.is_queued(task).await? {
                return Err(Code::Conflict.because(format!(
                    "task {task} is queued or running: `skep cancel {task}` first"
                )));
            }
            if let Some(lock) = self.take_lock(task, &[Order::Sleep]).await? {
                break lock;
            }
        };
        door.doomed.cancel();
        self.erase(task, lock).await
    }

    /// Deletes a task, whatever runs in it.
    pub async fn destroy(&self, caller: &Caller, task: TaskId) -> Result<(), Error> {
        self.changeable(caller, task).await?;
        let door = self.core.doors.of(task);
        door.doomed.cancel();
        let _removal = door.removal.lock().await;
        loop {
            match self.take_lock(task, &[Order::Cancel, Order::Sleep]).await {
                Ok(Some(lock)) => return self.erase(task, lock).await,
                Ok(None) => {}
                // Someone else was quicker.
                Err(error) if error.code == Code::NotFound => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Takes the task's lock, or else gives its holder `orders` and a moment to carry them out.
    async fn take_lock(&self, task: TaskId, orders: &[Order]) -> Result<Option<Lock>, Error> {
        let lock = self.core.home.task(task).try_lock()?;
        if lock.is_none() {
            let waiting = self.core.journal.orders::<Order>(task).await?;
            for order in orders.iter().filter(|order| waiting.iter().all(|it| it.1 != **order)) {
                self.core.journal.post(task, order).await?;
            }
            sleep(LOCK_POLL).await;
        }
        Ok(lock)
    }

    async fn erase(&self, task: TaskId, _lock: Lock) -> Result<(), Error> {
        let folder = self.core.home.task(task);
        // Files first: on a full disk, that makes the room that the journal needs.
        blocking(move || folder.remove()).await?;
        self.core.tracer.detach(task).await?;
        Ok(self.core.journal.remove(task).await?)
    }

    pub(super) async fn keep_house(self) {
        loop {
            self.core.uploads.expire();
            self.clone().apply_retention().await;
            if self.core.stopping.run_until_cancelled(sleep(HOUSEKEEPING)).await.is_none() {
                return;
            }
            self.sweep_ephemeral().await;
            if let Err(error) = self.core.take_over().await {
                tracing::warn!("{error}");
            }
        }
    }

    pub(super) async fn apply_retention(self) {
        let rules = self.core.settings.retention;
        if rules.max_age.is_none() && rules.max_size.is_none() {
            return;
        }
        let applied = async {
            for task in expired(&self.stored().await?, rules) {
                match self.remove(&Caller::local(), task).await {
                    Ok(()) => tracing::info!(%task, "removed by the retention rules"),
                    Err(error) if matches!(error.code, Code::Conflict | Code::NotFound) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        if let Err(error) = applied.await {
            tracing::warn!("cannot apply the retention rules: {error}");
        }
    }

    async fn stored(&self) -> Result<Vec<Stored>, Error> {
        let (rows, home) =
            (self.core.journal.tasks(Page::default()).await?, self.core.home.clone());
        let stored = rows.into_iter().map(move |row| Stored {
            task: row.id,
            age: Timestamp::now().duration_since(row.updated()).try_into().unwrap_or_default(),
            size: home.task(row.id).size(),
            busy: row.progress.is_open() || row.has_orders,
        });
        blocking(move || Ok(stored.collect())).await
    }
}

/// The tasks that are too old, then those unused for longest until the rest fit. Never a busy one.
fn expired(tasks: &[Stored], rules: Retention) -> Vec<TaskId> {
    let mut total: u64 = tasks.iter().map(|task| task.size).sum();
    let mut resting: Vec<_> = tasks.iter().filter(|task| !task.busy).collect();
    resting.sort_by_key(|task| std::cmp::Reverse(task.age));
    let goes = |task: &&Stored| {
        let over = rules.max_size.is_some_and(|most| total > most.0);
        total -= task.size;
        over || rules.max_age.is_some_and(|most| task.age > most.0)
    };
    resting.into_iter().take_while(goes).map(|task| task.task).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Size, Span};

    #[test]
    fn the_longest_unused_go_first_and_busy_tasks_never() {
        let tasks = [(10, false), (40, true), (30, false), (20, false)].map(|(age, busy)| Stored {
            task: TaskId::from_bits(age),
            age: Duration::from_secs(age),
            size: 100,
            busy,
        });
        let expired = |max_age, max_size| expired(&tasks, Retention { max_age, max_size });
        assert_eq!(expired(Some(Span::seconds(25)), None), [30].map(TaskId::from_bits));
        assert_eq!(expired(None, Some(Size(200))), [30, 20].map(TaskId::from_bits));
        assert_eq!(expired(None, Some(Size(400))), []);
    }
}
