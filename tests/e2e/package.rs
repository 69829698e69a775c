//! The whole product on real input: a package from PyPI, with its own test suite.

use std::process::Command;

use skep_tests::*;

const SOURCE: &str = "inflection-0.5.1";
const MODULE: &str = "inflection/__init__.py";

/// Downloads the package's source into `skep`'s working folder, and packs it for an upload.
fn download(skep: &Skep) -> Vec<u8> {
    let run = |program, args: &[&str]| {
        on_host(Command::new(program).args(args).current_dir(skep.path("")))
    };
    run(
        "python3",
        &["-m", "pip", "download", "--no-deps", "--no-binary=inflection", "inflection==0.5.1"],
    );
    run("tar", &["-xzf", &format!("{SOURCE}.tar.gz")]);
    run("tar", &["-cf", "workspace.tar", "-C", SOURCE, "."]);
    std::fs::read(skep.path("workspace.tar")).expect("an archive")
}

/// A worker that edits a file, adds a test of that edit, and runs it with its part of the suite.
fn worker(name: &str, [file, old, new]: [&str; 3], assertion: &str) -> [Reply; 3] {
    let test = format!("from inflection import *\n\ndef test_{name}():\n    assert {assertion}\n");
    [
        call("edit_file", json!({"file_path": file, "old_string": old, "new_string": new})).and(
            call("write_file", json!({"file_path": format!("test_{name}.py"), "content": test})),
        ),
        sh(&format!("pytest -q -k {name}; echo test_*.py | tr ' ' '\\n' | wc -l"))
            .gives(" passed")
            .gives("\n2\n"),
        say("Its tests pass."),
    ]
}

#[test]
fn three_workers_change_a_real_package_and_the_merged_suite_passes() {
    let dashes = [MODULE, "word.replace('_', '-')", "re.sub('[_ ]', '-', word)"];
    let geese = [
        MODULE,
        "_irregular('cow', 'kine')",
        "_irregular('cow', 'kine')\n_irregular('goose', 'geese')",
    ];
    let readme = ["README.rst", "Resources\n---------", "It knows geese.\n\nResources\n---------"];
    let model = Model::new([
        tasks(["Dash spaces", "Teach geese", "Tell readers"]),
        sh("pytest -q | tail -n 1").gives("458 passed"),
        say("Merged and tested."),
    ])
    .agent("Dash spaces", worker("dasherize", dashes, "dasherize('a b_c') == 'a-b-c'"))
    .agent("Teach geese", worker("pluralize", geese, "pluralize('goose') == 'geese'"))
    .agent("Tell readers", worker("readme", readme, "'geese' in open('README.rst').read()"));
    let collector = Collector::start();
    let skep = Skep::with(&model).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    let server = skep.serve();

    let (status, upload) = server.http("POST", "/v1/uploads", download(&skep));
    assert!((200..300).contains(&status), "{}", String::from_utf8_lossy(&upload));
    let upload: Value = serde_json::from_slice(&upload).unwrap();
    let mut socket = server.connect();
    let id = socket.submit(json!({"prompt": "Improve it", "workspace": upload["workspace"]}));
    let events = socket.follow(&id).ended("completed");
    assert_eq!(events.field("merge.finished", "status"), ["merged"; 3]);

    let (_, diff) = server.http("GET", &format!("/v1/tasks/{id}/diff"), "");
    let diff = String::from_utf8(diff).unwrap();
    assert_lacks(&diff, "__pycache__");
    assert_lacks(&diff, ".pytest_cache");
    skep.write("patch", diff);
    on_host(Command::new("git").args(["apply", "../patch"]).current_dir(skep.path(SOURCE)));
    for [file, _, new] in [dashes, geese, readme] {
        assert_has(skep.read(&format!("{SOURCE}/{file}")), new);
    }

    assert_is_the_trace_of(&collector.traces(1), &events);
}

fn assert_is_the_trace_of(spans: &[Span], events: &Events) {
    let operation = |span: &Span| text(&span.attributes["gen_ai.operation.name"]).to_owned();
    let of = |wanted: &str| Vec::from_iter(spans.iter().filter(|span| operation(span) == wanted));
    let parent = |child: &Span| spans.iter().find(|span| span.id == child.parent);
    assert!(spans.iter().all(|span| span.trace == spans[0].trace && !span.failed));
    assert!(spans.iter().all(|span| span.attributes["session.id"] == events.task()));

    for (operation, start, kind) in [
        ("invoke_agent", "agent.started", "chain"),
        ("chat", "model.started", "llm"),
        ("execute_tool", "tool.started", "tool"),
    ] {
        assert_eq!(of(operation).len(), events.of(start).len(), "{operation}");
        for span in of(operation) {
            assert!(span.name.starts_with(operation), "{span:?}");
            assert_eq!(span.attributes["langsmith.span.kind"], kind);
        }
    }
    for agent in of("invoke_agent") {
        let id = text(&agent.attributes["gen_ai.agent.id"]);
        let above = parent(agent).map(|span| span.name.as_str());
        assert_eq!(above, Some(if id == "coordinator" { "turn 1" } else { "execute_tool task" }));
        for (operation, start) in [("chat", "model.started"), ("execute_tool", "tool.started")] {
            let children = of(operation).into_iter().filter(|span| span.parent == agent.id);
            assert_eq!(children.count(), events.by(id).of(start).len(), "{operation} of {id}");
        }
    }
    let tokens = |span: &Span| span.attributes["gen_ai.usage.input_tokens"].as_u64();
    assert_eq!(events.end()["usage"]["input_tokens"], spans.iter().filter_map(tokens).sum::<u64>());
}
