//! What the model is told of the tools, and of its own mistakes.

use serde_json::json;
use skep_shared::spec::BASIC_TOOLS;

use crate::{Bench, assert_has, call};

fn names(bench: &Bench) -> Vec<String> {
    bench.tools.definitions().into_iter().map(|tool| tool.name).collect()
}

#[tokio::test]
async fn all_definitions_together_suit_a_small_window() {
    let bench = Bench::with(|config| config.vision = true);
    assert_eq!(names(&bench), BASIC_TOOLS);
    let bytes = serde_json::to_string(&bench.tools.definitions()).unwrap().len();
    assert!(bytes < 3000, "{bytes}");
}

#[tokio::test]
async fn a_withheld_tool_is_neither_offered_nor_run() {
    let bench = Bench::with(|config| {
        config.tools = Some(["ls", "write_file"].map(String::from).into());
        config.read_only = true;
    });
    assert_eq!(names(&bench), ["ls"]);
    let text = bench.error("write_file", json!({ "file_path": "a", "content": "" })).await;
    assert_eq!(text, "Error: unknown tool \"write_file\". Your file and shell tools are: ls.");
}

#[tokio::test]
async fn wrong_arguments_are_named_beside_the_right_ones() {
    let bench = Bench::new();
    for (arguments, problem) in [
        (r#"{"file_path": "a"#, "not a valid JSON object"),
        ("[]", "not a valid JSON object"),
        ("", "missing field `file_path`"),
        (r#"{"path": "a"}"#, "unknown argument `path`"),
        (r#"{"file_path": 1}"#, "`file_path` must be of type string"),
        (r#"{"file_path": "a", "offset": -1}"#, "`offset` must be of type integer"),
    ] {
        let result = bench.run(&call("read_file", arguments), |_| {}).await;
        assert!(result.is_error);
        assert_has(&result.text, problem);
        assert_has(&result.text, "read_file(file_path: string, offset?: integer, limit?: integer)");
    }
}

#[tokio::test]
async fn quoted_numbers_and_nulls_are_forgiven() {
    let bench = Bench::new();
    bench.put("a", "one\ntwo\n");
    let arguments = json!({ "file_path": "a", "offset": "1", "limit": null });
    assert_eq!(bench.ok("read_file", arguments).await, "2\ttwo");
}

#[tokio::test]
async fn an_error_that_quotes_a_huge_argument_is_cut() {
    let text = Bench::new().error("read_file", json!({ "file_path": "é".repeat(50_000) })).await;
    assert!(text.starts_with("Error: ~/éé"));
}

#[tokio::test]
async fn todos_are_shown_back_and_checked() {
    let bench = Bench::new();
    let todos = |status| json!({ "todos": [{ "content": "Test", "status": status }] });
    assert_has(&bench.ok("write_todos", todos("completed")).await, "[x] Test");
    assert_has(&bench.error("write_todos", todos("done")).await, "in_progress");
}

#[tokio::test]
async fn a_cancelled_call_does_nothing() {
    let bench = Bench::new();
    bench.cancel.cancel();
    assert_has(&bench.sh("touch a").await, "cancelled");
    assert!(!bench.workspace.join("a").exists());
}
