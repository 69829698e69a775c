//! The core of Skep on KVM, under each VMM. `make test-kvm` runs these where KVM works.
//!
//! A boot in an emulated host is very slow, so one task goes through all of it.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::process::geteuid;
use skep_tests::*;

#[test]
fn qemu_runs_a_task_through_a_merge_a_fork_a_kill_and_a_restore() {
    run_the_core("qemu", None, "landlock");
}

#[test]
fn firecracker_does_so_under_its_jailer_if_skep_is_root() {
    let guard = if geteuid().is_root() { "jailer" } else { "landlock" };
    run_the_core("firecracker", Some(&firecracker()), guard);
}

#[test]
fn firecracker_does_so_without_a_jailer() {
    let folder = tempfile::tempdir().unwrap();
    let alone = folder.path().join("firecracker");
    fs::copy(firecracker(), &alone).unwrap();
    run_the_core("firecracker", Some(&alone), "landlock");
}

fn firecracker() -> PathBuf {
    env::var_os("FIRECRACKER").expect("FIRECRACKER, the path of its binary").into()
}

fn run_the_core(vmm: &str, firecracker: Option<&Path>, guard: &str) {
    let (waiting, killed) = (Gate::new(), Gate::new());
    let model = Model::new([
        sh("seq 9 > shared; cat note /sys/block/vdb/queue/write_cache").prints("in\nwrite back"),
        tasks(["Top", "Bottom"]),
        sh("echo once >> log; sed -n '1p;9p' shared").prints("top\nbottom"),
        sh("head -c 3000000 /dev/zero | tr '\\0' x > large; cat log")
            .prints("once")
            .opens(&waiting)
            .when(&killed),
        say("Done"),
    ])
    .agent("Top", [sh("sed -i 1s/1/top/ shared"), say("Edited")])
    .agent("Bottom", [sh("sed -i 9s/9/bottom/ shared"), say("Edited")]);

    let skep =
        Skep::with(&model).own_cache().settings("memory = '256M'\ndisk = '128M'\ncpus = 1\n");
    skep.write("in/note", "in\n");
    // Firecracker must be chosen unasked. The shared cache may hold one, so QEMU is asked for.
    let skep = if firecracker.is_some() { skep } else { skep.env("SKEP_VMM", vmm) };
    let install = firecracker.into_iter().flat_map(|path| [Path::new("--firecracker"), path]);
    let setup = skep.command(["setup"]).args(install).finish().exited(0);
    assert_lacks(&setup.stderr, "warning");
    assert_has(&setup.stderr, &format!("kvm (a trial boot on KVM worked). VMM: {vmm}."));

    let run = skep.run("Work").args(["--dir", "in"]).env("SKEP_SNAPSHOTS", "off").spawn();
    run.until("the merges", || waiting.is_open().then_some(()));
    let ready = run.wait_for("vm.ready");
    let task = text(&ready["task"]);
    assert_started(&ready, vmm, "cold", guard);
    assert_confined_on_kvm(&run.descendant(vmm), guard);

    // The VM is paused while its disk is copied.
    let merged = run.wait_until("tool.finished", |it| it.to_string().contains(r"top\nbottom"));
    let fork = skep.command(["fork", task, "--at", &merged["seq"].to_string()]).finish().ok();

    let helpers = run.process().descendants();
    run.signal(Signal::KILL);
    assert_eq!(run.finish().code, None);
    eventually("the helpers to die", || (!helpers.iter().any(Process::is_alive)).then_some(()));
    skep.assert_nothing_left();
    assert_eq!(
        skep.journal(task).ended("interrupted").field("merge.finished", "status"),
        ["merged"; 2]
    );

    killed.open();
    let resumed = skep.command(["resume", task, "--json", "--out", "out"]).finish().completed();
    assert_started(resumed.one("vm.ready"), vmm, "restored", guard);
    assert_eq!(skep.read("out/log"), "once\n");
    assert!(skep.read("out/large") == "x".repeat(3_000_000));
    assert_has(skep.command(["diff", fork.trim()]).finish().ok(), "+bottom");
    skep.assert_nothing_left();
}

#[track_caller]
fn assert_started(ready: &Value, vmm: &str, start: &str, guard: &str) {
    let found = ["isolation", "vmm", "start"].map(|field| text(&ready[field]));
    assert_eq!(found, ["kvm", vmm, start]);
    assert_eq!(ready["interfaces"], json!(["lo"]));
    assert_has(ready["confinement"].to_string(), guard);
}

/// Asks the kernel, rather than Skep.
fn assert_confined_on_kvm(vmm: &Process, guard: &str) {
    let own = PathBuf::from(format!("/proc/{}", vmm.pid));
    let files = fs::read_dir(own.join("fd")).unwrap().flatten();
    let files: Vec<_> = files.flat_map(|file| fs::read_link(file.path())).collect();
    assert!(files.contains(&"anon_inode:kvm-vcpu:0".into()), "{files:?}");

    let status = ["CapPrm", "NoNewPrivs", "Seccomp"].map(|field| vmm.status(field));
    assert_eq!(status, ["0000000000000000", "1", "2"]);
    assert!(!vmm.status("Uid").split('\t').any(|id| id == "0"));
    assert_eq!(fs::read(own.join("environ")).unwrap(), b"");

    let jailed = guard == "jailer";
    assert_eq!(own.join("root/usr").exists(), !jailed);
    let network = |process: &Path| process.join("ns/net").metadata().unwrap().ino();
    assert_eq!(network(&own) == network("/proc/self".as_ref()), !jailed);
}
