//! The limits of a whole task. Those of one worker's cell are in `cells`.

use skep_tests::*;

#[test]
fn a_hog_and_a_fork_loop_end_by_name_and_the_task_goes_on() {
    let model = Model::new([
        sh("nproc; awk '/MemTotal/ { print ($2 < 256 * 1024) }' /proc/meminfo").prints("1\n1"),
        execute("tail /dev/zero").gives("out of memory"),
        execute("while :; do sleep 600 & done").gives("too many processes"),
        sh("pgrep -cx sleep || true").prints("0"),
        say("Survived"),
    ]);
    let skep = Skep::with(&model);
    let run = skep.run("Strain").args(["--memory=256M", "--cpus=1", "--max-processes=16"]);
    let events = run.finish().completed();
    assert_eq!(events.field("limit.hit", "limit"), ["memory", "processes"]);

    let limits = &skep.audit(events.task())["limits"];
    assert_has(limits["host"].to_string(), "max_processes 16");
    assert_has(limits["guest"].to_string(), "hit by coordinator");
    assert_eq!(limits["verdict"], "weak", "no budget bounded the model");
}

#[test]
fn tokens_end_one_worker_and_dollars_end_the_tree_which_keeps_its_files() {
    let model = Model::answering(|request| {
        let reply = match (request.agent(), request.step()) {
            ("Spend", 0) => execute("echo kept > file"),
            ("Spend", 1) => task("Thrift").with("subagent_type", "thrifty"),
            ("Spend", _) => tasks(["One", "Two", "Three"]),
            (_, step) => execute(&format!("echo {step}")),
        };
        reply.usage(490, 10)
    });
    let unpriced = Skep::with(&model).run("Spend").args(["--max-cost=1"]).finish().exited(2);
    assert_has(unpriced.stderr, "price");

    let skep = Skep::with(&model).settings(
        "workers.thrifty.max_tokens = 900\n\
         models.test-model = { max_output_tokens = 100, price = { input = 1000, output = 1000 } }",
    );
    let run = skep.run("Spend").args(["--max-cost=15", "--out=out"]).finish();
    let events = run.exited(3).events().ended("limit");
    assert_eq!(events.by("worker-1").field("limit.hit", "limit"), ["tokens"]);
    let hit = events.of("limit.hit").pop().unwrap();
    assert_eq!((text(&hit["limit"]), text(&hit["source"])), ("cost", "host"));
    assert!(["One", "Two", "Three"].iter().all(|name| !model.requests_of(name).is_empty()));

    let cost = events.end()["usage"]["cost"].as_f64().unwrap();
    assert!(cost <= 15.0 && (cost - 0.5 * model.requests().len() as f64).abs() < 1e-9, "{cost}");
    assert_eq!(skep.read("out/file"), "kept\n");
    assert_eq!(skep.journal(events.task()), events);
}
