//! The thread that starts a VM's processes, watches them, and cleans up after them.
//!
//! A child's parent-death signal comes when the thread that started it ends, so each VM has a
//! thread that lives exactly as long as it does.

use std::{
    fmt,
    fs::File,
    io::{self, PipeReader, PipeWriter, Read},
    os::{
        fd::OwnedFd,
        unix::{net::UnixListener, process::ExitStatusExt},
    },
    process::Child,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};

use crate::{
    Error, VmConfig,
    confine::Jail,
    console::Tail,
    error::Context,
    machine::Boot,
    qemu::Parts,
    run_dir::{self, RunDir},
    vsock,
};

/// A pause after each read, so that a guest that floods its console costs the host little.
const CONSOLE_PAUSE: Duration = Duration::from_millis(2);

const DEVICE: &str = "the VM's vsock device";

/// How a VM ended.
#[derive(Clone, Debug)]
pub struct Exit {
    /// Which process ended, and how.
    pub cause: String,
    /// Whether that process died of a signal, rather than ending by itself.
    pub killed: bool,
    /// The end of the output of the guest's console, QEMU and the vsock device.
    pub console: String,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Exit {}

/// A confined child. Dropping it kills it, and waits for its death.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    handle: OwnedFd,
    confinement: Vec<String>,
}

impl Process {
    pub fn spawn(jail: Jail, output: &PipeWriter) -> io::Result<Self> {
        let (mut child, confinement) = jail.spawn(output)?;
        let handle =
            pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).inspect_err(|_| {
                child.kill().ok();
                child.wait().ok();
            })?;
        Ok(Self { child, handle, confinement })
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        let time = Timespec::try_from(time).ok();
        poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], time.as_ref()) == Ok(1)
    }

    pub fn was_killed(&mut self) -> bool {
        self.child.try_wait().is_ok_and(|end| end.is_some_and(|end| end.signal().is_some()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// What a [`Vm`](crate::Vm) gets from its keeper.
pub(crate) struct Started {
    pub listener: UnixListener,
    /// A pidfd. The end of that process ends the whole VM.
    pub vmm: OwnedFd,
    pub confinement: Vec<String>,
    pub console: Arc<Mutex<Tail>>,
}

/// All that a running VM holds on the host. The fields are dropped in this order.
pub(crate) struct Keeper {
    vmm: Process,
    device: Process,
    _run_dir: RunDir,
    output: PipeReader,
    console: Arc<Mutex<Tail>>,
}

impl Keeper {
    pub fn start(boot: &Boot, config: &VmConfig) -> Result<(Self, Started), Error> {
        let image = boot.cache.image(&config.image)?;
        let image = File::open(&image).cannot("open", image)?;
        let kernel = File::open(&boot.kernel).cannot("open", &boot.kernel)?;
        let disk = File::options().read(true).write(true).open(&config.disk);
        let disk = disk.cannot("open", &config.disk)?;
        // The VMM inherits the lock, so it is free only once the VMM can no longer write.
        run_dir::lock(&disk, &config.disk)?;

        let run_dir = RunDir::create(&config.run_dir)?;
        let listener = vsock::listen(&run_dir).cannot("listen in", &config.run_dir)?;
        let (output, input) = io::pipe().cannot("make a pipe for", &config.run_dir)?;
        let (device, vsock) = match vsock::start(&boot.vsock_device, &run_dir, &input) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Err(Error::Killed(DEVICE)),
            started => started.cannot("start", &boot.vsock_device),
        }?;

        let initramfs = &boot.initramfs;
        let parts = Parts { kernel: &kernel, initramfs, image: &image, disk: &disk, vsock: &vsock };
        let vmm = boot.qemu.command(config, &parts).and_then(|qemu| Process::spawn(qemu, &input));
        let vmm = vmm.cannot("start", "QEMU")?;

        let console = Arc::<Mutex<Tail>>::default();
        let mut confinement = vmm.confinement.clone();
        confinement.retain(|measure| device.confinement.contains(measure));
        let handle = vmm.handle.try_clone().cannot("watch", "QEMU")?;
        let started = Started { listener, vmm: handle, confinement, console: console.clone() };
        Ok((Self { vmm, device, _run_dir: run_dir, output, console }, started))
    }

    /// Collects the console until a process ends. Nothing of the VM is left when this returns.
    pub fn watch(mut self) -> Exit {
        let (cause, killed) = loop {
            let mut watched = [
                PollFd::new(&self.vmm.handle, PollFlags::IN),
                PollFd::new(&self.device.handle, PollFlags::IN),
                PollFd::new(&self.output, PollFlags::IN),
            ];
            poll(&mut watched, None).ok();
            if !watched[2].revents().is_empty() {
                self.read_console();
            }
            if let Some(end) = self.end() {
                break end;
            }
            thread::sleep(CONSOLE_PAUSE);
        };
        // The last words may have come after the last read.
        if rustix::io::ioctl_fionread(&self.output).is_ok_and(|waiting| waiting > 0) {
            self.read_console();
        }
        let console = self.console.lock().unwrap_or_else(PoisonError::into_inner).text();
        Exit { cause, killed, console }
    }

    fn read_console(&mut self) {
        // As much as a pipe holds.
        let mut buffer = [0; 64 * 1024];
        if let Ok(length) = self.output.read(&mut buffer) {
            self.console.lock().unwrap_or_else(PoisonError::into_inner).push(&buffer[..length]);
        }
    }

    /// Which process has ended and how, and whether by a signal.
    fn end(&mut self) -> Option<(String, bool)> {
        let (process, status) = match (self.device.child.try_wait(), self.vmm.child.try_wait()) {
            (Ok(None), Ok(None)) => return None,
            // The device may have left only because QEMU was gone.
            (_, Ok(Some(status))) if status.signal().is_some() => ("QEMU", status),
            (Ok(Some(status)), _) => (DEVICE, status),
            (_, Ok(Some(status))) if status.success() => {
                return Some(("the guest's kernel stopped or panicked".into(), false));
            }
            (_, Ok(Some(status))) => ("QEMU", status),
            (Err(error), _) | (_, Err(error)) => {
                return Some((format!("the VM was lost: {error}"), false));
            }
        };
        Some((format!("{process} ended ({status})"), status.signal().is_some()))
    }
}
