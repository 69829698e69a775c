//! One span while it is open: its identity, and what each kind of event adds to it.

use std::time::SystemTime;

use opentelemetry::{
    Array, InstrumentationScope, KeyValue,
    trace::{self, SpanContext, SpanId, SpanKind, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use skep_shared::{
    event::{Event, ModelFinished},
    outcome::{Outcome, Status},
};

use super::{fit, keys};

/// Span events on one span. More are counted.
const EVENTS: usize = 128;

/// What a span stands for.
#[derive(Clone, Copy)]
pub enum Shape {
    Agent,
    Chat,
    Tool,
    /// Work of Skep's own.
    Chain,
}

pub struct Span(SpanData);

/// A hash of where `event` is in the journal, so that ids are the same whenever it is read.
fn digest<const N: usize>(event: &Event) -> [u8; N] {
    let digest = Sha256::digest(format!("{}/{}", event.task, event.seq));
    std::array::from_fn(|index| digest[digest.len() - N + index])
}

pub fn trace_id(turn_started: &Event) -> TraceId {
    TraceId::from_bytes(digest(turn_started))
}

impl Span {
    /// The span that `event` starts. `subject` is the agent, model or tool, or else a whole name.
    pub fn new(trace: TraceId, parent: SpanId, event: &Event, shape: Shape, subject: &str) -> Self {
        let (operation, langsmith, openinference, span_kind) = match shape {
            Shape::Agent => (Some("invoke_agent"), "chain", "AGENT", SpanKind::Internal),
            Shape::Chat => (Some("chat"), "llm", "LLM", SpanKind::Client),
            Shape::Tool => (Some("execute_tool"), "tool", "TOOL", SpanKind::Internal),
            Shape::Chain => (None, "chain", "CHAIN", SpanKind::Internal),
        };
        let name = operation.map_or_else(|| subject.to_owned(), |it| format!("{it} {subject}"));
        let id = SpanId::from_bytes(digest(event));
        let scope = InstrumentationScope::builder("skep").with_version(env!("CARGO_PKG_VERSION"));
        let mut span = Self(SpanData {
            span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: parent,
            parent_span_is_remote: false,
            span_kind,
            name: fit::text(&name, fit::NAME_BYTES).into(),
            start_time: event.time.into(),
            end_time: event.time.into(),
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: SpanLinks::default(),
            status: trace::Status::Ok,
            instrumentation_scope: scope.build(),
        });
        span.label(keys::OPERATION, operation);
        span.set(keys::LANGSMITH_KIND, langsmith);
        span.set(keys::OPENINFERENCE_KIND, openinference);
        for key in [keys::CONVERSATION, keys::THREAD, keys::SESSION] {
            span.set(key, event.task.to_string());
        }
        span.label(keys::AGENT_ID, event.agent.map(|it| it.to_string()).as_deref());
        span.label(keys::SOURCE, json!(event.source).as_str());
        span.count(keys::SEQ, event.seq);
        span
    }

    pub fn id(&self) -> SpanId {
        self.0.span_context.span_id()
    }

    pub fn start(&self) -> SystemTime {
        self.0.start_time
    }

    pub fn set_start(&mut self, time: SystemTime) {
        self.0.start_time = time;
    }

    pub fn set_parent(&mut self, parent: SpanId) {
        self.0.parent_span_id = parent;
    }

    /// Sets a value whose size is already bounded.
    pub fn set(&mut self, key: &'static str, value: impl Into<opentelemetry::Value>) {
        self.0.attributes.push(KeyValue::new(key, value));
    }

    pub fn count(&mut self, key: &'static str, count: u64) {
        self.set(key, i64::try_from(count).unwrap_or(i64::MAX));
    }

    /// Sets a name or an id, if there is one.
    pub fn label<'a>(&mut self, key: &'static str, text: impl Into<Option<&'a str>>) {
        if let Some(text) = text.into() {
            self.set(key, fit::text(text, fit::NAME_BYTES));
        }
    }

    pub fn content(&mut self, key: &'static str, text: &str) {
        self.set(key, fit::text(text, fit::VALUE_BYTES));
    }

    /// Sets these fields of `event` under Skep's own names.
    pub fn copy(&mut self, event: &Event, names: &[&str]) {
        let event = json!(event);
        self.0.attributes.extend(names.iter().filter_map(|name| field(name, &event[name])));
    }

    /// Adds `event` as a span event of the same type.
    pub fn note(&mut self, event: &Event) {
        let events = &mut self.0.events;
        if events.len() == EVENTS {
            events.dropped_count = events.dropped_count.saturating_add(1);
        } else if let Value::Object(mut fields) = json!(event.kind) {
            let name = fields.remove("type").as_ref().and_then(Value::as_str).map(str::to_owned);
            let fields = fields.iter().filter_map(|(name, value)| field(name, value)).collect();
            let name = name.unwrap_or_default();
            events.events.push(trace::Event::new(name, event.time.into(), fields, 0));
        }
    }

    pub fn fail(&mut self, kind: &str, cause: &str) {
        self.label(keys::ERROR_TYPE, kind);
        self.0.status = trace::Status::error(fit::text(cause, fit::NAME_BYTES));
    }

    pub fn conclude(&mut self, outcome: &Outcome) {
        let status = outcome.status.to_string();
        if let Some(text) = outcome.answer.as_ref().or(outcome.error.as_ref()) {
            self.content(keys::OUTPUT, text);
        }
        if outcome.status != Status::Completed {
            self.fail(&status, outcome.error.as_ref().unwrap_or(&status));
        }
        self.set(keys::STATUS, status);
    }

    pub fn conclude_chat(&mut self, finished: &ModelFinished) {
        let ModelFinished { usage, response, error, .. } = finished;
        self.count(keys::INPUT_TOKENS, usage.input_tokens);
        self.count(keys::OUTPUT_TOKENS, usage.output_tokens);
        self.count(keys::CACHE_READ_TOKENS, usage.cache_read_tokens);
        self.count(keys::CACHE_WRITE_TOKENS, usage.cache_write_tokens);
        self.set(keys::ESTIMATED, usage.estimated);
        if let Some(cost) = usage.cost {
            self.set(keys::COST, cost);
        }
        self.label(keys::RESPONSE_ID, response.response_id.as_deref());
        self.label(keys::RESPONSE_MODEL, response.response_model.as_deref());
        if let Some(reason) = &response.finish_reason {
            let reasons = Array::String(vec![fit::text(reason, fit::NAME_BYTES).into()]);
            self.set(keys::FINISH_REASONS, opentelemetry::Value::Array(reasons));
        }
        if let Some(error) = error {
            self.fail("model_error", error);
        }
    }

    /// The host's clock can be set back, but no span ends before it starts.
    pub fn end(mut self, event: &Event) -> SpanData {
        self.0.end_time = self.0.start_time.max(event.time.into());
        self.0
    }
}

fn field(name: &str, value: &Value) -> Option<KeyValue> {
    let value: opentelemetry::Value = match value {
        Value::Null => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64()?.into(),
        Value::String(text) => fit::text(text, fit::NAME_BYTES).into(),
        Value::Array(_) | Value::Object(_) => fit::json(value)?.into(),
    };
    Some(KeyValue::new(format!("{}{name}", keys::SKEP), value))
}
