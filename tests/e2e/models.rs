//! The three model APIs, and servers that misbehave, through the guest's client and the proxy.

use skep_tests::*;

/// A picture of one pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/// Steps that reason, make two calls at once, look at a picture and ride out a rate limit.
fn busy_steps() -> [Reply; 3] {
    let limited = http_error(429, "Slow down").header("retry-after", "1");
    [
        say("Drawing ✎")
            .reasoning("ponder")
            .and(sh(&format!("echo {PNG} | base64 -d > /tmp/dot.png")))
            .and(sh("echo 'größe ✓'").prints("größe ✓")),
        call("read_file", json!({"file_path": "/tmp/dot.png"})).gives("image/png").after([limited]),
        say("A dot"),
    ]
}

#[test]
fn one_task_uses_three_apis_and_three_models() {
    let typed = |name: &str| task(name).with("subagent_type", name).gives(r#""answer":"A dot""#);
    let [draw, look, answer] = busy_steps();
    let model = Model::new([draw, look, typed("claude").and(typed("local")), answer])
        .agent("claude", busy_steps())
        .agent("local", busy_steps());
    let skep = Skep::with(&model).settings(
        r#"
        workers.claude = { model = "second", api = "anthropic" }
        workers.local = { model = "third", api = "chat" }
        models = { test-model.vision = true, second.vision = true, third.vision = true }
        "#,
    );
    let events = skep.run("Draw").args(["--api", "responses"]).finish().completed();

    for (agent, api, name, echo) in [
        ("Draw", Api::Responses, MODEL, r#""encrypted_content":"signed:ponder""#),
        ("claude", Api::Anthropic, "second", r#""signature":"signed:ponder""#),
        ("local", Api::Chat, "third", r#""reasoning_content":"ponder""#),
    ] {
        let requests = model.requests_of(agent);
        for request in &requests {
            assert_eq!((request.api, text(&request.body["model"])), (api, name));
            assert_eq!(request.system, requests[0].system, "the prefix must stay cacheable");
            assert_eq!(request.body["tools"], requests[0].body["tools"]);
            assert_eq!(request.body.get("temperature"), None);
        }
        assert_eq!(requests[2].attempt, 1);
        let last = requests.last().unwrap().body.to_string();
        assert_has(&last, echo);
        assert_has(&last, PNG);
        assert_eq!(last.contains("cache_control"), api == Api::Anthropic);
    }
    assert_eq!(model.requests_of("Draw")[0].body["store"], false);

    let answered = model.requests().into_iter().filter(|it| it.step() != 1 || it.attempt > 0);
    let usage = &events.end()["usage"];
    assert_eq!(usage["input_tokens"], answered.map(|request| request.tokens()).sum::<usize>());
    assert_eq!(usage["output_tokens"], 10 * 10);
}

#[test]
fn broken_streams_are_retried_and_run_no_tool() {
    let sloppy = concat!(
        ": a comment\r\n\r\n",
        "data: {\"choices\":[],\"usage\":{}}\r\n\r\n",
        r#"data: {"choices":[{"delta":{"tool_calls":[{"id":"a","function":{"arguments":"{\"command\":"}}]}}]}"#,
        "\n\n",
        r#"data: {"choices":[{"delta":{"tool_calls":[{"function":{"name":"execute","arguments":"\"touch é\"}"}}]}}]}"#,
        "\n\n",
        "data: {\"choices\":[{\"finish_reason\":\"stop\"}],\"usage\":{}}\n\ndata: [DONE]\n\n",
    );
    let never = Gate::new();
    let model = Model::new([
        raw_stream(sloppy),
        sh("touch whole").after([
            execute("touch cut").cut(),
            execute("touch stalled").stalls_until(&never),
            http_error(503, "Overloaded"),
        ]),
        call("execute", json!(r#"{"command": "touch trunc"#)).truncated().gives("output limit"),
        call("execute", json!("not JSON")).gives("JSON"),
        sh("LC_ALL=C ls").prints("whole\né"),
        say("Survived"),
    ]);
    let skep = Skep::with(&model).settings("[models.test-model]\nidle_timeout = \"3s\"\n");
    let events = skep.run("Endure").finish().completed();

    let calls = events.of("model.finished");
    assert_eq!(calls[0]["usage"]["estimated"], true);
    assert!(calls[0]["usage"]["input_tokens"].as_u64() > Some(0));
    let failed: Vec<_> = calls.iter().map(|call| call["error"].is_string()).collect();
    assert_eq!(failed[..5], [false, true, true, true, false]);
    assert_eq!(model.open_streams(), 0);
}

#[test]
fn the_workspace_instructs_the_model_and_a_schema_shapes_its_answer() {
    let model = Model::new([
        task("Help"),
        say("Forty-two"),
        say(r#"{"total": "42"}"#),
        say(r#"{"total": 42}"#),
    ])
    .agent("Help", [say("Helped")]);
    let skep = Skep::with(&model).settings(
        r#"output_schema = { type = "object", required = ["total"], properties.total.type = "integer" }"#,
    );
    skep.write("in/AGENTS.md", "\u{feff}Always count twice.\r\n");
    let skill = "---\nname: abacus\ndescription: Adds with beads\n---\nSlide them.\n";
    skep.write("in/.agents/skills/abacus/SKILL.md", skill);

    let events = skep.run("Count").args(["--dir", "in"]).finish().completed();
    assert_eq!(text(&events.end()["answer"]).parse::<Value>().unwrap(), json!({"total": 42}));
    for request in model.requests() {
        assert_has(&request.system, "Always count twice.");
        assert_has(&request.system, "abacus/SKILL.md): Adds with beads");
        assert_lacks(&request.system, "Slide them.");
    }
    assert_has(model.requests_of("Count")[3].said().last().unwrap(), "integer");
}
