//! This host, ready to launch VMs.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    Error, Isolation, Vm, cache::Cache, disk, error::Context, initramfs, isolation, program,
    qemu::Qemu, recipe,
};

/// The least memory that a guest works in, in bytes.
pub const MIN_MEMORY: u64 = 192 << 20;

/// The most processors that a guest can have.
pub const MAX_CPUS: u32 = 64;

/// One VM to launch.
#[derive(Clone, Debug)]
pub struct VmConfig {
    /// For its sockets. It is made with its parents, and removed when the VM ends.
    pub run_dir: PathBuf,
    /// Its task disk.
    pub disk: PathBuf,
    /// The digest of its root image: [`Machine::image`] when the disk was made.
    pub image: String,
    /// Its memory, in bytes.
    pub memory: u64,
    /// Its processors.
    pub cpus: u32,
}

impl VmConfig {
    fn check(&self) -> Result<(), Error> {
        if self.memory < MIN_MEMORY {
            return Err(Error::Shape(format!(
                "a VM needs at least {}M of memory",
                MIN_MEMORY >> 20
            )));
        }
        if !(1..=MAX_CPUS).contains(&self.cpus) {
            return Err(Error::Shape(format!("a VM has from 1 to {MAX_CPUS} processors")));
        }
        Ok(())
    }
}

/// What all VMs boot from.
#[derive(Debug)]
pub(crate) struct Boot {
    pub cache: Cache,
    pub qemu: Qemu,
    pub vsock_device: PathBuf,
    pub kernel: PathBuf,
    pub initramfs: File,
}

/// This host, ready to launch VMs.
#[derive(Clone, Debug)]
pub struct Machine {
    boot: Arc<Boot>,
    image: String,
    isolation: Isolation,
}

impl Machine {
    /// Checks that QEMU is installed and that `cache` is set up. It blocks for some milliseconds,
    /// or for a trial boot if KVM is there and has not been tried yet.
    pub fn open(cache: &Path, guest_program: &'static [u8]) -> Result<Self, Error> {
        let cache = Cache::new(cache);
        let qemu = program::QEMU.find()?;
        let kernel = cache.product(&recipe::KERNEL)?;
        let vsock_device = cache.product(&recipe::VSOCK)?;
        cache.product(&recipe::ROOT)?;
        let image = cache.default_image()?;

        let modules = kernel.with_file_name("modules");
        let initramfs = initramfs::build(guest_program, &modules).cannot("pack", modules)?;
        let isolation = isolation::detect(&cache, &qemu, &kernel);
        let qemu = Qemu::new(qemu, isolation.level);
        let boot = Arc::new(Boot { cache, qemu, vsock_device, kernel, initramfs });
        Ok(Self { boot, image, isolation })
    }

    /// The digest of the default root image.
    pub fn image(&self) -> &str {
        &self.image
    }

    /// Whether its VMs run on KVM, and why.
    pub fn isolation(&self) -> &Isolation {
        &self.isolation
    }

    /// Makes an empty, sparse task disk of `size` bytes, rounded down to whole MiB and at least
    /// [`MIN_DISK`](crate::MIN_DISK). It blocks. The file appears whole or not at all.
    pub fn create_disk(&self, path: &Path, size: u64) -> Result<(), Error> {
        disk::create(&self.boot.cache, path, size)
    }

    /// Starts a VM, once no earlier one has its disk open. It returns before the guest has booted;
    /// the caller sets the deadline for that.
    pub async fn launch(&self, config: VmConfig) -> Result<Vm, Error> {
        config.check()?;
        Vm::launch(self.boot.clone(), config).await
    }
}
