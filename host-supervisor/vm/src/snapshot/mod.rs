//! Snapshots of a guest that has booted and has met no task.
//!
//! A template boots on a blank disk, and never speaks to the host: see
//! [`skep_shared::template`]. Each restore gets a copy of its memory, and a task's disk.

mod format;
mod store;

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustix::fs::MemfdFlags;
use sha2::{Digest, Sha256};
use skep_shared::template::{MARK, PARK, PARK_UNPLUGGED, PARKED};
use tokio::{task::spawn_blocking, time::timeout};

pub(crate) use self::format::MAX_STATE;
use self::store::{Draft, Place};
use crate::{Error, Vm, VmConfig, error::Context, keeper::Origin, machine::Boot, vmm::Monitor};

/// How long a template may take to boot, and then to call from its trial restore.
const PATIENCE: Duration = Duration::from_secs(120);
const PARKED_POLL: Duration = Duration::from_millis(10);

/// All that a task chooses of its VM. VMs of one shape share a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The digest of the root image.
    pub image: String,
    /// Bytes of memory.
    pub memory: u64,
    /// Processors.
    pub cpus: u32,
    /// The size of the task disk's file, in bytes.
    pub disk: u64,
}

/// A snapshot's file, whose content is not checked yet.
#[derive(Debug)]
pub(crate) struct Saved(File);

impl Saved {
    pub fn find(boot: &Boot, shape: &Shape) -> Option<Self> {
        place(boot, shape).open().ok().map(Self)
    }

    /// Lets the VM that waits on `memory` go on from here.
    pub fn restore(&self, memory: &File, monitor: Box<dyn Monitor>) -> io::Result<()> {
        monitor.restore(&format::read(BufReader::new(&self.0), memory)?)
    }
}

/// Makes the snapshot of `shape`, and says whether it did: see [`Place::draft`].
pub(crate) async fn make(
    boot: &Arc<Boot>,
    shape: &Shape,
    run_dir: &Path,
    insists: bool,
) -> Result<bool, Error> {
    let place = Arc::new(place(boot, shape));
    let locking = Arc::clone(&place);
    let draft = off_thread(move || locking.draft(insists)).await;
    let Some(draft) = draft.cannot("write", place.path())? else { return Ok(false) };
    let made = async {
        let draft = save(boot, shape, run_dir, draft).await?;
        try_out(boot, shape, run_dir, &draft).await?;
        place.publish(draft).cannot("write", place.path())
    };
    made.await.map(|()| true).inspect_err(|_| place.note_failure())
}

/// Whether the snapshot of `shape` is there and undamaged. It blocks.
pub(crate) fn is_sound(boot: &Boot, shape: &Shape) -> bool {
    let check = |saved: Saved| format::read(BufReader::new(saved.0), &blank(shape.memory)?);
    Saved::find(boot, shape).is_some_and(|saved| check(saved).is_ok())
}

/// A file in memory that takes no room until it is written.
pub(crate) fn blank(size: u64) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("skep-guest", MemfdFlags::CLOEXEC)?);
    file.set_len(size - size % (1 << 20)).map(|()| file)
}

/// Changes whenever the file at `path` does.
pub(crate) fn stamp(path: &Path) -> String {
    let stamp = |file: fs::Metadata| (file.len(), file.mtime(), file.mtime_nsec());
    format!("{:?}", path.metadata().map(stamp).ok())
}

async fn save(
    boot: &Arc<Boot>,
    shape: &Shape,
    run_dir: &Path,
    draft: Draft,
) -> Result<Draft, Error> {
    let (disk, config) = on_blank_disk(shape, run_dir, draft.disk())?;
    let mark = if boot.vmm.replaces_vsock() { PARK_UNPLUGGED } else { PARK };
    disk.write_all_at(mark, 0).cannot("mark", &config.disk)?;
    let memory = Arc::new(blank(shape.memory).cannot("make memory for", run_dir)?);
    let mut vm = Vm::launch(boot.clone(), config, Origin::Template(memory.clone())).await?;

    let parked = async {
        let mut mark = [0; MARK];
        while mark != *PARKED {
            tokio::time::sleep(PARKED_POLL).await;
            disk.read_exact_at(&mut mark, 0)?;
        }
        Ok(())
    };
    unless_it_ends(&vm, parked).await?;
    let monitor = vm.take_monitor();
    let write = move || {
        let state = monitor.ok_or(io::ErrorKind::Unsupported)?.save()?;
        format::write(BufWriter::new(&draft.file), &memory, &state).map(|()| draft)
    };
    let written = off_thread(write).await.map_err(|cause| failure(&vm, cause));
    vm.kill().await;
    written
}

/// A snapshot that this VMM cannot wake would cost every task its boot timeout.
async fn try_out(
    boot: &Arc<Boot>,
    shape: &Shape,
    run_dir: &Path,
    draft: &Draft,
) -> Result<(), Error> {
    let (_disk, config) = on_blank_disk(shape, run_dir, draft.disk())?;
    let saved = Saved(File::open(draft.path()).cannot("open", draft.path())?);
    let vm = Vm::launch(boot.clone(), config, Origin::Saved(saved)).await?;
    let called = unless_it_ends(&vm, vm.accept()).await;
    vm.kill().await;
    called.map(drop)
}

fn on_blank_disk(shape: &Shape, run_dir: &Path, path: PathBuf) -> Result<(File, VmConfig), Error> {
    fs::remove_file(&path).ok();
    let disk = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
    let disk = disk.and_then(|disk| disk.set_len(shape.disk).map(|()| disk));
    let disk = disk.cannot("make a blank disk for", run_dir)?;
    let config = VmConfig::new(shape, run_dir.to_owned(), path);
    config.check().map(|()| (disk, config))
}

async fn unless_it_ends<T>(vm: &Vm, wait: impl Future<Output = io::Result<T>>) -> Result<T, Error> {
    let waited = tokio::select! {
        waited = timeout(PATIENCE, wait) => waited.map_err(io::Error::from).flatten(),
        exit = vm.exited() => Err(io::Error::other(exit)),
    };
    waited.map_err(|cause| failure(vm, cause))
}

fn failure(vm: &Vm, cause: io::Error) -> Error {
    let console = vm.console_tail();
    let last_words = console.lines().last().map(|line| format!(" ({line})")).unwrap_or_default();
    Error::Snapshot(format!("{cause}{last_words}"))
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}

/// Named after all that a snapshot rests on, so that a stale one is never found.
fn place(boot: &Boot, shape: &Shape) -> Place {
    let files = [&boot.kernel, &boot.cache.image_path(&shape.image)].map(|path| stamp(path));
    let guest = &boot.initramfs.fingerprint;
    let basis = (boot.vmm.name(), boot.vmm.fingerprint(), processor(), guest, files, shape);
    let key = Sha256::digest(format!("{} {basis:?}", env!("CARGO_PKG_VERSION")));
    Place::new(&boot.cache.snapshots(), &hex::encode(&key[..12]))
}

/// The host's kernel, and its processor's model and features.
fn processor() -> Vec<String> {
    const FIELDS: [&str; 5] = ["vendor_id", "model", "stepping", "microcode", "flags"];
    let lines = File::open("/proc/cpuinfo").map(|file| io::BufRead::lines(BufReader::new(file)));
    let first = lines.into_iter().flatten().map_while(Result::ok).take_while(|it| !it.is_empty());
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    first
        .filter(|line| FIELDS.iter().any(|field| line.starts_with(field)))
        .chain([kernel])
        .collect()
}
