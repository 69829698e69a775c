//! The host's end of the links to one guest. Nothing that arrives on them is trusted.

mod agent;
mod density;
mod links;
mod meter;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use skep_shared::{
    control::{Answer, Begin, Command},
    event::VmReady,
    frame::{self, Caps},
    id::{SnapshotId, TaskId},
    limits,
    link::Hello,
    outcome::{Outcome, Status},
    text::shorten,
};
use skep_vm::{Exit, Vm, VmConfig};
use tokio::{
    io::AsyncWriteExt,
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    time::timeout,
};

pub(crate) use self::links::{BREACH, Breach, Links};
use crate::{Code, Error, Size, home::Draft, plan::Shape, supervisor::Core};

pub(crate) type Reader = frame::Reader<OwnedReadHalf>;
pub(crate) type Writer = frame::Writer<OwnedWriteHalf>;

/// How long a closed link waits for the VM's own account of its end.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A VM whose init is ready for commands.
#[derive(Debug)]
pub(crate) struct Guest {
    pub vm: Vm,
    pub reader: Reader,
    pub writer: Writer,
    pub ready: VmReady,
}

/// Why a guest is of no more use.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// It died, and a new one on the same disk can carry on.
    #[error("{0}")]
    Lost(String),
    /// A new one would fare no better.
    #[error("{0}")]
    Broken(String),
}

impl Fault {
    pub(crate) fn host_disk_full() -> Self {
        Self::Lost("the host's disk is full: free some space under SKEP_HOME".to_owned())
    }
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Lost(cause) => Self::stopped(Status::Interrupted, cause),
            Fault::Broken(cause) => Self::stopped(Status::Failed, cause),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Code::Unavailable.because(fault)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.code {
            // Once the storage is mended, the turn can go on.
            Code::Storage => Self::Lost(error.message),
            _ => Self::Broken(error.message),
        }
    }
}

impl Guest {
    /// Boots a VM on `disk`.
    pub(crate) async fn boot(
        core: &Core,
        task: TaskId,
        disk: &Path,
        image: &str,
        shape: Shape,
    ) -> Result<Self, Fault> {
        let started = Instant::now();
        let machine = core.machine().await?;
        let config = VmConfig {
            run_dir: core.home.new_run_folder(task)?,
            disk: disk.to_owned(),
            image: image.to_owned(),
            memory: shape.memory.0,
            cpus: shape.cpus,
        };
        let vm = machine.launch(config).await.map_err(|error| match error {
            skep_vm::Error::Killed(_) => Fault::Lost(error.to_string()),
            _ => Fault::Broken(error.to_string()),
        })?;

        let patience = core.settings.limits.boot_timeout;
        let (reader, writer, kernel, interfaces) = match timeout(patience.0, greet(&vm, task)).await
        {
            Ok(Ok(greeted)) => greeted,
            // The VM's end follows from this, and would say less.
            Ok(Err(frame::Error::Aborted(cause))) => {
                let cause = shorten(&cause, 2000);
                return Err(Fault::Broken(format!("the VM did not boot: {cause}")));
            }
            Ok(Err(error)) => {
                let exit = timeout(LAST_WORDS, vm.exited()).await.ok();
                let cause =
                    exit.as_ref().map_or_else(|| error.to_string(), |exit| exit.cause.clone());
                let message = boot_failure(&cause, &vm.console_tail());
                return Err(if exit.is_some_and(|exit| exit.killed) {
                    Fault::Lost(cause)
                } else {
                    Fault::Broken(message)
                });
            }
            Err(_) => {
                let cause = format!("it was not ready after {patience} (limits.boot_timeout)");
                return Err(Fault::Broken(boot_failure(&cause, &vm.console_tail())));
            }
        };
        let ready = VmReady {
            isolation: machine.isolation().level.to_string(),
            confinement: vm.confinement(),
            image: image.to_owned(),
            memory: shape.memory.0,
            cpus: shape.cpus,
            boot_ms: started.elapsed().as_millis() as u64,
            kernel,
            interfaces,
        };
        Ok(Self { vm, reader, writer, ready })
    }

    /// Gives a command that is answered by [`Answer::Done`].
    pub(crate) async fn order(&mut self, command: &Command) -> Result<(), Fault> {
        let sent = self.writer.send(command).await;
        self.done(sent).await
    }

    /// Sends the workspace in.
    pub(crate) async fn import(&mut self, archive: &Path) -> Result<(), Fault> {
        let unreadable = |error| Fault::Broken(format!("{}: {error}", archive.display()));
        let mut archive = tokio::fs::File::open(archive).await.map_err(unreadable)?;
        let sent = async {
            self.writer.send(&Command::Import).await?;
            self.writer.send_stream(&mut archive).await
        };
        // A guest whose disk fills answers early, and may stop reading.
        let sent = tokio::select! {
            sent = sent => sent,
            answer = self.reader.receive() => return self.check(answer).await,
        };
        self.done(sent).await
    }

    /// Fetches how `snapshot` differs from the input. The archive is checked when it is read.
    pub(crate) async fn export(
        &mut self,
        snapshot: SnapshotId,
        into: Draft,
        cap: Size,
    ) -> Result<Draft, Fault> {
        let mut file = tokio::fs::File::from_std(into.0);
        let fetched = async {
            self.writer.send(&Command::Export(snapshot)).await?;
            self.reader.receive_stream(&mut file, cap.0).await?;
            Ok(file.flush().await?)
        };
        match fetched.await {
            Ok(()) => Ok(Draft(file.into_std().await)),
            Err(frame::Error::Io(error)) if error.kind() == std::io::ErrorKind::StorageFull => {
                Err(Fault::host_disk_full())
            }
            Err(error) => Err(self.fault(error).await),
        }
    }

    /// What a failure of the control link means.
    pub(crate) async fn fault(&self, error: frame::Error) -> Fault {
        match error {
            frame::Error::Closed | frame::Error::Io(_) => {
                match timeout(LAST_WORDS, self.vm.exited()).await {
                    Ok(exit) => exit.into(),
                    Err(_) => Fault::Lost(format!("the link to the VM broke: {error}")),
                }
            }
            frame::Error::Aborted(cause) => Fault::Broken(shorten(&cause, 2000).into_owned()),
            _ => Breach::from(error).into(),
        }
    }

    async fn done(&mut self, sent: Result<(), frame::Error>) -> Result<(), Fault> {
        let answer = async { sent.and(Ok(&mut self.reader))?.receive().await }.await;
        self.check(answer).await
    }

    async fn check(&self, answer: Result<Answer, frame::Error>) -> Result<(), Fault> {
        match answer {
            Ok(Answer::Done) => Ok(()),
            Ok(Answer::Failed(cause)) => Err(Fault::Broken(cause)),
            Ok(_) => Err(Breach::protocol("an answer out of turn").into()),
            Err(error) => Err(self.fault(error).await),
        }
    }
}

impl From<Exit> for Fault {
    fn from(exit: Exit) -> Self {
        Self::Lost(format!("the VM died: {}{}", exit.cause, last_lines(&exit.console)))
    }
}

/// Waits for init to call, and tells it what it must know first.
async fn greet(
    vm: &Vm,
    task: TaskId,
) -> Result<(Reader, Writer, String, Vec<String>), frame::Error> {
    let stream = tokio::select! {
        stream = vm.accept() => stream?,
        _ = vm.exited() => return Err(frame::Error::Closed),
    };
    let (mut reader, mut writer) = framed(stream);
    let refused = |cause: &str| frame::Error::Aborted(cause.to_owned());
    if reader.receive::<Hello>().await? != Hello::Control {
        return Err(refused("its first connection was not init's"));
    }
    let mut entropy = [0; 32];
    getrandom::fill(&mut entropy).map_err(|error| refused(&error.to_string()))?;
    writer.send(&Command::Begin(Begin { task, now: jiff::Timestamp::now(), entropy })).await?;
    match reader.receive().await? {
        Answer::Ready { kernel, interfaces } => {
            reader.set_caps(Caps { message: limits::GUEST_MESSAGE, ..Caps::SMALL });
            Ok((reader, writer, kernel, interfaces))
        }
        Answer::Failed(cause) => Err(refused(&cause)),
        _ => Err(refused("init answered out of turn")),
    }
}

fn framed(stream: UnixStream) -> (Reader, Writer) {
    let (read, write) = stream.into_split();
    (frame::Reader::new(read, Caps::SMALL), frame::Writer::new(write))
}

fn boot_failure(cause: &str, console: &str) -> String {
    format!(
        "the VM did not boot: {cause}. Run `skep doctor`, and `skep setup` to mend the kernel{}",
        last_lines(console)
    )
}

fn last_lines(console: &str) -> String {
    let lines: Vec<_> = console.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = lines.iter().skip(lines.len().saturating_sub(8));
    last.map(|line| format!("\n  | {}", shorten(line, 200))).collect()
}
