//! Many tasks at once, each with a subscriber on a connection of its own.

use std::{
    thread,
    time::{Duration, Instant},
};

use skep_tests::*;

use crate::megabytes;

const MOST_MEMORY: u64 = 150_000_000;

pub fn drains_in_little_memory(tasks: usize) {
    let model = Model::answering(|request| match request.step() {
        0 => execute("cp job done; cat done"),
        _ => say(request.result()),
    });
    let skep = Skep::with(&model).settings(&format!("[serve]\nmax_queued = {tasks}\n"));
    let server = skep.serve();
    let started = Instant::now();
    let submitted = thread::scope(|scope| {
        for job in (0..tasks).map(|number| format!("job {number}\n")) {
            let mut socket = server.connect();
            let task = socket.submit(json!({"prompt": job, "files": {"job": job}}));
            socket.subscribe(&task, 0);
            scope.spawn(move || assert_has(text(&follow(socket, &task).end()["answer"]), &job));
        }
        started.elapsed()
    });

    let (time, peak) = (started.elapsed(), server.running.process().peak_memory());
    println!(
        "queue: {tasks} tasks and subscribers, submitted in {submitted:.1?}, complete in \
         {time:.1?}; the supervisor's peak is {}",
        megabytes(peak)
    );
    assert!(peak < MOST_MEMORY, "the supervisor should stay under {}", megabytes(MOST_MEMORY));
}

fn follow(mut socket: Socket, task: &str) -> Events {
    // The last in the queue wait for longer than the harness lets a socket stay silent.
    while socket.call("task.get", json!({"task": task}))["status"] == "queued" {
        thread::sleep(Duration::from_secs(10));
    }
    let events = socket.rest_of_turn().checked().ended("completed");
    assert_eq!(events[0]["seq"], 1);
    events
}
