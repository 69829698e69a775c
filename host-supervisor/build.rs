//! Builds the guest program that the `skep` binary carries, unless `SKEP_GUEST` names a prebuilt
//! one, and exposes its path as `SKEP_GUEST_PROGRAM`.

use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
    process::Command,
};

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Static, so that it runs on any root image and before one is mounted.
const RUSTFLAGS: &str = "-C target-feature=+crt-static -C relocation-model=static";

/// All that the guest program is made of, from the workspace's root.
const SOURCES: [&str; 5] = ["Cargo.lock", "Cargo.toml", "coordinator", "shared", "worker"];

/// What the outer build sets for itself, and must not reach the guest's.
const OUTER_SETTINGS: [&str; 4] =
    ["CARGO_ENCODED_RUSTFLAGS", "CLIPPY_ARGS", "RUSTC_WORKSPACE_WRAPPER", "RUSTC_WRAPPER"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=SKEP_GUEST");
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    let program = match env::var_os("SKEP_GUEST").filter(|path| !path.is_empty()) {
        Some(path) => workspace.join(path),
        None => build_guest(&workspace)?,
    };
    println!("cargo::rustc-env=SKEP_GUEST_PROGRAM={}", program.display());
    Ok(())
}

fn build_guest(workspace: &Path) -> Result<PathBuf, Box<dyn Error>> {
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }

    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. A folder beside the profiles serves them all,
    // and is not under the lock that the outer build holds.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target_dir = out.ancestors().nth(4).ok_or("OUT_DIR is too short")?.join("guest-program");

    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .current_dir(workspace)
        .args(["build", "--package", "skep-coordinator", "--bin", "skep-guest"])
        .args(["--profile", "guest", "--target", TARGET, "--target-dir"])
        .arg(&target_dir)
        .env("RUSTFLAGS", RUSTFLAGS);
    for name in OUTER_SETTINGS {
        cargo.env_remove(name);
    }
    if !cargo.status()?.success() {
        return Err("the guest program did not build; its errors are above".into());
    }
    Ok(target_dir.join(TARGET).join("guest/skep-guest"))
}
