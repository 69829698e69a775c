//! The tools and the event sink of an agent in its cell.

use skep_shared::{
    conversation::{ToolCall, ToolDefinition},
    event::Report,
    link::FromAgent,
};
use skep_tools::{Called, Toolbox};
use tokio_util::sync::CancellationToken;

use super::{host::HostLink, init::InitLink};
use crate::{
    launch::{FromInit, Saved, ToInit},
    ports::{Ran, Sink, Tools},
};

pub struct Cell<'a> {
    pub host: &'a HostLink,
    pub init: &'a InitLink,
    pub toolbox: Toolbox,
    /// The tools that init runs.
    pub delegated: Vec<ToolDefinition>,
}

impl Cell<'_> {
    async fn run_here(&self, call: &ToolCall, cancel: &CancellationToken) -> Ran {
        let live = |text: &str| {
            self.host.offer(FromAgent::Output { call: call.id.clone(), text: text.to_owned() });
        };
        let Called { mut result, limit } = self.toolbox.call(call, cancel, live).await;
        let unknown = || self.toolbox.definitions().iter().all(|tool| tool.name != call.name);
        if result.is_error && !self.delegated.is_empty() && unknown() {
            let names: Vec<_> = self.delegated.iter().map(|tool| tool.name.as_str()).collect();
            result.text.extend(["\nYou also have: ", &names.join(", ")]);
        }
        Ran { results: vec![result], reports: Vec::from_iter(limit.map(Report::LimitHit)) }
    }
}

impl Tools for Cell<'_> {
    fn definitions(&self) -> Vec<ToolDefinition> {
        [self.toolbox.definitions(), self.delegated.clone()].concat()
    }

    fn runs_together(&self, tool: &str) -> bool {
        self.delegated.iter().any(|delegated| delegated.name == tool)
    }

    async fn run(&self, calls: &[ToolCall], cancel: &CancellationToken) -> Ran {
        match calls {
            [call] if !self.runs_together(&call.name) => self.run_here(call, cancel).await,
            _ => match self.init.ask(ToInit::Delegate(calls.to_vec())).await {
                Some(FromInit::Delegated(results, reports)) => Ran { results, reports },
                _ => Ran::default(),
            },
        }
    }

    async fn objection(&self) -> Option<String> {
        match self.init.ask(ToInit::Conclude).await {
            Some(FromInit::Objection(objection)) => objection,
            _ => None,
        }
    }

    async fn shut_down(&self) {
        self.toolbox.kill_commands().await;
    }
}

impl Sink for Cell<'_> {
    async fn report(&self, report: Report) {
        self.host.send(FromAgent::Report(report)).await;
    }

    async fn flush(&self) {
        self.host.flush().await;
    }

    async fn save(&self) -> Result<Saved, String> {
        match self.init.ask(ToInit::Save).await {
            Some(FromInit::Saved(saved)) => saved,
            _ => Err("init did not answer".to_owned()),
        }
    }

    async fn unsaved(&self, step: u32) {
        self.host.send(FromAgent::Unsaved { step }).await;
    }
}
