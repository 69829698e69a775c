//! `execute`. What needs cgroups or PID 1 is tested in a VM, by the end-to-end suite.

use std::{fs, time::Duration};

use serde_json::json;

use crate::{Bench, assert_has, call, word_after};

async fn until(condition: impl Fn() -> bool) {
    let met = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), met).await.unwrap();
}

/// Whether the process whose id is in the file `pid` still runs.
fn is_alive(bench: &Bench) -> bool {
    let pid = String::from_utf8(bench.get("pid")).unwrap();
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|it| !it.contains(") Z "))
}

#[tokio::test]
async fn output_keeps_its_order_and_statuses_are_exact() {
    let bench = Bench::new();
    assert_eq!(bench.sh("true").await, "[exit status 0]");
    assert_eq!(bench.sh("echo a; echo b >&2; printf c; exit 3").await, "a\nb\nc\n[exit status 3]");
    assert_eq!(bench.error("execute", json!({ "command": "exit 137" })).await, "[exit status 137]");
    assert_eq!(bench.sh("kill -9 $$").await, "[killed by signal 9]");
    assert_eq!(bench.sh(r"printf 'caf\351'").await, "caf\\xe9\n[exit status 0]");
}

#[tokio::test]
async fn a_command_inherits_nothing_but_its_environment() {
    let bench = Bench::new();
    assert_eq!(bench.sh("cat; pwd; echo ${CARGO-unset}").await, "~\nunset\n[exit status 0]");
    assert_eq!(bench.sh("ls /proc/$$/fd; :").await, "0\n1\n2\n[exit status 0]");
    assert_eq!(bench.sh("yes | head -1").await, "y\n[exit status 0]");
}

#[tokio::test]
async fn a_server_outlives_its_command_and_can_keep_writing() {
    let bench = Bench::new();
    let server = "until [ -e go ]; do sleep 0.01; done; seq 100000 && touch wrote; exec sleep 600";
    assert_eq!(
        bench.sh(&format!("({server}) & echo $! >pid; echo hi")).await,
        "hi\n[exit status 0]"
    );
    bench.put("go", "");
    until(|| bench.workspace.join("wrote").exists()).await;
    assert!(is_alive(&bench));
    bench.tools.kill_commands().await;
    until(|| !is_alive(&bench)).await;
}

#[tokio::test]
async fn a_time_out_keeps_the_output_and_leaves_no_survivor() {
    let bench = Bench::new();
    let command = "trap '' TERM; echo start; sleep 600 & echo $! >pid; sleep 600";
    let text = bench.error("execute", json!({ "command": command, "timeout": 1 })).await;
    assert!(text.starts_with("start\n[timed out after 1 s"), "{text}");
    until(|| !is_alive(&bench)).await;
}

#[tokio::test]
async fn output_is_live_and_a_cancel_kills_the_command() {
    let bench = Bench::new();
    let call = call("execute", json!({ "command": "echo $$ >pid; echo up; sleep 600" }));
    let result = bench.run(&call, |_| bench.cancel.cancel()).await;
    assert_eq!(result.text, "up\n[cancelled]");
    until(|| !is_alive(&bench)).await;
}

#[tokio::test]
async fn long_output_keeps_its_ends_and_is_saved_whole_under_a_stable_name() {
    let bench = Bench::new();
    let text = bench.sh("seq 100000").await;
    assert_eq!(text, bench.sh("seq 100000").await);

    let whole = fs::read_to_string(word_after(&text, "output is in ").unwrap()).unwrap();
    assert_eq!(whole.lines().count(), 100_000);
    let (head, rest) = text.split_once("[... ").unwrap();
    let tail = rest.split_once("...]\n").unwrap().1.strip_suffix("[exit status 0]").unwrap();
    assert!(whole.starts_with(head) && whole.ends_with(tail));
    let omitted: usize = word_after(&text, "[... ").unwrap().parse().unwrap();
    assert_eq!(head.len() + omitted + tail.len(), whole.len());
}

#[tokio::test]
async fn the_saved_output_has_a_cap() {
    let bench = Bench::new();
    let text = bench.sh("seq 1 50000000").await;
    assert!(text.starts_with("1\n2\n") && text.ends_with("\n50000000\n[exit status 0]"));
    let saved = word_after(&text, "the first 64 MiB are in ").unwrap();
    assert_eq!(fs::metadata(saved).unwrap().len(), 64 << 20);
}

#[tokio::test]
async fn endless_output_still_times_out_and_does_not_flood_viewers() {
    let bench = Bench::new();
    let call = call("execute", json!({ "command": "yes", "timeout": 0.5 }));
    let result = bench.run(&call, |text| assert!(text.len() <= 8192)).await;
    assert_has(&result.text, "y\n[timed out after 0.5 s");
}

#[tokio::test]
async fn the_shell_survives_losing_its_workspace_and_commands_that_cannot_run() {
    let bench = Bench::new();
    bench.sh("rmdir ../workspace").await;
    assert_eq!(bench.sh("pwd").await, "~\n[exit status 0]");
    assert_has(&bench.sh("echo \0").await, "NUL");
    assert_has(&bench.sh(&"#".repeat(200_000)).await, "write_file");
}
