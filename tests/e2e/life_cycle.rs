//! Nothing outlives a task, however it ends and whoever runs it.

use skep_tests::*;

#[test]
fn ctrl_c_stops_a_sleeping_worker_and_one_in_mid_stream() {
    let never = Gate::new();
    let model = Model::new([tasks(["Sleep", "Ramble"])])
        .agent("Sleep", [execute("echo asleep; sleep 600")])
        .agent("Ramble", [say("On and on").and(execute("true")).stalls_until(&never)]);
    let skep = Skep::with(&model);
    let run = skep.run("Wait").args(["--deltas"]).spawn();
    run.wait_until("tool.delta", |delta| text(&delta["text"]).contains("asleep"));
    // The reply has not ended, so its text can only be here if nothing on the way buffers it.
    run.wait_until("model.delta", |delta| delta["agent"] == "worker-2");
    assert_eq!(model.open_streams(), 1);

    run.ctrl_c();
    let events = run.finish().exited(130).events().ended("cancelled");
    assert_eq!(events.field("agent.finished", "status"), ["cancelled"; 3]);
    assert!(events.by("worker-2").of("tool.started").is_empty(), "a partial reply ran");
    eventually("the request to close", || (model.open_streams() == 0).then_some(()));
    assert_eq!(model.requests().len(), 3);
    skep.assert_nothing_left();
}

#[test]
fn kill_9_leaves_nothing_while_booting_or_working() {
    let model = Model::new([execute("sleep 600")]);
    let skep = Skep::with(&model);
    for moment in ["turn.started", "tool.started"] {
        let run = skep.run("Sleep").spawn();
        let started = run.wait_for(moment);
        let qemu = run.descendant("qemu");
        let helpers = run.process().descendants();
        assert!(skep.processes().iter().any(|found| found.pid == qemu.pid), "the search is blind");

        run.signal(Signal::KILL);
        assert_eq!(run.finish().code, None);
        eventually("the helpers to die", || (!helpers.iter().any(Process::is_alive)).then_some(()));
        skep.assert_nothing_left();
        skep.journal(text(&started["task"])).ended("interrupted");
    }
}

#[test]
fn a_user_who_is_not_root_sets_up_and_runs_a_task() {
    let model = Model::new([task("Sign"), sh("cat note").prints("from 0"), say("Signed")])
        .agent("Sign", [sh("id -u >> note"), say("Done")]);
    let skep = Skep::with(&model);
    skep.write("in/note", "from ");
    let skep = skep.unprivileged();
    assert_ne!(skep.program("id").args(["-u"]).finish().ok(), "0\n");

    skep.command(["setup"]).finish().ok();
    skep.run("Delegate").args(["--dir", "in", "--out", "out"]).finish().completed();
    assert_eq!(skep.read("out/note"), "from 0\n");
    skep.assert_nothing_left();
}
