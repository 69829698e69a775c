//! All that is particular to QEMU: its command line, and the files that it may see.

use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    path::{Path, PathBuf},
};

use skep_shared::link::KERNEL_MARK;

use crate::{
    Level, VmConfig,
    confine::{Jail, Role},
    isolation::KVM_DEVICE,
    tsc,
};

/// For every guest. A panic resets the machine at once, and QEMU then exits. Cells come and go
/// without waiting for the kernel's grace periods, and a paused VM is not taken for a hung one.
const KERNEL_LINE: &str = "console=ttyS0 quiet reboot=t panic=-1 pci=off 8250.nr_uarts=1 audit=0 \
    lsm=landlock,yama cryptomgr.notests transparent_hugepage=madvise rcupdate.rcu_expedited=1 \
    cgroup_favordynmods=true nowatchdog";

/// Slow steps of the kernel's start that a guest has no use for: self-tests, an entropy source
/// beside the processor's own, keys for signed modules, and files for tuning and tracing.
const SKIPPED_STEPS: &str = "blake2s_mod_init,crypto_kdf108_init,jent_mod_init,\
    load_system_certificate_list,param_sysfs_builtin_init,pci_arch_init,slab_late_init,\
    slab_sysfs_init,trace_eval_init,tracer_init_tracefs";

/// Under emulation, calibrating timers hangs, random addresses defeat the cache of translated
/// code, and the mitigations guard against a processor that the guest does not run on.
const EMULATED_KERNEL_LINE: &str =
    "tsc=reliable no_timer_check norandmaps mitigations=off init_on_alloc=0";

/// All that QEMU can emulate, which covers Python's wheels, less what it emulates slowly: byte-wise
/// string instructions and a fifth level of page tables.
const EMULATED_CPU: &str = "max,erms=off,fsrm=off,la57=off,svm=off";

/// QEMU, and how it runs guests here.
#[derive(Debug)]
pub struct Qemu {
    program: PathBuf,
    level: Level,
    kernel_line: String,
}

/// What a VM is made of. QEMU gets descriptors, so it needs no access to their folders.
pub struct Parts<'a> {
    pub kernel: &'a File,
    pub initramfs: &'a File,
    pub image: &'a File,
    pub disk: &'a File,
    /// Connected to the vsock device.
    pub vsock: &'a UnixStream,
}

impl Qemu {
    pub fn new(program: PathBuf, level: Level) -> Self {
        let mut kernel_line =
            format!("{KERNEL_LINE} initcall_blacklist={SKIPPED_STEPS} {KERNEL_MARK}");
        if level == Level::Emulated {
            kernel_line += &format!(" {EMULATED_KERNEL_LINE} tsc_early_khz={}", tsc::kilohertz());
        }
        Self { program, level, kernel_line }
    }

    /// The process that runs a task's VM.
    pub fn command(&self, config: &VmConfig, parts: &Parts<'_>) -> io::Result<Jail> {
        let mut qemu = self.bare(parts.kernel, config.memory, config.cpus)?;
        let initramfs = qemu.pass(parts.initramfs.as_fd())?;
        qemu.args(["-initrd", &format!("/proc/self/fd/{initramfs}")]);

        // Errors go to the guest: by default, a full disk on the host would pause the VM for ever.
        let disks = [(parts.image, "read-only=on"), (parts.disk, "discard=unmap")];
        for (index, (file, access)) in disks.into_iter().enumerate() {
            let fd = qemu.pass(file.as_fd())?;
            let file = format!("driver=file,filename=/dev/fdset/{index},locking=off,{access}");
            let device = format!("drive=disk{index},werror=report,rerror=report");
            qemu.args(["-add-fd", &format!("fd={fd},set={index}")]);
            qemu.args(["-blockdev", &format!("node-name=disk{index},{file}")]);
            qemu.args(["-device", &format!("virtio-blk-device,{device}")]);
        }

        let vsock = qemu.pass(parts.vsock.as_fd())?;
        qemu.args(["-chardev", &format!("socket,id=vsock,fd={vsock}")]);
        qemu.args(["-device", "vhost-user-vsock-device,chardev=vsock"]);
        Ok(qemu)
    }

    /// A machine with a kernel and a console, and nothing else.
    fn bare(&self, kernel: &File, memory: u64, cpus: u32) -> io::Result<Jail> {
        let mut qemu = Jail::new(&self.program, Role::Vmm)?;
        if let Some(prefix) = self.program.canonicalize()?.ancestors().nth(2) {
            for folder in ["lib", "share/qemu", "share/seabios"] {
                qemu.allow_reading(&prefix.join(folder));
            }
        }
        match self.level {
            Level::Kvm => {
                qemu.allow_device(KVM_DEVICE.as_ref())?;
                qemu.args(["-accel", "kvm", "-cpu", "host,vmx=off,svm=off"]);
            }
            // The cap on translated code is otherwise 1 GiB, which a guest could fill.
            Level::Emulated => qemu.args(["-accel", "tcg,tb-size=256", "-cpu", EMULATED_CPU]),
        }

        let memory = format!("{}M", memory >> 20);
        let kernel = format!("/proc/self/fd/{}", qemu.pass(kernel.as_fd())?);
        qemu.allow_reading(kernel.as_ref());
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        qemu.args(["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"]);
        qemu.args(["-machine", "microvm,memory-backend=ram,rtc=on", "-serial", "stdio"]);
        qemu.args(["-global", "virtio-mmio.force-legacy=false"]);
        // Shared, because the vsock device is another process.
        qemu.args(["-object", &format!("memory-backend-memfd,id=ram,size={memory},share=on")]);
        qemu.args(["-m", &memory, "-smp", &cpus.to_string()]);
        qemu.args(["-kernel", &kernel, "-append", &self.kernel_line]);
        Ok(qemu)
    }
}

/// The process that boots `kernel` alone on KVM.
pub fn trial(program: &Path, kernel: &Path) -> io::Result<Jail> {
    Qemu::new(program.into(), Level::Kvm).bare(&File::open(kernel)?, crate::MIN_MEMORY, 1)
}
