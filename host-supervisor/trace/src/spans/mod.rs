//! Turns the events of one turn into spans. Pure: the same events always give the same spans.
//!
//! ```text
//! turn 1
//! ├─ start_vm
//! └─ invoke_agent coordinator
//!    ├─ chat MODEL
//!    └─ execute_tool task
//!       ├─ invoke_agent worker-1
//!       │  ├─ chat MODEL
//!       │  └─ execute_tool execute
//!       └─ merge worker-1
//! ```

mod fit;
mod keys;
mod span;
mod transcript;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, SystemTime},
};

use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_sdk::trace::SpanData;
use serde_json::Value;
use skep_shared::{
    event::{
        AgentStarted, Event, Kind, MergeFinished, MessageAdded, ModelFinished, ModelStarted,
        ToolFinished, ToolStarted, TurnFinished, TurnStarted, VmReady,
    },
    id::AgentId,
    outcome::Outcome,
    spec::BASIC_TOOLS,
};

use self::{
    span::{Shape, Span},
    transcript::Transcript,
};

/// Model calls and tools that are open at once. More get no span.
const OPEN_STEPS: usize = 256;

/// Delegating calls that are remembered, since a worker can start after its call has returned.
const DELEGATIONS: usize = 1024;

/// The trace of one turn, while it is built.
pub struct Trace {
    id: TraceId,
    /// `None` once the turn has finished.
    root: Option<Span>,
    agents: BTreeMap<AgentId, Agent>,
    steps: Vec<Step>,
    /// Ids and spans of delegating calls, newest first.
    delegations: VecDeque<(String, SpanId)>,
    steps_left: usize,
    steps_omitted: u64,
}

struct Agent {
    span: Span,
    transcript: Transcript,
    has_input: bool,
    /// The call that started it, while that call is not in the journal yet.
    awaited_call: Option<String>,
}

/// An open model call or tool.
struct Step {
    agent: AgentId,
    /// `None` for a model call.
    call: Option<String>,
    span: Span,
}

impl Trace {
    /// Model calls and basic tools after the first `max_steps` get no span.
    pub fn new(event: &Event, turn: &TurnStarted, max_steps: usize) -> Self {
        let id = span::trace_id(event);
        let name = format!("turn {}", turn.turn);
        let mut root = Span::new(id, SpanId::INVALID, event, Shape::Chain, &name);
        root.content(keys::INPUT, &turn.prompt);
        root.copy(event, &["task", "turn", "resumed", "model"]);
        Self {
            id,
            root: Some(root),
            agents: BTreeMap::new(),
            steps: Vec::new(),
            delegations: VecDeque::new(),
            steps_left: max_steps,
            steps_omitted: 0,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.root.is_none()
    }

    /// The spans that end with `event`.
    pub fn add(&mut self, event: &Event) -> Vec<SpanData> {
        let ended = match &event.kind {
            Kind::TurnFinished(turn) => self.finish(turn),
            _ => self.apply(event).into_iter().collect(),
        };
        ended.into_iter().map(|span| span.end(event)).collect()
    }

    /// The span that `event` ends, if any. An event that fits nowhere is passed over.
    fn apply(&mut self, event: &Event) -> Option<Span> {
        match &event.kind {
            Kind::VmReady(vm) => return self.vm(event, vm),
            Kind::MergeFinished(merge) => return self.merge(event, merge),
            Kind::AgentFinished(it) => return self.finish_agent(event.agent?, &it.outcome),
            Kind::ModelFinished(model) => return self.finish_chat(event.agent?, model),
            Kind::ToolFinished(tool) => return self.finish_tool(event.agent?, tool),
            Kind::AgentStarted(agent) => self.start_agent(event, event.agent?, agent)?,
            Kind::ModelStarted(model) => self.start_chat(event, event.agent?, model)?,
            Kind::ToolStarted(tool) => self.start_tool(event, event.agent?, tool)?,
            Kind::MessageAdded(message) => self.agents.get_mut(&event.agent?)?.hear(event, message),
            Kind::EgressAllowed(_)
            | Kind::EgressDenied(_)
            | Kind::SecretUsed(_)
            | Kind::ApprovalRequested(_)
            | Kind::ApprovalDecided(_)
            | Kind::ContextCompacted(_)
            | Kind::LimitHit(_) => self.innermost(event.agent)?.note(event),
            _ => {}
        }
        None
    }

    fn finish(&mut self, turn: &TurnFinished) -> Vec<Span> {
        let Some(mut root) = self.root.take() else { return Vec::new() };
        root.conclude(&turn.outcome);
        if self.steps_omitted > 0 {
            root.count(keys::OMITTED_SPANS, self.steps_omitted);
        }
        // The journal finishes all that starts. This keeps every parent id good even if it did not.
        let agents = std::mem::take(&mut self.agents).into_values().map(|agent| agent.span);
        let mut spans: Vec<_> = self.steps.drain(..).map(|step| step.span).chain(agents).collect();
        for span in &mut spans {
            span.fail("interrupted", "the turn ended first");
        }
        spans.push(root);
        spans
    }

    fn vm(&self, event: &Event, vm: &VmReady) -> Option<Span> {
        let root = self.root.as_ref()?;
        let mut span = Span::new(self.id, root.id(), event, Shape::Chain, "start_vm");
        let launch = SystemTime::from(event.time).checked_sub(Duration::from_millis(vm.boot_ms));
        span.set_start(launch.unwrap_or(root.start()).max(root.start()));
        span.copy(event, &["isolation", "image", "memory", "cpus", "kernel"]);
        Some(span)
    }

    fn merge(&self, event: &Event, merge: &MergeFinished) -> Option<Span> {
        let parent = self.delegation(&merge.call).or_else(|| self.span_of(event.agent))?;
        let name = format!("merge {}", merge.worker);
        let mut span = Span::new(self.id, parent, event, Shape::Chain, &name);
        span.copy(event, &["status", "files", "file_count", "conflicts"]);
        Some(span)
    }

    fn start_agent(&mut self, event: &Event, id: AgentId, started: &AgentStarted) -> Option<()> {
        let caller = started.call.as_ref().and_then(|call| self.delegation(call));
        let parent = caller.or_else(|| self.span_of(started.parent))?;
        let name = id.to_string();
        let mut span = Span::new(self.id, parent, event, Shape::Agent, &name);
        span.set(keys::AGENT_NAME, name);
        span.copy(event, &["subagent_type", "continues"]);
        let awaited_call = started.call.clone().filter(|_| caller.is_none());
        let agent =
            Agent { span, transcript: Transcript::default(), has_input: false, awaited_call };
        self.agents.entry(id).or_insert(agent);
        Some(())
    }

    fn finish_agent(&mut self, id: AgentId, outcome: &Outcome) -> Option<Span> {
        let Agent { mut span, awaited_call, .. } = self.agents.remove(&id)?;
        if let Some(caller) = awaited_call.and_then(|call| self.delegation(&call)) {
            span.set_parent(caller);
        }
        span.conclude(outcome);
        Some(span)
    }

    fn start_chat(&mut self, event: &Event, agent: AgentId, model: &ModelStarted) -> Option<()> {
        let transcript = &mut self.agents.get_mut(&agent)?.transcript;
        let messages = transcript.request(model.repeated, &model.messages);
        self.count_step()?;
        let span = self.open(event, None, Shape::Chat, &model.model)?;
        span.label(keys::REQUEST_MODEL, &*model.model);
        span.label(keys::PROVIDER, &*model.provider);
        span.label(keys::SYSTEM, &*model.provider);
        span.set(keys::INPUT_MESSAGES, messages);
        span.copy(event, &["step", "purpose"]);
        Some(())
    }

    fn finish_chat(&mut self, agent: AgentId, model: &ModelFinished) -> Option<Span> {
        let reason = model.response.finish_reason.as_deref();
        let reply = self.agents.get_mut(&agent).zip(model.reply.as_ref());
        let messages = reply.map(|(agent, reply)| agent.transcript.reply(&reply.into(), reason));
        let mut span = self.close(agent, None)?;
        if let Some(messages) = messages {
            span.set(keys::OUTPUT_MESSAGES, messages);
        }
        span.conclude_chat(model);
        Some(span)
    }

    fn start_tool(&mut self, event: &Event, agent: AgentId, tool: &ToolStarted) -> Option<()> {
        let delegates = agent == AgentId::Coordinator && !BASIC_TOOLS.contains(&&*tool.tool);
        if !delegates {
            self.count_step()?;
        }
        let call = call_key(&tool.call);
        let span = self.open(event, Some(call.clone()), Shape::Tool, &tool.tool)?;
        span.label(keys::TOOL_NAME, &*tool.tool);
        span.label(keys::TOOL_CALL, &*tool.call);
        match &tool.arguments {
            Value::String(text) => span.content(keys::INPUT, text),
            arguments => span.set(keys::INPUT, fit::json(arguments).unwrap_or_default()),
        }
        if delegates {
            let id = span.id();
            self.delegations.truncate(DELEGATIONS - 1);
            self.delegations.push_front((call, id));
        }
        Some(())
    }

    fn finish_tool(&mut self, agent: AgentId, tool: &ToolFinished) -> Option<Span> {
        let mut span = self.close(agent, Some(call_key(&tool.call)))?;
        span.content(keys::OUTPUT, &tool.result.text);
        if tool.result.is_error {
            span.fail("tool_error", &tool.result.text);
        }
        Some(span)
    }

    fn count_step(&mut self) -> Option<()> {
        self.steps_omitted += u64::from(self.steps_left == 0);
        self.steps_left = self.steps_left.checked_sub(1)?;
        Some(())
    }

    fn open(
        &mut self,
        event: &Event,
        call: Option<String>,
        shape: Shape,
        subject: &str,
    ) -> Option<&mut Span> {
        if self.steps.len() == OPEN_STEPS {
            self.steps_omitted += 1;
            return None;
        }
        let span = Span::new(self.id, self.span_of(event.agent)?, event, shape, subject);
        self.steps.push(Step { agent: event.agent?, call, span });
        self.steps.last_mut().map(|step| &mut step.span)
    }

    fn close(&mut self, agent: AgentId, call: Option<String>) -> Option<Span> {
        let index = self.steps.iter().position(|step| step.agent == agent && step.call == call)?;
        Some(self.steps.remove(index).span)
    }

    /// The latest delegating call with this id. Ids are unique only within a step.
    fn delegation(&self, call: &str) -> Option<SpanId> {
        let call = call_key(call);
        self.delegations.iter().find(|(id, _)| *id == call).map(|&(_, span)| span)
    }

    /// The span of `agent` while it runs, or else the turn's.
    fn span_of(&self, agent: Option<AgentId>) -> Option<SpanId> {
        let agent = agent.and_then(|agent| self.agents.get(&agent));
        agent.map(|agent| &agent.span).or(self.root.as_ref()).map(Span::id)
    }

    /// The tool that `agent` is running, or else the agent, or else the turn.
    fn innermost(&mut self, agent: Option<AgentId>) -> Option<&mut Span> {
        let tool = self.steps.iter_mut().rfind(|it| Some(it.agent) == agent && it.call.is_some());
        let agent = agent.and_then(|agent| self.agents.get_mut(&agent));
        tool.map(|it| &mut it.span).or(agent.map(|it| &mut it.span)).or(self.root.as_mut())
    }
}

impl Agent {
    /// An agent's first message is its input. Later ones steer it.
    fn hear(&mut self, event: &Event, message: &MessageAdded) {
        if std::mem::replace(&mut self.has_input, true) {
            self.span.note(event);
        } else {
            self.span.content(keys::INPUT, &message.text);
        }
    }
}

/// The guest chooses a call's id, and so its length.
fn call_key(call: &str) -> String {
    fit::text(call, fit::NAME_BYTES)
}
