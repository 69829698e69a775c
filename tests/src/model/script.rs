//! Lists of steps for agents, and the expectations on their results.

use std::collections::{BTreeMap, BTreeSet};

use super::{Reply, Request, say};
use crate::text::abridged;

/// An agent's first user message; `None` stands for all agents that have no list of their own.
type Agent = Option<String>;

#[derive(Default)]
pub(super) struct Script {
    steps: BTreeMap<Agent, Vec<Reply>>,
    unchecked: BTreeSet<(Agent, usize)>,
}

impl Script {
    pub fn add(&mut self, agent: Option<&str>, steps: impl IntoIterator<Item = Reply>) {
        let (agent, steps) = (agent.map(str::to_owned), Vec::from_iter(steps));
        for (index, step) in steps.iter().enumerate() {
            if step.calls.iter().any(|call| !call.expectations.is_empty()) {
                self.unchecked.insert((agent.clone(), index));
            }
        }
        self.steps.insert(agent, steps);
    }

    /// The reply to `request`, and what is wrong with the results of the step before it.
    pub fn next(&mut self, request: &Request) -> (Result<Reply, String>, Vec<String>) {
        if request.is_summary() {
            return (Ok(say("A summary of the earlier steps.")), Vec::new());
        }
        let agent = Some(request.agent().to_owned())
            .filter(|name| self.steps.keys().any(|known| known.as_ref() == Some(name)));
        let (steps, step) = (&self.steps[&agent], request.step());
        let name = abridged(request.agent(), 80);

        let mut unmet = Vec::new();
        if let Some(last) = step.checked_sub(1).filter(|last| *last < steps.len()) {
            self.unchecked.remove(&(agent, last));
            for (call, result) in steps[last].calls.iter().zip(request.results()) {
                let wrong = call.expectations.iter().filter(|it| !it.is_met_by(result));
                unmet.extend(wrong.map(|expectation| {
                    let (arguments, result) =
                        (abridged(&call.arguments, 600), abridged(result, 3000));
                    format!(
                        "{name:?}: {} {arguments}\nexpected {expectation:?} of:\n{result}",
                        call.tool
                    )
                }));
            }
        }
        let unscripted =
            || format!("{name:?} has no step {step}, after {:?}", request.turns.last());
        (steps.get(step).cloned().ok_or_else(unscripted), unmet)
    }

    pub fn unreached(&self) -> impl Iterator<Item = String> {
        self.unchecked.iter().map(|(agent, step)| {
            let agent = agent.as_deref().unwrap_or("the coordinator");
            format!("the results of step {step} of {agent:?} never reached the model")
        })
    }
}
