//! How spans reach collectors that are slow or strict.

use std::time::Duration;

use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    Task,
    collector::{Collector, attribute},
};

#[tokio::test]
async fn a_huge_result_is_capped_and_nothing_is_lost_to_a_size_limit() {
    let task = Task::start().await;
    for _ in 0..50 {
        task.run_tool(&"x".repeat(30_000)).await;
    }
    task.run_tool(&"x".repeat(5 << 20)).await;
    task.complete().await;

    // The first refuses for good, so batches must be small enough from the start.
    let strict = Collector::start(|_, bytes| if bytes > 1_000_000 { 400 } else { 200 }).await;
    let stricter = Collector::start(|_, bytes| if bytes > 100_000 { 413 } else { 200 }).await;
    for collector in [strict, stricter] {
        task.send(task.tracer(&collector.url)).await.unwrap();
        assert_eq!(collector.spans().len(), 53);
        assert!(attribute(&collector.span("execute_tool ls"), "output.value").contains("omitted"));
    }
}

#[tokio::test]
async fn spans_arrive_while_the_turn_runs_and_after_a_passing_failure() {
    let task = Task::start().await;
    let collector = Collector::start(|request, _| if request < 2 { 503 } else { 200 }).await;
    task.tracer(&collector.url).follow(task.id, 1);
    task.run_tool("done").await;
    collector.reaches(1).await;
    assert_eq!(collector.spans()[0].name, "execute_tool ls");
}

#[tokio::test]
async fn each_destination_gets_the_trace_and_only_its_own_key() {
    let task = Task::start().await;
    task.complete().await;
    let (otlp, smith) = (Collector::start(|_, _| 200).await, Collector::start(|_, _| 200).await);
    let third = Collector::start(|_, _| 200).await;
    let tables =
        json!({ "third": { "endpoint": format!("{}/in", third.url), "headers_env": "THIRD" } });
    let tracer = task.tracer_with(
        tables,
        &[
            ("THIRD", "x-token=c"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &otlp.url),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20a==, x-team = b"),
            ("LANGSMITH_TRACING", "true"),
            ("LANGSMITH_ENDPOINT", &smith.url),
            ("LANGSMITH_API_KEY", "key"),
            ("LANGSMITH_PROJECT", "my project"),
        ],
    );
    task.send(tracer).await.unwrap();
    assert_eq!([smith.spans(), third.spans()], [otlp.spans(), otlp.spans()]);
    let third = &third.accepted.borrow()[0];
    assert_eq!((third.uri.path(), third.headers["x-token"].as_bytes()), ("/in", &b"c"[..]));
    assert!(!third.headers.contains_key("x-api-key") && !third.headers.contains_key("x-team"));

    let (otlp, smith) = (&otlp.accepted.borrow()[0], &smith.accepted.borrow()[0]);
    assert_eq!([otlp.uri.path(), smith.uri.path()], ["/v1/traces", "/otel/v1/traces"]);
    assert_eq!(otlp.headers["content-type"], "application/x-protobuf");
    assert_eq!(otlp.headers["authorization"], "Basic a==");
    assert_eq!(smith.headers["x-api-key"], "key");
    assert_eq!(smith.headers["langsmith-project"], "my project");
    assert!(!otlp.headers.contains_key("x-api-key") && !smith.headers.contains_key("x-team"));
}

#[tokio::test]
async fn a_flush_says_what_was_refused_and_that_is_not_sent_again() {
    let task = Task::start().await;
    task.complete().await;
    let collector = Collector::start(|_, _| 422).await;
    let error = task.send(task.tracer(&collector.url)).await.unwrap_err();
    assert!(error.contains(&format!("{} refused 2 span(s) (422", collector.url)), "{error}");
    assert_eq!(task.tracer(&collector.url).standings()[0].owed, 0);
}

#[tokio::test]
async fn a_silent_collector_holds_up_neither_the_task_nor_the_exit() {
    let task = Task::start().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let tracer = task.tracer_with(
        json!({}),
        &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url), ("OTEL_EXPORTER_OTLP_TIMEOUT", "0")],
    );
    tracer.follow(task.id, 1);
    task.run_tool("done").await;
    let _held = silent.accept().await.unwrap();
    task.complete().await;
    let error = tracer.flush(Duration::ZERO).await.unwrap_err().to_string();
    assert!(error.contains("did not answer in time"), "{error}");
}

/// The exporter reads this variable by itself, so the test above needs a process that has it.
#[test]
fn headers_in_the_real_environment_do_not_reach_langsmith() {
    let run = std::process::Command::new(std::env::current_exe().unwrap())
        .arg("each_destination_gets_the_trace_and_only_its_own_key")
        .env_clear()
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=b,x-api-key=other")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&run.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
