//! The measures that are taken under `skep serve`.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    thread,
    time::{Duration, SystemTime},
};

use skep_tests::*;

use super::{
    model::{self, Delivery, PROMPT, Step},
    samples::{Samples, between},
};

/// Lets what the last task left behind end, so that it does not slow the next.
const SETTLING: Duration = Duration::from_millis(500);

/// Where a task's VM comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    ColdBoot,
    WarmPool,
}

/// Bytes of memory, while nothing runs.
pub struct Idle {
    pub pooled_vm: u64,
    pub vm_after_a_turn: u64,
    pub supervisor: u64,
}

/// A server that has nothing to do, and a client of it.
struct Service {
    socket: Socket,
    server: Server,
    model: model::Server,
    _installation: Skep,
}

impl Service {
    fn start(source: Source, steps: Vec<Step>) -> Self {
        let model = model::Server::start(steps, Delivery::Streamed);
        let skep = match source {
            Source::ColdBoot => model.installation().env("SKEP_SNAPSHOTS", "off"),
            Source::WarmPool => model.installation().env("SKEP_POOL", "1"),
        };
        let server = skep.serve();
        if source == Source::WarmPool {
            server.running.until("a VM in the pool", || {
                let mut pool = fs::read_dir(skep.home().join("pool")).ok()?.flatten();
                pool.find(|vm| vm.path().join("ready").exists())
            });
        }
        thread::sleep(SETTLING);
        Self { socket: server.connect(), server, model, _installation: skep }
    }

    fn submit(&mut self) -> String {
        self.socket.submit(json!({"prompt": PROMPT}))
    }
}

/// From `task.submit` to the first model request.
pub fn first_request(source: Source) -> f64 {
    let mut service = Service::start(source, Vec::new());
    let submitted = SystemTime::now();
    let task = service.submit();
    let events = service.socket.follow(&task).ended("completed");
    let start = if source == Source::ColdBoot { "cold" } else { "warm" };
    assert_eq!(events.one("vm.ready")["start"], start);
    between(submitted, service.model.requests()[0])
}

/// From the model server's write of each token to its arrival at a subscriber.
pub fn token_delay(tokens: usize) -> Samples {
    let mut service = Service::start(Source::WarmPool, vec![Step::Tokens(tokens)]);
    let task = service.submit();
    service.socket.subscribe(&task, 0);
    let mut arrivals = Vec::new();
    loop {
        let (event, now) = (service.socket.next_event(), SystemTime::now());
        match text(&event["type"]) {
            "model.delta" => {
                let numbers = text(&event["text"]).split(' ').flat_map(str::parse::<usize>);
                arrivals.extend(numbers.map(|number| (number, now)));
            }
            "turn.finished" => break,
            _ => {}
        }
    }
    let sent = service.model.tokens();
    arrivals.into_iter().map(|(number, arrived)| between(sent[number], arrived)).collect()
}

/// Follows one VM from the pool to the end of a turn that ran a command.
pub fn idle() -> Idle {
    let mut service = Service::start(Source::WarmPool, vec![Step::Execute("true".to_owned())]);
    let supervisor = service.server.running.process();
    let mut vm = supervisor.descendants();
    vm.retain(|process| ["qemu", "vhost", "firecracker"].iter().any(|name| process.runs(name)));
    let pooled_vm = footprint(&vm);
    let task = service.submit();
    service.socket.follow(&task).ended("completed");
    thread::sleep(SETTLING);
    Idle { pooled_vm, vm_after_a_turn: footprint(&vm), supervisor: resident(&supervisor, "VmRSS") }
}

/// All that the processes have resident, with each shared memory file once, mapped in or not.
fn footprint(processes: &[Process]) -> u64 {
    let (mut own, mut mapped, mut files) = (0, 0, BTreeMap::new());
    for process in processes {
        own += resident(process, "RssAnon") + resident(process, "RssFile");
        mapped = mapped.max(resident(process, "RssShmem"));
        let open = fs::read_dir(format!("/proc/{}/fd", process.pid)).expect("a process of ours");
        for file in open.flatten().map(|file| file.path()) {
            if fs::read_link(&file).is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:")) {
                files.extend(fs::metadata(file).map(|it| (it.ino(), it.blocks() * 512)));
            }
        }
    }
    own + mapped.max(files.values().sum())
}

fn resident(process: &Process, field: &str) -> u64 {
    process.status(field).trim_end_matches(" kB").parse::<u64>().expect("a size") * 1024
}
