//! Mounting, with errors that name the place.

use std::{ffi::CStr, fs, path::Path};

use rustix::mount::{self, MountFlags};

use crate::error::{Context, Result};

/// Mounts a filesystem that has no device, making `target` if it is missing.
pub fn mount(kind: &str, target: &str, flags: MountFlags, options: &CStr) -> Result<()> {
    mount_device(kind, kind, target, flags, options)
}

/// Mounts the filesystem on `device`, making `target` if it is missing.
pub fn mount_device(
    kind: &str,
    device: &str,
    target: &str,
    flags: MountFlags,
    options: &CStr,
) -> Result<()> {
    if !Path::new(target).exists() {
        fs::create_dir_all(target).context(format_args!("make {target}"))?;
    }
    mount::mount(device, target, kind, flags, options)
        .context(format_args!("mount {device} as {kind} on {target}"))
}

/// Shows `source` at `target` too, with exactly these flags.
pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>, flags: MountFlags) -> Result<()> {
    let target = target.as_ref();
    mount::mount_bind(source.as_ref(), target)
        .and_then(|()| mount::mount_remount(target, MountFlags::BIND | flags, c""))
        .context(format_args!("bind {}", target.display()))
}
