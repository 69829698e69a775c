//! Continuing an interrupted turn: by hand, within its budget, and not for ever.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use skep_tests::*;

#[test]
fn a_step_that_kill_9_and_sigterm_cut_short_counts_once_and_the_model_is_told() {
    let (calls, over) = (Arc::new(AtomicUsize::new(0)), Gate::new());
    let (counter, release) = (calls.clone(), over.clone());
    let origin = Origin::http(move |_: &Received| {
        if counter.fetch_add(1, Ordering::SeqCst) < 2 {
            release.wait();
        }
        "paid"
    });
    let pay = format!("echo two >> ledger; sync; curl -sS http://shop.test:{}", origin.port);
    let model = Model::new([
        sh("echo one >> ledger; sleep 600 &"),
        sh(&pay).prints("paid"),
        sh("cat ledger; pgrep -x sleep || echo alone").prints("one\ntwo\nalone"),
        say("Done"),
    ]);
    let skep = Skep::with(&model);
    let called = |times| (calls.load(Ordering::SeqCst) == times).then_some(());

    let run = skep.run("Pay").args(origin.allow("shop.test")).spawn();
    let task = text(&run.wait_for("turn.started")["task"]).to_owned();
    run.until("the first call", || called(1));
    assert_has(skep.command(["resume", &task]).finish().exited(1).stderr, "is running");
    run.signal(Signal::KILL);
    run.finish();

    let resume = skep.command(["resume", &task, "--json"]).spawn();
    resume.until("the second call", || called(2));
    resume.signal(Signal::TERM);
    let stopped = resume.finish().exited(1);
    assert_has(&stopped.stderr, &format!("skep resume {task}"));
    stopped.events().ended("interrupted");
    skep.assert_nothing_left();

    skep.command(["resume", &task, "--json", "--out", "out"]).finish().completed();
    over.open();
    assert_eq!(skep.read("out/ledger"), "one\ntwo\n");
    let events = skep.journal(&task);
    assert_eq!(
        events.field("turn.finished", "status"),
        ["interrupted", "interrupted", "completed"]
    );
    assert!(events.of("turn.started").iter().all(|started| started["turn"] == 1));

    let requests = model.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(|request| request.step())), [0, 1, 2, 3]);
    let [_, told] = requests[2].said()[..] else { panic!("{:?}", requests[2].said()) };
    assert_has(told, "background processes are gone");
    assert_has(told, "network calls may have happened twice");
    assert_has(skep.command(["resume", &task]).finish().exited(1).stderr, "skep send");
}

#[test]
fn tokens_and_steps_that_were_used_before_a_crash_stay_used() {
    let (stuck, crashed) = (Gate::new(), Gate::new());
    let (reached, resumed) = (stuck.clone(), crashed.clone());
    let model = Model::answering(move |request| {
        let reply = execute(&format!("echo {}", request.step()));
        match (request.agent(), request.step()) {
            ("Spend", 0) => task("Count").with("subagent_type", "brief").usage(40_000, 0),
            ("Spend", _) => reply.usage(10_000, 0),
            (_, 2) => reply.usage(1, 0).opens(&reached).when(&resumed),
            _ => reply.usage(1, 0),
        }
    });
    let skep = Skep::with(&model).settings("[workers.brief]\nmax_steps = 3\n");
    let run = skep.run("Spend").args(["--max-tokens", "60000"]).spawn();
    run.until("the worker's third step", || stuck.is_open().then_some(()));
    run.wait_until("checkpoint.saved", |saved| saved["step"] == 2);
    run.descendant("qemu").signal(Signal::KILL);
    let first = run.finish().exited(1).events().ended("interrupted");
    assert_eq!(first.field("agent.finished", "status"), ["interrupted"; 2]);
    crashed.open();

    let second = skep.command(["resume", first.task(), "--json"]).finish().exited(3).events();
    assert_eq!(second.field("limit.hit", "limit"), ["steps", "tokens"]);
    assert_eq!(second.results("worker-1"), ["2\n[exit status 0]"]);
    assert_eq!(model.requests_of("Spend").len(), 3, "40,000 of the tokens were gone already");
    assert!(second.end()["usage"]["input_tokens"].as_u64() >= Some(60_003), "{second:?}");
}

#[test]
fn a_server_gives_up_on_resumes_that_save_no_step() {
    let model = Model::new([say("At last")]);
    let skep = Skep::with(&model).settings("[serve]\nmax_resumes = 2\n");
    let server = skep.serve();
    let mut socket = server.connect();
    let task = socket.submit(json!({"prompt": "Boot"}));
    socket.subscribe(&task, 0);

    let ends = ["qemu", "vhost", "qemu"].map(|victim| {
        server.running.descendant(victim).signal(Signal::KILL);
        let events = socket.events_until(|event| event["type"] == "turn.finished");
        events.ended("interrupted").end().clone()
    });
    assert_eq!(ends.each_ref().map(|end| end["resuming"] == true), [true, true, false]);
    assert_has(text(&ends[2]["error"]), "2 resumes in a row");
    assert_eq!(socket.call("task.get", json!({"task": task}))["status"], "interrupted");

    socket.call("task.resume", json!({"task": task}));
    assert_eq!(socket.rest_of_turn().end()["answer"], "At last");
    assert_eq!(model.requests()[0].said(), ["Boot"]);
}
