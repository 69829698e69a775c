//! A task survives the death of any of its host's processes, at any moment.

use std::{env, thread, time::Duration};

use skep_tests::*;

const WORKERS: [&str; 3] = ["north", "south", "west"];
const LINES_A_ROUND: usize = 3;

/// Each kill follows one of these events, with at most this many milliseconds between them.
/// The first is a kill during the boot, and the last one during the merges.
const CUES: [(&str, usize, u64); 7] = [
    ("turn.started", 1, 3000),
    ("agent.started", 2, 300),
    ("model.finished", 5, 100),
    ("tool.started", 7, 300),
    ("tool.finished", 4, 50),
    ("checkpoint.saved", 9, 50),
    ("agent.finished", 3, 150),
];

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// So many of `cards` in a random order, each about as often as any other.
fn deal<T: Copy>(cards: &[T], count: usize, random: &mut fastrand::Rng) -> Vec<T> {
    let mut deck = cards.repeat(count.div_ceil(cards.len()));
    random.shuffle(&mut deck);
    deck.truncate(count);
    deck
}

/// Works in rounds until `enough`. Each reply's text is the number of its request.
fn bookkeepers(enough: Gate) -> Model {
    Model::answering(move |request| {
        let (agent, step) = (request.agent(), request.step());
        // The line reaches the disk well before its step is saved.
        let append = |ledger, line| execute(&format!("echo {line} >> {ledger}; sync; sleep 0.1"));
        let reply = say(&request.number.to_string());
        match agent.split_once(" in round ") {
            Some((ledger, round)) if step < LINES_A_ROUND => {
                reply.and(append(ledger, format!("{round}.{step}")))
            }
            Some(_) => reply,
            None if step % 2 == 1 => reply.and(append("rounds", (step / 2).to_string())),
            None if enough.is_open() && step > 0 => reply,
            None => reply.and(tasks(WORKERS.map(|name| format!("{name} in round {}", step / 2)))),
        }
    })
}

/// The server, and a subscriber that follows one task over all of its lives.
struct Trial<'a> {
    skep: &'a Skep,
    server: Server,
    socket: Socket,
    task: String,
    seen: Vec<Value>,
}

impl Trial<'_> {
    fn pass(&mut self, kind: &str) {
        self.seen.extend_from_slice(&self.socket.events_until(|event| event["type"] == kind));
    }

    fn kill(&mut self, victim: &str) {
        if victim == "supervisor" {
            let helpers = self.server.running.process().descendants();
            self.server.running.signal(Signal::KILL);
            // The next server must cope with helpers that are still dying.
            self.server = self.skep.serve();
            eventually("the helpers", || (!helpers.iter().any(Process::is_alive)).then_some(()));
            self.socket = self.server.connect();
            self.socket.subscribe(&self.task, self.seen.len() as u64);
        } else {
            self.server.running.descendant(victim).signal(Signal::KILL);
        }
        self.pass("turn.finished");
        assert_eq!(self.seen[self.seen.len() - 1]["resuming"], true, "{:?}", self.seen.last());
    }
}

#[test]
fn every_step_happens_once_whichever_process_is_killed_and_whenever() {
    let (seed, kills) = (setting("SKEP_TEST_SEED", 1), setting("SKEP_FAULT_KILLS", 5) as usize);
    let mut random = fastrand::Rng::with_seed(seed);
    let victims = deal(&["supervisor", "qemu", "vhost"], kills, &mut random);
    let cues = deal(&CUES, kills, &mut random);

    let enough = Gate::new();
    let model = bookkeepers(enough.clone());
    let skep = Skep::with(&model).settings("max_workers = 1024\n[serve]\nmax_resumes = 1000\n");
    let server = skep.serve();
    let mut socket = server.connect();
    let task = socket.submit(json!({"prompt": "Keep the ledgers"}));
    socket.subscribe(&task, 0);
    let mut trial = Trial { skep: &skep, server, socket, task, seen: Vec::new() };

    for (victim, (cue, count, longest)) in victims.into_iter().zip(cues) {
        let delay = random.u64(..longest);
        println!("seed {seed}: killing {victim} {delay} ms after {cue} number {count}");
        (0..count).for_each(|_| trial.pass(cue));
        thread::sleep(Duration::from_millis(delay));
        trial.kill(victim);
    }
    enough.open();
    trial.pass("turn.finished");
    let Trial { server, task, seen, .. } = trial;
    server.running.signal(Signal::TERM);
    server.running.finish().exited(0);

    let events = skep.journal(&task).ended("completed");
    assert!(events[..] == seen, "the subscriber saw other events than the journal holds");
    assert_eq!(events.of("turn.started").len(), kills + 1);
    assert_no_recorded_reply_was_requested_again(&events, &model);

    skep.command(["get", &task, "--out", "out"]).finish().ok();
    let rounds = model.requests_of("Keep the ledgers").pop().unwrap().step() / 2;
    assert_eq!(skep.read("out/rounds"), String::from_iter((0..rounds).map(|it| format!("{it}\n"))));
    let lines = (0..rounds).flat_map(|round| (0..LINES_A_ROUND).map(move |line| (round, line)));
    let ledger = String::from_iter(lines.map(|(round, line)| format!("{round}.{line}\n")));
    for name in WORKERS {
        assert_eq!(skep.read(&format!("out/{name}")), ledger, "the ledger of {name}");
    }
    skep.assert_nothing_left();
}

fn assert_no_recorded_reply_was_requested_again(events: &Events, model: &Model) {
    let requests = model.requests();
    let replies = events.of("model.finished").into_iter().filter(|it| it["reply"].is_object());
    for finished in replies {
        let number: usize = text(&finished["reply"]["text"]).parse().expect("a request's number");
        let (answered, later) = (&requests[number - 1], &requests[number..]);
        let step = (answered.agent(), answered.step());
        assert!(later.iter().all(|it| (it.agent(), it.step()) != step), "{step:?} was asked again");
    }
}
