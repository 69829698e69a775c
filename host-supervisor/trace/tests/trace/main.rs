//! From a real journal to a collector on loopback.
#![cfg(test)]

mod collector;
mod delivery;
mod shape;

use std::time::Duration;

use serde_json::{Value, json};
use skep_journal::{Journal, NewTask};
use skep_shared::{event::Source, id::TaskId};
use skep_trace::Tracer;
use tempfile::TempDir;

use crate::collector::Collector;

const PATIENCE: Duration = Duration::from_secs(60);

struct Task {
    journal: Journal,
    id: TaskId,
    _folder: TempDir,
}

impl Task {
    /// A task whose coordinator has just started.
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(&folder.path().join("journal")).unwrap();
        let id = TaskId::from_bits(0xabc);
        let new = NewTask {
            id,
            team: String::new(),
            request_id: None,
            spec: Value::Null,
            order: None,
            history: None,
        };
        journal.create(new).await.unwrap();
        let task = Self { journal, id, _folder: folder };
        task.start_turn(false).await;
        task
    }

    async fn start_turn(&self, resumed: bool) {
        let turn = json!({ "turn": 1, "prompt": "Count", "resumed": resumed, "model": "m" });
        self.record("", "turn.started", turn).await;
        self.record("coordinator", "agent.started", json!({})).await;
    }

    async fn record(&self, agent: &str, kind: &str, mut fields: Value) -> u64 {
        fields["type"] = kind.into();
        let kind = serde_json::from_value(fields).unwrap();
        self.journal.recorder(self.id).record(agent.parse().ok(), Source::Host, kind).await.unwrap()
    }

    async fn start_tool(&self, agent: &str, tool: &str, call: &str) {
        let started = json!({ "tool": tool, "call": call, "arguments": { "path": "." } });
        self.record(agent, "tool.started", started).await;
    }

    async fn finish_tool(&self, agent: &str, call: &str, result: &str) {
        let finished = json!({ "tool": "", "call": call, "result": result });
        self.record(agent, "tool.finished", finished).await;
    }

    async fn run_tool(&self, result: &str) {
        self.start_tool("coordinator", "ls", "call").await;
        self.finish_tool("coordinator", "call", result).await;
    }

    async fn finish_agent(&self, agent: &str) {
        self.record(agent, "agent.finished", json!({ "status": "completed", "answer": "3" })).await;
    }

    async fn finish_turn(&self, status: &str) -> u64 {
        self.record("", "turn.finished", json!({ "turn": 1, "status": status, "usage": {} })).await
    }

    async fn complete(&self) {
        self.finish_agent("coordinator").await;
        self.finish_turn("completed").await;
    }

    async fn export(&self, tracer: &Tracer, after: u64) -> Result<(), skep_trace::Error> {
        tracer.follow(self.journal.clone(), self.id, after);
        tracer.flush(PATIENCE).await
    }

    /// A collector that has been sent the first turn.
    async fn collected(&self) -> Collector {
        let collector = Collector::start(|_, _| 200).await;
        self.export(&collector.tracer(), 0).await.unwrap();
        collector
    }
}

fn tracer(variables: &[(&str, &str)]) -> Tracer {
    let lookup = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    Tracer::from_variables(lookup).unwrap().unwrap()
}
