//! The request to LangSmith, held to docs.langchain.com/langsmith/trace-with-opentelemetry. The
//! receiver is on loopback: no test reaches the hosted service.

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};

use crate::{
    Task,
    collector::{Collector, attribute},
    message,
};

/// The attributes that Skep sends, and the field of a run that the page maps each to.
const MAPPING: [(&str, &str); 14] = [
    ("langsmith.span.kind", "run_type"),
    ("langsmith.metadata.thread_id", "metadata.thread_id"),
    ("langsmith.metadata.ls_model_name", "metadata.ls_model_name"),
    ("metadata", "metadata.*"),
    ("gen_ai.system", "metadata.ls_provider"),
    ("gen_ai.request.model", "invocation_params.model"),
    ("gen_ai.tool.name", "invocation_params.tool_name"),
    ("gen_ai.input.messages", "inputs.messages"),
    ("gen_ai.output.messages", "outputs.messages"),
    ("input.value", "inputs"),
    ("output.value", "outputs"),
    ("gen_ai.usage.input_tokens", "usage_metadata.input_tokens"),
    ("gen_ai.usage.output_tokens", "usage_metadata.output_tokens"),
    ("gen_ai.usage.total_tokens", "usage_metadata.total_tokens"),
];

/// What LangSmith makes of a span, by that mapping alone.
fn run(span: &Span) -> Value {
    let is_set = |(key, _): &(&str, &str)| span.attributes.iter().any(|pair| pair.key == *key);
    let field = |(key, field)| {
        let text = attribute(span, key);
        (field, serde_json::from_str(&text).unwrap_or(Value::String(text)))
    };
    let mut run: Value = MAPPING.into_iter().filter(is_set).map(field).collect();
    if let Some(exception) = span.events.iter().find(|event| event.name == "exception") {
        let about = Span { attributes: exception.attributes.clone(), ..Span::default() };
        run["error"] = attribute(&about, "exception.message").into();
    }
    run
}

async fn sent(task: &Task, more: &[(&str, &str)]) -> Collector {
    let smith = Collector::start(|_, _| 200).await;
    let usual = [
        ("LANGSMITH_TRACING", "true"),
        ("LANGSMITH_ENDPOINT", &smith.url),
        ("LANGSMITH_API_KEY", "k"),
    ];
    task.send(task.tracer_with(json!({}), &[&usual, more].concat())).await.unwrap();
    smith
}

#[tokio::test]
async fn its_documented_mapping_gives_the_right_runs() {
    let task = Task::start().await;
    task.chat("coordinator", 0, "Count", None).await;
    task.chat("coordinator", 0, "Count", Some("Three")).await;
    task.run_tool("a b c").await;
    task.complete().await;
    let smith = sent(&task, &[]).await;

    let runs: Vec<_> = smith.spans().iter().map(run).collect();
    let reply = json!({ "role": "assistant", "parts": message("", "Three")["parts"], "finish_reason": "stop" });
    let expected = [
        json!({ "run_type": "llm", "error": "cannot answer Count" }),
        json!({
            "run_type": "llm", "error": null, "invocation_params.model": "m",
            "metadata.ls_provider": "openai", "metadata.ls_model_name": "m",
            "inputs.messages": [message("user", "Count")], "outputs.messages": [reply],
            "usage_metadata.input_tokens": 7, "usage_metadata.output_tokens": 2,
            "usage_metadata.total_tokens": 9,
        }),
        json!({
            "run_type": "tool", "invocation_params.tool_name": "ls",
            "inputs": { "path": "." }, "outputs": "a b c",
        }),
        json!({ "run_type": "chain", "outputs": 3, "usage_metadata.total_tokens": null }),
        json!({ "run_type": "chain", "inputs": "Count", "usage_metadata.total_tokens": null }),
    ];
    assert_eq!(runs.len(), expected.len());
    for (run, expected) in runs.iter().zip(expected) {
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(run[field], *value, "{field} of {run}");
        }
        assert_eq!(run["metadata.thread_id"], task.id.to_string());
    }
    let own = &runs[1]["metadata.*"];
    assert_eq!([&own["skep_attempt"], &own["skep_first_token_ms"]], [2, 250]);
    assert_eq!(own["skep_cost"], 0.5);
    let chat = &smith.spans()[1];
    assert_eq!(chat.events[0].name, "new_token");
    assert_eq!(chat.events[0].time_unix_nano - chat.start_time_unix_nano, 250_000_000);

    // It drops a run whose parent never arrives, and takes a session for the project.
    assert_eq!(smith.nesting().len(), runs.len() - 1);
    assert!(!format!("{:?}", smith.spans()).contains("langsmith.trace.session"));
}

#[tokio::test]
async fn the_headers_name_a_project_or_an_agent_and_never_both() {
    let task = Task::start().await;
    task.complete().await;
    let project = [("LANGSMITH_PROJECT", "demo"), ("LANGSMITH_WORKSPACE_ID", "w")];
    let agent = [("LANGSMITH_AGENT_ID", "bee"), ("LANGSMITH_AGENT_ENVIRONMENT", "Staging")];
    for (variables, expected) in [
        (project, [Some("demo"), Some("w"), None, None]),
        (agent, [None, None, Some("bee"), Some("staging")]),
    ] {
        let smith = sent(&task, &variables).await;
        let request = &smith.accepted.borrow()[0];
        let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap());
        assert_eq!(request.uri, "/otel/v1/traces");
        assert_eq!(header("content-type"), Some("application/x-protobuf"));
        assert_eq!(header("x-api-key"), Some("k"));
        let names = [
            "langsmith-project",
            "x-tenant-id",
            "langsmith-agent-id",
            "langsmith-agent-environment",
        ];
        assert_eq!(names.map(header), expected);
    }
}
