//! The one owner of a task: it holds the lock and the VM, and carries out the orders in the inbox.
//!
//! ```text
//!            Say, Resume          admitted           turn.finished
//!   asleep ──────────────► queued ────────► running ───────────────► idle ──► asleep
//!                            │                 ▲                      │
//!                            └─ Cancel ─► asleep└──── Say ────────────┘
//! ```
//!
//! [`next::decide`] picks each move from the journal alone, so a driver that starts after a crash
//! is no different from one that was there all along.

mod ending;
mod next;
mod running;
mod turn;

use std::{sync::Arc, time::Duration};

use skep_journal::Changes;
use skep_shared::{
    control::Command,
    id::TaskId,
    outcome::{Outcome, Status},
};
use skep_vm::Vm;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::next::{Move, Standing};
use crate::{
    Error, Mode,
    guest::Guest,
    home::{Lock, TaskFolder, blocking},
    plan::Shape,
    queue::Ticket,
    spec::{Order, Spec},
    supervisor::Core,
};

/// How often a process asks for a lock that another holds.
pub(crate) const LOCK_POLL: Duration = Duration::from_millis(50);

/// How long an idle guest has to flush its disk.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Driver {
    core: Arc<Core>,
    task: TaskId,
    folder: TaskFolder,
    changes: Changes,
    /// Dropped in this order: the VM is dead before its place and the lock go to another.
    guest: Option<Guest>,
    ticket: Option<Ticket>,
    _lock: Lock,
}

impl Driver {
    /// Takes the task over, unless another driver has it.
    pub(crate) fn try_new(core: &Arc<Core>, task: TaskId) -> Result<Option<Self>, Error> {
        let folder = core.home.task(task);
        Ok(folder.try_lock()?.map(|lock| Self {
            core: Arc::clone(core),
            task,
            folder,
            changes: core.journal.changes(task),
            guest: None,
            ticket: None,
            _lock: lock,
        }))
    }

    /// Sees to it that the task's orders up to `last` are carried out, here or by the driver that
    /// another process has.
    pub(crate) async fn see_to(
        core: &Arc<Core>,
        task: TaskId,
        last: impl Fn() -> u64,
    ) -> Result<(), Error> {
        while !core.stopping.is_cancelled() {
            let orders = core.journal.orders::<Order>(task).await?;
            let running = core.journal.task(task).await?.progress.running;
            if let Some(mut driver) = Self::try_new(core, task)? {
                let driven = driver.drive(&last).await;
                driver.sleep().await;
                return driven;
            }
            // A turn that another process runs is watched too, in case that process dies.
            if !running && orders.iter().all(|(id, _)| *id > last()) {
                break;
            }
            sleep(LOCK_POLL).await;
        }
        Ok(())
    }

    async fn drive(&mut self, last: &impl Fn() -> u64) -> Result<(), Error> {
        let mut idle_since = Instant::now();
        loop {
            let row = self.core.journal.task(self.task).await?;
            let standing = match self.core.journal.last_finish(&row).await? {
                _ if row.progress.running => Standing::Abandoned,
                Some(finish) if finish.outcome.status == Status::Interrupted => {
                    Standing::Interrupted
                }
                _ => Standing::Settled,
            };
            let orders = self.core.journal.orders(self.task).await?;
            match next::decide(standing, orders, last()) {
                Move::Recover => self.recover().await?,
                Move::Dismiss(id) => self.core.journal.dismiss(self.task, id).await?,
                Move::CopyDisk(id, to) => {
                    self.copy_disk(self.guest.as_ref().map(|guest| &guest.vm), id, to).await?
                }
                Move::Sleep(id) => return Ok(self.core.journal.dismiss(self.task, id).await?),
                Move::Drop(id, words) => {
                    let turn = self.begin_turn(id, words).await?;
                    self.end_turn(
                        turn,
                        Outcome::stopped(Status::Cancelled, "cancelled before it began"),
                    )
                    .await?;
                }
                _ if self.core.stopping.is_cancelled() => return Ok(()),
                Move::Turn(id, words) => {
                    if self.admitted(&row.team, Shape::of(&Spec::of(&row)?.options)).await? {
                        self.run_turn(id, words).await?;
                        idle_since = Instant::now();
                    }
                }
                Move::Rest => {
                    if !self.idle(idle_since).await? {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Waits for the right to a VM of this shape. `false` means that the orders may have changed.
    async fn admitted(&mut self, team: &str, shape: Shape) -> Result<bool, Error> {
        let fits =
            |guest: &Guest| (guest.ready.memory, guest.ready.cpus) == (shape.memory.0, shape.cpus);
        // A task that is kept busy must not hold its VM against those that wait.
        if self.guest.as_ref().is_some_and(|guest| !fits(guest) || self.core.queue.is_contended()) {
            self.sleep().await;
        }
        let ticket = self.ticket.get_or_insert_with(|| self.core.queue.join(team, shape.memory));
        tokio::select! {
            biased;
            () = self.core.stopping.cancelled() => Ok(false),
            () = ticket.admitted() => Ok(true),
            changed = self.changes.next() => Ok(changed.map(|()| false)?),
        }
    }

    /// Keeps the VM up in case another turn follows. `true` means that the orders may have changed.
    async fn idle(&mut self, since: Instant) -> Result<bool, Error> {
        let Some(guest) = &self.guest else { return Ok(false) };
        tokio::select! {
            changed = self.changes.next() => return Ok(changed.map(|()| true)?),
            () = sleep_until(since + self.core.settings.serve.idle.0) => {}
            () = self.core.queue.contended() => {}
            () = self.core.stopping.cancelled() => {}
            _ = guest.vm.exited() => {}
        }
        Ok(false)
    }

    /// Whether a VM is worth keeping after a turn that completed.
    fn stays_awake(&self) -> bool {
        self.core.mode == Mode::Serve && !self.core.settings.serve.idle.0.is_zero()
    }

    /// Ends an idle VM in good order, so that the space of deleted snapshots comes back.
    async fn sleep(&mut self) {
        if let Some(guest) = &mut self.guest {
            timeout(SHUTDOWN_PATIENCE, guest.order(&Command::Shutdown)).await.ok();
        }
        self.kill().await;
    }

    /// Returns once the VM is dead.
    async fn kill(&mut self) {
        if let Some(guest) = self.guest.take() {
            guest.vm.kill().await;
        }
        self.ticket = None;
    }

    /// A paused VM's disk is as sound as one after a crash, and holds every recorded checkpoint.
    /// Whoever asked learns of a failure by finding no copy.
    async fn copy_disk(
        &self,
        vm: Option<&Vm>,
        order: u64,
        to: std::path::PathBuf,
    ) -> Result<(), Error> {
        let from = self.folder.disk();
        if let Some(vm) = vm {
            vm.pause().await.ok();
        }
        let copied = blocking(move || Ok(skep_vm::copy_disk(&from, &to)?)).await;
        vm.map(Vm::resume);
        if let Err(error) = copied {
            tracing::error!(task = %self.task, "cannot copy the task disk: {error}");
        }
        Ok(self.core.journal.dismiss(self.task, order).await?)
    }
}
