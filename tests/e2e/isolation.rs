//! The guest is a machine of its own, and each agent has a cell of its own in it.

use std::{fs, path::PathBuf, process::Command};

use skep_tests::*;

/// The file behind all of the guest's memory.
fn memory_of(qemu: &Process) -> PathBuf {
    let files = fs::read_dir(format!("/proc/{}/fd", qemu.pid)).expect("QEMU's files").flatten();
    let in_memory = files.map(|file| file.path()).filter(|path| {
        fs::read_link(path).is_ok_and(|target| target.to_string_lossy().starts_with("/memfd:"))
    });
    in_memory.max_by_key(|path| path.metadata().map_or(0, |file| file.len())).expect("memory")
}

#[test]
fn the_guest_has_its_own_kernel_no_network_card_and_no_key() {
    let (asked, searched) = (Gate::new(), Gate::new());
    let host_boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let model = Model::new([
        sh("cat /proc/sys/kernel/random/boot_id").gives("-").lacks(host_boot.trim()),
        sh("awk -F: 'NR > 2 { print $1 }' /proc/net/dev").prints("lo"),
        sh("env").gives("PATH=").lacks(KEY).lacks("OPENAI"),
        sh("command -v python3 pip pytest git curl sh | wc -l").prints("6"),
        say("Looked around").opens(&asked).when(&searched),
    ]);
    let collector = Collector::start();
    let skep = Skep::with(&model).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    let run = skep.run("A prompt to find in memory").env("RUST_LOG", "trace").spawn();
    run.until("the last request", || asked.is_open().then_some(()));

    let memory = memory_of(&run.descendant("qemu"));
    let holds = |text| Command::new("grep").args(["-qzF", text]).arg(&memory).status().unwrap();
    assert_eq!(holds("A prompt to find in memory").code(), Some(0));
    assert_eq!(holds(KEY).code(), Some(1), "the key is in the guest's memory");
    searched.open();

    let run = run.finish();
    assert_lacks(format!("{}{}{:?}", run.stdout, run.stderr, collector.traces(1)), KEY);
    assert_eq!(run.completed().one("vm.ready")["interfaces"], json!(["lo"]));
    assert!(model.requests().iter().all(|request| request.key() == KEY));
    skep.assert_never_stored(KEY);
}

#[test]
fn a_worker_has_the_coordinators_live_files_and_nothing_of_a_siblings() {
    let (left_ready, right_ready) = (Gate::new(), Gate::new());
    let (left_looked, right_looked) = (Gate::new(), Gate::new());
    let worker =
        |own: &str, other: &str, [ready, other_ready, looked, other_looked]: [&Gate; 4]| {
            [
                sh("cat draft /opt/installed; test ! -e /usr/bin/yes").prints("unsaved\ninstalled"),
                sh(&format!(
                    "echo {own} > {own}; echo {own} > /tmp/name; sleep 1000 &
                 perl -MIO::Socket::INET -e '
                     $port = IO::Socket::INET->new(LocalPort => 8000, Listen => 1) or die $!;
                     fork or sleep 1000'"
                )),
                sh(&format!("test ! -e {other}; cat /tmp/name; pgrep -cx sleep"))
                    .prints(&format!("{own}\n1"))
                    .opens(ready)
                    .when(other_ready),
                say("Alone").opens(looked).when(other_looked),
            ]
        };
    let model = Model::new([
        sh("echo unsaved > draft; echo installed > /opt/installed; rm /usr/bin/yes; sleep 999 &"),
        tasks(["Left", "Right"]),
        sh("cat left right; test ! -e /tmp/name; pgrep -ax sleep | cut -d' ' -f2-")
            .prints("left\nright\nsleep 999"),
        say("Merged"),
    ])
    .agent(
        "Left",
        worker("left", "right", [&left_ready, &right_ready, &left_looked, &right_looked]),
    )
    .agent(
        "Right",
        worker("right", "left", [&right_ready, &left_ready, &right_looked, &left_looked]),
    );

    let events = Skep::with(&model).run("Fork").finish().completed();
    let parents: Vec<_> = events.of("agent.started").iter().map(|it| &it["parent"]).collect();
    assert_eq!(json!(parents), json!([null, "coordinator", "coordinator"]));
    assert!(model.requests_of("Fork")[0].tools().contains(&"task"));
    assert!(!model.requests_of("Left")[0].tools().contains(&"task"));
}
