//! The trace of a sandbox's session.

use serde_json::{Value, json};

use crate::{Task, collector::attribute};

async fn start_command(task: &Task, command: Value) -> u64 {
    let started = json!({ "command": command, "env": [], "tty": false, "by": "a" });
    task.record("", "command.started", started).await
}

async fn finish_command(task: &Task, started: u64, exit_code: i32, stdout: &str) {
    let finished = json!({
        "started": started, "exit_code": exit_code, "timed_out": false,
        "stdout": stdout, "stderr": "", "stdout_bytes": stdout.len(), "stderr_bytes": 0,
    });
    task.record("", "command.finished", finished).await;
}

#[tokio::test]
async fn a_session_is_a_trace_of_its_commands_and_transfers() {
    let task = Task::new().await;
    task.record("", "session.started", json!({})).await;
    let upload = json!({ "direction": "upload", "path": "a.txt", "tar": false, "by": "a" });
    let started = task.record("", "transfer.started", upload).await;
    task.record("", "transfer.finished", json!({ "started": started, "bytes": 4 })).await;

    let first = start_command(&task, json!("agent --run")).await;
    task.chat("", 0, "Hello", Some("Hi")).await;
    let egress = json!({ "host": "h", "port": 443, "reason": "listed" });
    task.record("coordinator", "egress.allowed", egress.clone()).await;
    let second = start_command(&task, json!(["false"])).await;
    task.record("coordinator", "egress.denied", egress).await;
    finish_command(&task, first, 0, "done").await;
    finish_command(&task, second, 1, "").await;
    task.record("", "session.finished", json!({ "reason": "idle" })).await;

    let collector = task.collected().await;
    let nesting = [
        "execute_tool upload < session",
        "chat m < execute_tool command",
        "egress h:443 < execute_tool command",
        // With two commands running, the host cannot tell whose connection it is.
        "deny h:443 < session",
        "execute_tool command < session",
        "execute_tool command < session",
    ];
    assert_eq!(collector.nesting(), nesting);
    let spans = collector.spans();
    for (span, key, value) in [
        (0, "skep.bytes", "4"),
        (4, "input.value", "agent --run"),
        (4, "output.value", "done"),
        (5, "input.value", r#"["false"]"#),
        (5, "error.type", "exit_code"),
        (6, "skep.reason", "idle"),
    ] {
        assert_eq!(attribute(&spans[span], key), value);
    }
}
