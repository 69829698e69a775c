//! What an operator sees from outside: traces, metrics, probes and logs.

use std::fs;

use skep_tests::*;

const TRACEPARENT: &str = "00-11111111111111111111111111111111-2222222222222222-01";
const SECRET: &str = "a-value-that-no-pattern-knows";

#[track_caller]
fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    spans.iter().find(|span| span.name == name).unwrap_or_else(|| panic!("no {name} in {spans:?}"))
}

#[track_caller]
fn metric(server: &Server, series: &str) -> f64 {
    let metrics = String::from_utf8(server.http("GET", "/metrics", "").1).expect("text");
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.and_then(|it| it.parse().ok()).unwrap_or_else(|| panic!("no {series} in {metrics}"))
}

#[test]
fn a_killed_vms_trace_outlasts_a_collector_that_is_down_and_a_restart() {
    let model = Model::new([
        sh("head -c 5000000 /dev/zero | tr '\\0' x; cat leaked"),
        execute("sleep 600"),
    ]);
    let collector = Collector::start();
    let skep = Skep::with(&model).env("DATABASE", SECRET);
    skep.write("in/leaked", format!("{SECRET} {KEY}"));
    let traced = |command: Invocation| command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());

    collector.set_down(true);
    let run = traced(skep.run("Wait")).args(["--dir", "in", "--secret", "DATABASE@db.test"]);
    let run = run.args(["--allow", "db.test"]).spawn();
    run.wait_until("tool.started", |event| event["arguments"].to_string().contains("sleep"));
    run.descendant("qemu").signal(Signal::KILL);
    let run = run.finish().exited(1);
    assert_has(&run.stderr, "have not reached");
    let events = run.events().ended("interrupted");
    assert_has(events.results("coordinator")[0], SECRET);

    collector.set_down(false);
    let server = Server::start(traced(skep.command(["serve", "--listen", "127.0.0.1:0"])));
    let spans = collector.traces(1);
    drop(server);
    let failed = spans.iter().filter(|span| span.failed).map(|span| span.name.as_str());
    assert_eq!(
        Vec::from_iter(failed),
        ["execute_tool execute", "invoke_agent coordinator", "turn 1"]
    );
    assert_has(text(&named(&spans, "execute_tool execute").attributes["output.value"]), "x*****");
    assert_lacks(format!("{spans:?}"), KEY);
    assert_lacks(format!("{spans:?}"), SECRET);

    let export = || skep.command(["trace", events.task()]);
    assert_has(export().finish().exited(2).stderr, "no destination");
    let later = Collector::start();
    let bare =
        export().env("OTEL_EXPORTER_OTLP_ENDPOINT", later.url()).env("SKEP_TRACE_CONTENT", "off");
    bare.finish().ok();
    let again = later.traces(1);
    assert!(again.iter().map(|span| &span.id).eq(spans.iter().map(|span| &span.id)));
    assert_lacks(format!("{again:?}"), "sleep");
}

#[test]
fn a_server_shows_a_task_in_its_callers_trace_and_in_metrics_and_logs() {
    let model = Model::new([
        sh("getent hosts elsewhere.test || true").usage(100, 10).after([http_error(500, "Busy")]),
        say("Denied").usage(200, 20),
    ]);
    let collector = Collector::start();
    let settings = format!(
        "[models.{MODEL}]\nprice = {{ input = 1000, output = 1000 }}\n\
         [traces.mine]\nendpoint = '{}/v1/traces'",
        collector.url()
    );
    let skep = Skep::with(&model).settings(&settings).env("SKEP_LOG_FORMAT", "json");
    let server = skep.serve();
    let anyone = |path| server.http_with("GET", path, |request| request).0;
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(anyone), [200, 200, 401]);
    assert_eq!(metric(&server, "skep_queue_waiting") + metric(&server, "skep_pool_ready"), 0.0);

    collector.set_down(true);
    let run = skep.run("Look up").args(["--server", &server.url(), "--metadata", "trial=7"]);
    let events = run.env("SKEP_TOKEN", TOKEN).env("TRACEPARENT", TRACEPARENT).finish().completed();
    let (task, mut socket) = (events.task(), server.connect());
    socket.call("task.score", json!({ "task": task, "name": "reward", "value": 0.5 }));
    let lag = || metric(&server, r#"skep_export_lag_seconds{destination="mine"}"#);
    eventually("a lag", || (lag() > 0.0).then_some(()));
    socket.call("task.remove", json!({ "task": task }));

    collector.set_down(false);
    let pending = || metric(&server, r#"skep_export_pending{destination="mine"}"#);
    eventually("the export", || (pending() == 0.0).then_some(()));
    assert_eq!(lag(), 0.0);
    let spans = collector.traces(1);
    let (root, score) = (named(&spans, "turn 1"), named(&spans, "score reward"));
    assert_eq!((&root.trace[..], &root.parent[..]), (&[0x11; 16][..], &[0x22; 8][..]));
    assert_has(text(&root.attributes["metadata"]), r#""trial":"7""#);
    assert_eq!((&score.parent, &score.attributes["skep.value"]), (&root.id, &json!(0.5)));
    assert_eq!(named(&spans, "queue").parent, root.id);
    assert_eq!(
        named(&spans, "deny elsewhere.test").parent,
        named(&spans, "execute_tool execute").id
    );
    assert!(spans.iter().any(|span| span.attributes["skep.attempt"] == 2));

    let (usage, start) = (&events.end()["usage"], text(&events.one("vm.ready")["start"]));
    for (series, value) in [
        (r#"skep_turns_total{status="completed"}"#, json!(1)),
        (r#"skep_queue_wait_seconds_count{of="turn"}"#, json!(1)),
        (&format!(r#"skep_vm_start_seconds_count{{start="{start}"}}"#), json!(1)),
        (r#"skep_model_calls_total{outcome="error"}"#, json!(1)),
        (r#"skep_model_tokens_total{kind="input"}"#, usage["input_tokens"].clone()),
        ("skep_model_cost_dollars_total", usage["cost"].clone()),
        (r#"skep_egress_total{decision="denied"}"#, json!(events.of("egress.denied").len())),
        (r#"skep_export_spans_total{destination="mine",outcome="sent"}"#, json!(spans.len())),
    ] {
        let value = value.as_f64().filter(|value| *value > 0.0).expect(series);
        assert!((metric(&server, series) - value).abs() < 1e-9, "{series}");
    }

    let log = server.running.output();
    let mut lines = log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    let end = lines.find(|line| line["message"] == "turn finished").expect("a line");
    assert_eq!([&end["task"], &end["status"], &end["level"]], [task, "completed", "INFO"]);
    assert_lacks(&log, "Look up");
    assert_eq!(fs::read_dir(skep.home().join("tasks")).unwrap().count(), 0);
}

#[test]
fn langsmiths_variables_alone_send_the_session_of_a_sandbox_that_is_gone() {
    let (skep, smith) = (Skep::bare(), Collector::start());
    let exec = skep.command(["exec", "--metadata", "trial=7", "--", "sh", "-c", "echo hi; exit 3"]);
    let exec = exec.env("LANGSMITH_TRACING", "true").env("LANGSMITH_ENDPOINT", smith.url());
    let exec = exec.env("LANGSMITH_API_KEY", SECRET).env("LANGSMITH_PROJECT", "demo");
    assert_eq!(exec.env("TRACEPARENT", TRACEPARENT).finish().exited(3).stdout, "hi\n");

    for request in smith.origin.requests() {
        let sent =
            [&request.path, request.header("x-api-key"), request.header("langsmith-project")];
        assert_eq!(sent, ["/otel/v1/traces", SECRET, "demo"]);
    }
    let spans = smith.traces(1);
    let (root, command) = (named(&spans, "session"), named(&spans, "execute_tool command"));
    assert_eq!((root.failed, &root.parent[..]), (false, &[0x22; 8][..]));
    assert_has(text(&root.attributes["metadata"]), r#""trial":"7""#);
    assert_eq!([&named(&spans, "start_vm").parent, &command.parent], [&root.id; 2]);
    assert_eq!((command.failed, text(&command.attributes["output.value"])), (true, "hi\n"));
}
