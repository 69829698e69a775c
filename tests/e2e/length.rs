//! Tasks that are longer than the model's window, and agents that go round in circles.

use std::sync::atomic::{AtomicUsize, Ordering};

use skep_tests::*;

/// Prints the KiB that all of the guest's processes hold.
const GUEST_MEMORY: &str = "awk '/AnonPages/ { print \"memory\", $2 }' /proc/meminfo";

#[test]
fn a_thousand_steps_fit_a_window_of_8000_tokens_in_flat_memory() {
    let pauses = [200, 1000].map(|step| (step, Gate::new(), Gate::new()));
    let (steps, held) = (AtomicUsize::new(0), pauses.clone());
    let model = Model::answering(move |request| {
        if request.is_summary() {
            return say("The agent has been counting.");
        }
        let step = steps.fetch_add(1, Ordering::SeqCst) + 1;
        let count = execute(&format!("echo {step} >> ledger; printf 'counted %d%0200d' {step} 0"));
        let read = call("read_file", json!({"file_path": "ledger", "limit": 1}));
        if let Some((_, reached, measured)) = held.iter().find(|pause| pause.0 == step) {
            return count.and(execute(GUEST_MEMORY)).opens(reached).when(measured);
        }
        match step {
            1001 => {
                let mut words = request.said()[1].split_whitespace();
                let archive = words.find(|word| word.starts_with('/')).unwrap_or_default();
                execute(&format!("grep -c 'echo 1 >> ledger' {}", archive.trim_end_matches('.')))
            }
            1002 => say(request.result()),
            _ if step % 7 == 0 => count.and(read.clone()).and(read),
            _ => count,
        }
    })
    .window(8000);
    let skep = Skep::with(&model).settings("[models.test-model]\ncontext_window = 8000\n");
    let run = skep.run("Count to 1,000").args(["--out", "out"]).spawn();
    let [early, late] = pauses.map(|(_, reached, measured)| {
        // The deadline is for a stall, not for the whole distance.
        while !reached.is_open() {
            let goal = model.requests().len() + 100;
            run.until("progress", || {
                (reached.is_open() || model.requests().len() > goal).then_some(())
            });
        }
        let peak = run.process().peak_memory();
        measured.open();
        peak
    });
    let events = run.finish().completed();

    assert_eq!(skep.read("out/ledger"), String::from_iter((1..=1000).map(|n| format!("{n}\n"))));
    assert_eq!(events.end()["answer"], "1\n[exit status 0]", "step 1 should be in the archive");
    assert!(events.of("context.compacted").len() > 10);
    for request in model.requests() {
        assert!(request.tokens() <= 8000, "compaction came too late");
        assert!(request.is_summary() || request.agent() == "Count to 1,000");
    }

    let results = events.results("coordinator").into_iter();
    let sizes = results.filter_map(|it| it.strip_prefix("memory ")?.lines().next()?.parse().ok());
    let guest: Vec<u64> = sizes.collect();
    println!("steps 200 and 1,000: supervisor {early} and {late} bytes, guest {guest:?} KiB");
    assert!(late < early + (8 << 20), "the supervisor grew from {early} to {late} bytes");
    assert!(guest[1] < guest[0] + 1024, "the guest grew: {guest:?} KiB");
}

#[test]
fn endless_overflow_and_endless_repetition_each_end_with_their_name() {
    let grown = Gate::new();
    let model = Model::answering(move |request| match (request.agent(), request.step()) {
        ("Delegate", 0) => tasks(["Overflow", "Repeat"]),
        ("Delegate", _) => say("Both stopped"),
        ("Repeat", _) => execute("false"),
        ("Overflow", step @ ..8) if !grown.is_open() => execute(&format!("seq {step} 1000")),
        _ => http_error(400, "context_length_exceeded").opens(&grown),
    });
    let events = Skep::with(&model).run("Delegate").finish().completed();

    let overflow = events.by("worker-1");
    assert_eq!(overflow.one("agent.finished")["status"], "failed");
    assert_has(text(&overflow.one("agent.finished")["error"]), "context window");
    let refused: Vec<_> = model.requests_of("Overflow")[8..].iter().map(|it| it.tokens()).collect();
    assert!(refused.len() > 1 && refused.is_sorted_by(|a, b| a > b), "{refused:?}");

    let repeat = events.by("worker-2");
    assert_has(repeat.field("message.added", "text")[1], "repeating yourself");
    assert_eq!(repeat.one("limit.hit")["limit"], "repetition");
    assert_eq!(repeat.one("agent.finished")["status"], "limit");
}
