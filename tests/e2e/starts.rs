//! How a VM comes to be: cold, out of a snapshot, or out of a server's pool.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::{FileExt, symlink},
    path::PathBuf,
    process::Command,
    time::{Duration, SystemTime},
};

use skep_tests::*;

/// The time, and then values that no two VMs may share.
const FACTS: &str = "date +%s; cat /proc/sys/kernel/random/{boot_id,uuid}
    od -An -tx8 -N8 /dev/urandom; echo $SRANDOM$SRANDOM";

/// An installation whose cache has all but snapshots.
fn without_snapshots(model: &Model) -> Skep {
    let skep = Skep::with(model);
    let own = skep.path("cache");
    fs::create_dir(&own).expect("a new folder");
    let parts = fs::read_dir(cache()).expect("the cache").flatten();
    let changing = ["snapshots", "scratch", "setup.lock"];
    for part in parts.filter(|part| changing.iter().all(|name| part.file_name() != *name)) {
        symlink(part.path(), own.join(part.file_name())).expect("a link");
    }
    skep.env("SKEP_CACHE", own)
}

fn entries(folder: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

#[track_caller]
fn only_snapshot(skep: &Skep) -> PathBuf {
    let [snapshot] = entries(skep.path("cache/snapshots")).try_into().expect("one snapshot");
    snapshot
}

#[track_caller]
fn start(events: &Events) -> &str {
    text(&events.one("vm.ready")["start"])
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("a clock").as_secs()
}

/// Runs a task whose first command is [`FACTS`], checks its time, and gives its random values.
#[track_caller]
fn random_values(expected: &str, run: impl FnOnce() -> Events) -> Vec<String> {
    let (before, events, after) = (now(), run(), now());
    assert_eq!(start(&events), expected);
    let mut lines = events.results("coordinator")[0].lines();
    let time: u64 = lines.next().and_then(|time| time.parse().ok()).expect("the time");
    assert!((before..=after).contains(&time), "{time} is not within {before}..={after}");
    lines.take(4).map(str::to_owned).collect()
}

#[test]
fn an_old_snapshot_gives_each_clone_true_time_and_its_own_randomness_and_holds_no_task() {
    const PRIVATE: &str = "a-word-of-the-first-task";
    let model = Model::answering(|request| match request.step() {
        0 => sh(&format!("{FACTS}; echo {PRIVATE} | tee note >/tmp/note")),
        _ => say("Done"),
    });
    let skep = without_snapshots(&model);
    let first = skep.run(PRIVATE).finish().completed();
    assert_eq!(start(&first), "cold");

    let snapshot = only_snapshot(&skep);
    let holds = |text| Command::new("grep").args(["-qzF", text]).arg(&snapshot).status().unwrap();
    let found = ["Linux version", PRIVATE, first.task(), KEY].map(|text| holds(text).code());
    assert_eq!(found, [0, 1, 1, 1].map(Some));

    // The clock in a snapshot stands still, so any age beyond a task's own length would show.
    let saved = snapshot.metadata().unwrap().modified().unwrap();
    eventually("its age", || (saved.elapsed().ok()? > Duration::from_secs(10)).then_some(()));
    let clone = |_| random_values("restored", || skep.run("Look").finish().completed());
    let values = BTreeSet::from_iter((0..2).flat_map(clone));
    assert_eq!(values.len(), 8, "{values:?}");

    let woken = skep.command(["send", first.task(), "Wake up", "--json"]).finish().completed();
    assert_eq!(start(&woken), "restored");
    skep.assert_nothing_left();
}

#[test]
fn a_task_boots_cold_beside_a_damaged_snapshot_which_is_then_rebuilt() {
    let model = Model::answering(|_| say("Done"));
    let skep = without_snapshots(&model);
    let run = |snapshots| skep.run("Start").env("SKEP_SNAPSHOTS", snapshots).finish().completed();
    assert_has(skep.command(["setup"]).finish().exited(0).stderr, "snapshot: done");
    assert_eq!([start(&run("on")), start(&run("off"))], ["restored", "cold"]);

    let snapshot = File::options().write(true).open(only_snapshot(&skep)).unwrap();
    snapshot.write_all_at(b"damage", snapshot.metadata().unwrap().len() / 2).unwrap();
    assert_eq!([start(&run("on")), start(&run("on"))], ["cold", "restored"]);
    only_snapshot(&skep);
    skep.assert_nothing_left();
}

#[test]
fn a_vm_of_the_pool_serves_one_task_once_and_is_replaced() {
    let look = format!("{FACTS}; ls -A /workspace; test ! -e /opt/mark && touch /opt/mark mark");
    let model = Model::answering(move |request| match request.step() {
        0 => sh(&look).gives("given").lacks("rehearsal").lacks("mark"),
        _ => say("Done"),
    });
    let skep = Skep::with(&model).env("SKEP_POOL", "1");
    let server = skep.serve();
    let is_ready = || entries(skep.home().join("pool")).iter().any(|vm| vm.join("ready").exists());
    let run = |mut submit: Value| {
        eventually("a VM in the pool", || is_ready().then_some(()));
        let mut socket = server.connect();
        (submit["prompt"], submit["files"]) = (json!("Look"), json!({"given": ""}));
        let task = socket.submit(submit);
        socket.follow(&task).ended("completed")
    };

    let values = BTreeSet::from_iter((0..2).flat_map(|_| random_values("warm", || run(json!({})))));
    assert_eq!(values.len(), 8, "{values:?}");
    assert_eq!(entries(skep.home().join("run")).len(), 2, "each task keeps its own VM");
    assert_ne!(start(&run(json!({"cpus": 1}))), "warm");
    assert!(is_ready());

    server.running.signal(Signal::TERM);
    server.running.finish().exited(0);
    skep.assert_nothing_left();
}
