//! A running VM, as its owner sees it.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
};

use rustix::process::{Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{oneshot, watch},
};

use crate::{
    Error, Exit, VmConfig,
    console::Tail,
    error::Context,
    keeper::{Keeper, Origin, Started},
    machine::Boot,
    vmm::Monitor,
};

/// A running VM. Dropping it kills the VM and removes its run folder.
#[derive(Debug)]
pub struct Vm {
    listener: UnixListener,
    vmm: Arc<OwnedFd>,
    confinement: Vec<String>,
    console: Arc<Mutex<Tail>>,
    exit: watch::Receiver<Option<Exit>>,
    keeper: Option<JoinHandle<()>>,
    monitor: Mutex<Option<Box<dyn Monitor>>>,
}

impl Vm {
    pub(crate) async fn launch(
        boot: Arc<Boot>,
        config: VmConfig,
        origin: Origin,
    ) -> Result<Self, Error> {
        let run_dir = config.run_dir.clone();
        let (announce, started) = oneshot::channel();
        let (report, exit) = watch::channel(None);
        let runtime = tokio::runtime::Handle::current();

        // The `Vm` is made on the keeper's thread, so that even a launch that is cancelled half way
        // drops one, and with it the processes.
        let keep = move || {
            let started = Keeper::start(&boot, &config, origin).and_then(|(keeper, started)| {
                let _runtime = runtime.enter();
                Ok((keeper, Self::new(started, exit).cannot("listen in", &config.run_dir)?))
            });
            match started {
                Ok((keeper, vm)) => {
                    drop(announce.send(Ok(vm)));
                    report.send_replace(Some(keeper.watch()));
                }
                Err(error) => drop(announce.send(Err(error))),
            }
        };
        let keeper = thread::Builder::new().name("vm-keeper".into()).spawn(keep);
        let keeper = keeper.cannot("start a VM in", &run_dir)?;
        let mut vm =
            started.await.map_err(io::Error::other).cannot("start a VM in", &run_dir)??;
        vm.keeper = Some(keeper);
        Ok(vm)
    }

    fn new(started: Started, exit: watch::Receiver<Option<Exit>>) -> io::Result<Self> {
        let Started { listener, vmm, confinement, console, monitor } = started;
        let listener = UnixListener::from_std(listener)?;
        Ok(Self {
            listener,
            vmm: Arc::new(vmm),
            confinement,
            console,
            exit,
            keeper: None,
            monitor: monitor.into(),
        })
    }

    pub(crate) fn take_monitor(&mut self) -> Option<Box<dyn Monitor>> {
        self.monitor.get_mut().ok()?.take()
    }

    /// The guest's next connection. Cancel-safe.
    pub async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }

    /// Waits until the VM has ended and nothing of it is left. Cancel-safe.
    pub async fn exited(&self) -> Exit {
        let exit = self.exit.clone().wait_for(Option::is_some).await.map(|exit| exit.clone());
        exit.ok().flatten().unwrap_or_else(|| Exit {
            cause: "the thread that kept the VM panicked".into(),
            killed: false,
            console: self.console_tail(),
        })
    }

    /// Whether the VM has ended.
    pub fn has_exited(&self) -> bool {
        self.exit.borrow().is_some()
    }

    /// The end of the console's output so far, without control characters.
    pub fn console_tail(&self) -> String {
        self.console.lock().unwrap_or_else(PoisonError::into_inner).text()
    }

    /// The measures that took effect on all of its processes.
    pub fn confinement(&self) -> Vec<String> {
        self.confinement.clone()
    }

    /// Stops the VM. From the return until [`resume`](Self::resume), its disk does not change, and
    /// a copy of it is as a power cut would leave it.
    pub async fn pause(&self) -> io::Result<()> {
        pidfd_send_signal(&self.vmm, Signal::STOP)?;
        let vmm = self.vmm.clone();
        let stopped = move || {
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            rustix::io::retry_on_intr(|| waitid(WaitId::PidFd(vmm.as_fd()), options)).map(drop)
        };
        Ok(tokio::task::spawn_blocking(stopped).await??)
    }

    /// Lets a paused VM go on.
    pub fn resume(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.vmm, Signal::CONT)?)
    }

    /// Kills the VM, and returns once its processes are dead and its run folder is gone.
    pub async fn kill(&self) {
        pidfd_send_signal(&self.vmm, Signal::KILL).ok();
        self.exited().await;
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        pidfd_send_signal(&self.vmm, Signal::KILL).ok();
        if let Some(keeper) = self.keeper.take() {
            keeper.join().ok();
        }
    }
}
