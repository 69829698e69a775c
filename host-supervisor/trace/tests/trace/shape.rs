//! What a trace holds.

use serde_json::{Value, json};

use crate::{
    Task,
    collector::{Collector, attribute},
};

fn message(role: &str, content: &str) -> Value {
    json!({ "role": role, "parts": [{ "type": "text", "content": content }] })
}

async fn chat(task: &Task, agent: &str, repeated: usize, new: &str, reply: &str) {
    let started = json!({
        "model": "m", "provider": "openai", "step": 1, "purpose": "step",
        "repeated": repeated, "messages": [message("user", new)],
    });
    task.record(agent, "model.started", started).await;
    let finished = json!({
        "model": "m", "step": 1, "purpose": "step", "finish_reason": "stop",
        "usage": { "input_tokens": 7, "output_tokens": 2 }, "reply": { "text": reply },
    });
    task.record(agent, "model.finished", finished).await;
}

async fn start_worker(task: &Task, worker: &str, call: &str) {
    task.record(worker, "agent.started", json!({ "parent": "coordinator", "call": call })).await;
}

#[tokio::test]
async fn a_turn_is_one_nested_trace() {
    let task = Task::start().await;
    let vm = json!({
        "isolation": "emulated", "confinement": [], "image": "i", "memory": 1, "cpus": 1,
        "boot_ms": 60_000, "kernel": "6", "interfaces": [],
    });
    task.record("", "vm.ready", vm).await;
    task.start_tool("coordinator", "task", "a").await;
    start_worker(&task, "worker-1", "a").await;
    task.record("worker-1", "message.added", json!({ "from": "coordinator", "text": "Part" }))
        .await;
    chat(&task, "worker-1", 0, "Part", "Running").await;
    task.start_tool("worker-1", "execute", "a").await;
    task.record("worker-1", "egress.denied", json!({ "host": "h", "port": 1, "reason": "r" }))
        .await;
    task.finish_tool("worker-1", "a", "output").await;
    task.finish_agent("worker-1").await;
    let merge = json!({
        "worker": "worker-1", "call": "a", "status": "merged",
        "files": ["f"], "file_count": 1, "conflicts": [],
    });
    task.record("coordinator", "merge.finished", merge).await;
    task.finish_tool("coordinator", "a", "merged").await;
    task.complete().await;

    let collector = task.collected().await;
    let nesting = [
        "start_vm < turn 1",
        "chat m < invoke_agent worker-1",
        "execute_tool execute < invoke_agent worker-1",
        "invoke_agent worker-1 < execute_tool task",
        "merge worker-1 < execute_tool task",
        "execute_tool task < invoke_agent coordinator",
        "invoke_agent coordinator < turn 1",
    ];
    assert_eq!(collector.nesting(), nesting);
    let root = collector.span("turn 1");
    for span in collector.spans() {
        assert_eq!(span.trace_id, root.trace_id);
        assert!(span.start_time_unix_nano >= root.start_time_unix_nano);
        assert_eq!(attribute(&span, "langsmith.metadata.thread_id"), task.id.to_string());
    }
    for (span, key, value) in [
        ("turn 1", "input.value", "Count"),
        ("invoke_agent worker-1", "input.value", "Part"),
        ("invoke_agent worker-1", "output.value", "3"),
        ("invoke_agent worker-1", "openinference.span.kind", "AGENT"),
        ("chat m", "langsmith.span.kind", "llm"),
        ("chat m", "gen_ai.system", "openai"),
        ("chat m", "gen_ai.usage.input_tokens", "7"),
        ("execute_tool execute", "input.value", r#"{"path":"."}"#),
        ("execute_tool execute", "output.value", "output"),
        ("merge worker-1", "skep.files", r#"["f"]"#),
    ] {
        assert_eq!(attribute(&collector.span(span), key), value);
    }
    assert_eq!(collector.span("execute_tool execute").events[0].name, "egress.denied");
}

#[tokio::test]
async fn a_worker_finds_its_call_whether_it_starts_before_or_after_it() {
    let task = Task::start().await;
    start_worker(&task, "worker-1", "a").await;
    task.start_tool("coordinator", "task", "a").await;
    task.finish_tool("coordinator", "a", "running").await;
    start_worker(&task, "worker-2", "a").await;
    start_worker(&task, "worker-3", "of an earlier turn").await;
    for worker in ["worker-1", "worker-2", "worker-3"] {
        task.finish_agent(worker).await;
    }
    task.complete().await;
    let nesting = [
        "invoke_agent worker-1 < execute_tool task",
        "invoke_agent worker-2 < execute_tool task",
        "invoke_agent worker-3 < invoke_agent coordinator",
    ];
    assert_eq!(task.collected().await.nesting()[1..4], nesting);
}

#[tokio::test]
async fn a_request_shows_the_messages_that_it_repeats() {
    let task = Task::start().await;
    chat(&task, "coordinator", 0, "one", "two").await;
    chat(&task, "coordinator", 2, "three", "dropped").await;
    chat(&task, "coordinator", 3, "four", &"é".repeat(100_000)).await;
    task.complete().await;

    let span = task.collected().await.span("chat m");
    let parsed = |key| serde_json::from_str::<Value>(&attribute(&span, key)).unwrap();
    let expected = [("user", "one"), ("assistant", "two"), ("user", "three"), ("user", "four")];
    assert_eq!(parsed("gen_ai.input.messages"), json!(expected.map(|it| message(it.0, it.1))));
    let reply = &parsed("gen_ai.output.messages")[0]["parts"][0]["content"];
    assert!(reply.as_str().unwrap().contains("bytes omitted"));
}

#[tokio::test]
async fn an_interrupted_turn_ends_in_errors_and_its_resumption_is_a_new_trace() {
    let task = Task::start().await;
    task.start_tool("coordinator", "execute", "a").await;
    let interruption = task.finish_turn("interrupted").await;
    task.start_turn(true).await;
    task.complete().await;

    let first = task.collected().await;
    assert_eq!(first.nesting().len(), 2);
    assert!(first.spans().iter().all(|span| attribute(span, "error.type") == "interrupted"));
    assert_eq!(task.collected().await.spans(), first.spans());

    let second = Collector::start(|_, _| 200).await;
    task.export(&second.tracer(), interruption).await.unwrap();
    assert_ne!(second.span("turn 1").trace_id, first.span("turn 1").trace_id);
}
