//! An OTLP/HTTP collector.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::http::StatusCode;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value},
    trace::v1::{self, status::StatusCode as SpanStatus},
};
use prost::Message;
use serde_json::Value;

use crate::{Origin, Received, eventually, wait::lock};

/// A span as the collector got it.
#[derive(Clone, Debug)]
pub struct Span {
    /// Its name.
    pub name: String,
    /// Its trace's id.
    pub trace: Vec<u8>,
    /// Its id.
    pub id: Vec<u8>,
    /// Its parent's id; empty for a root.
    pub parent: Vec<u8>,
    /// Whether its status is an error.
    pub failed: bool,
    /// Its attributes and those of its resource, as one JSON object.
    pub attributes: Value,
}

impl Span {
    /// Whether it is a turn or a session. Its parent, if it has one, is the caller's.
    fn is_root(&self) -> bool {
        !self.attributes["skep.task"].is_null()
    }

    fn new(span: v1::Span, resource: &[KeyValue]) -> Self {
        let attributes = resource.iter().chain(&span.attributes).map(|pair| {
            (pair.key.clone(), plain(pair.value.as_ref().and_then(|any| any.value.as_ref())))
        });
        Self {
            attributes: attributes.collect(),
            failed: span.status.is_some_and(|status| status.code() == SpanStatus::Error),
            name: span.name,
            trace: span.trace_id,
            id: span.span_id,
            parent: span.parent_span_id,
        }
    }
}

fn plain(value: Option<&any_value::Value>) -> Value {
    use any_value::Value::*;
    match value {
        Some(StringValue(text)) => text.as_str().into(),
        Some(BoolValue(truth)) => (*truth).into(),
        Some(IntValue(number)) => (*number).into(),
        Some(DoubleValue(number)) => (*number).into(),
        Some(ArrayValue(array)) => array.values.iter().map(|it| plain(it.value.as_ref())).collect(),
        _ => Value::Null,
    }
}

/// Takes traces in protobuf at any path, and refuses batches of over 1 MB as real ones do.
pub struct Collector {
    /// Its server, with the requests as they came.
    pub origin: Origin,
    spans: Arc<Mutex<Vec<Span>>>,
    is_down: Arc<AtomicBool>,
}

impl Collector {
    /// Starts one.
    pub fn start() -> Self {
        let spans = Arc::new(Mutex::new(Vec::new()));
        let is_down = Arc::new(AtomicBool::new(false));
        let (store, down) = (spans.clone(), is_down.clone());
        let origin = Origin::http(move |request: &Received| {
            if down.load(Ordering::SeqCst) {
                return Err(StatusCode::SERVICE_UNAVAILABLE);
            }
            if request.body.len() > 1_000_000 {
                return Err(StatusCode::PAYLOAD_TOO_LARGE);
            }
            let batch = ExportTraceServiceRequest::decode(request.body.clone());
            for group in batch.map_err(|_| StatusCode::BAD_REQUEST)?.resource_spans {
                let resource = group.resource.unwrap_or_default().attributes;
                let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
                lock(&store).extend(spans.map(|span| Span::new(span, &resource)));
            }
            Ok([("content-type", "application/x-protobuf")])
        });
        Self { origin, spans, is_down }
    }

    /// While it is down, it answers 503.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
    }

    /// The value for `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub fn url(&self) -> String {
        self.origin.url()
    }

    /// Waits for `roots` root spans and gives all spans, having checked that no id repeats and that
    /// every parent is in its child's trace.
    #[track_caller]
    pub fn traces(&self, roots: usize) -> Vec<Span> {
        let spans = eventually("the traces' roots", || {
            let spans = lock(&self.spans);
            let arrived = spans.iter().filter(|span| span.is_root()).count();
            (arrived >= roots).then(|| spans.clone())
        });
        let traces: BTreeMap<_, _> = spans.iter().map(|span| (&span.id, &span.trace)).collect();
        assert_eq!(traces.len(), spans.len(), "a span arrived twice");
        for span in spans.iter().filter(|span| !span.is_root()) {
            assert_eq!(traces.get(&span.parent), Some(&&span.trace), "{} is an orphan", span.name);
        }
        spans
    }
}
