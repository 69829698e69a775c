//! Follows turns and delivers their spans to one receiver, in batches of bounded size.

use std::{
    mem,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use opentelemetry::KeyValue;
use opentelemetry_otlp::{Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkError,
    trace::{SpanData, SpanExporter as _},
};
use skep_journal::Subscription;
use skep_shared::event::Kind;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;

use crate::{Error, settings::Target, spans::Trace, transport::Transport};

/// Well under the 1 MB at which many proxies and collectors refuse a request.
const BATCH_BYTES: usize = 512 << 10;

/// How long a span waits for others to share its request.
const LINGER: Duration = Duration::from_secs(1);

const RETRIES: usize = 4;
const FIRST_RETRY: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Destination {
    /// Its URL without a path or password.
    name: String,
    exporter: SpanExporter,
    max_steps: usize,
    followers: TaskTracker,
    /// How many spans were lost since the last flush, and why the last ones were.
    lost: Mutex<Option<(usize, String)>>,
}

impl Destination {
    pub fn new(target: Target, resource: &Resource) -> Result<Self, Error> {
        let transport = Transport::new(&target).map_err(|it| Error::Exporter(format!("{it:?}")))?;
        let retries =
            RetryPolicy::recommended().with_max_retries(RETRIES).with_initial_delay(FIRST_RETRY);
        let mut exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(transport)
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(target.url.as_str())
            .with_timeout(target.timeout)
            .with_retry_policy(retries)
            .build()
            .map_err(|error| Error::Exporter(error.to_string()))?;
        exporter.set_resource(resource);
        Ok(Self {
            name: target.url.origin().ascii_serialization(),
            exporter,
            max_steps: target.max_steps,
            followers: TaskTracker::new(),
            lost: Mutex::default(),
        })
    }

    pub fn follow(self: &Arc<Self>, events: Subscription) {
        let this = Arc::clone(self);
        self.followers.spawn(async move {
            if let Err(error) = this.send_turn(events).await {
                this.record_loss(1, format!("the turn's end could not be read: {error}"));
            }
        });
    }

    /// What is lost or unsent when every follower has ended, or at `deadline`.
    pub async fn flush(&self, deadline: Instant) -> Vec<String> {
        // Closing only lets `wait` end. Followers can still be added.
        self.followers.close();
        let late = timeout_at(deadline, self.followers.wait()).await.is_err();
        let (name, turns) = (&self.name, self.followers.len());
        let late = late.then(|| format!("{turns} turn(s) had not reached {name} in time"));
        let lost = self.lost.lock().unwrap_or_else(PoisonError::into_inner).take();
        let lost = lost.map(|(spans, why)| format!("{spans} span(s) did not reach {name} ({why})"));
        lost.into_iter().chain(late).collect()
    }

    async fn send_turn(&self, mut events: Subscription) -> Result<(), skep_journal::Error> {
        let mut trace = loop {
            let event = events.next_event().await?;
            if let Kind::TurnStarted(turn) = &event.kind {
                break Trace::new(&event, turn, self.max_steps);
            }
        };
        let mut batch = Batch::default();
        while !trace.is_finished() {
            let event = match batch.due {
                Some(due) => timeout_at(due, events.next_event()).await.ok(),
                None => Some(events.next_event().await),
            };
            let Some(event) = event else {
                self.send(mem::take(&mut batch)).await;
                continue;
            };
            for span in trace.add(&event?) {
                let bytes = size(&span);
                if batch.bytes + bytes > BATCH_BYTES {
                    self.send(mem::take(&mut batch)).await;
                }
                batch.spans.push(span);
                batch.bytes += bytes;
                batch.due.get_or_insert_with(|| Instant::now() + LINGER);
            }
        }
        self.send(batch).await;
        Ok(())
    }

    /// Halves what the receiver finds too large, so that only a span too large alone is lost.
    async fn send(&self, batch: Batch) {
        let mut pending = vec![batch.spans.as_slice()];
        while let Some(spans) = pending.pop().filter(|spans| !spans.is_empty()) {
            let cause = match self.exporter.export(spans.to_vec()).await {
                Ok(()) => continue,
                Err(OTelSdkError::InternalFailure(cause)) => cause,
                Err(error) => error.to_string(),
            };
            // The exporter gives the status only as text.
            if spans.len() > 1 && cause.ends_with("status code: 413") {
                let (first, second) = spans.split_at(spans.len() / 2);
                pending.extend([second, first]);
            } else {
                self.record_loss(spans.len(), cause);
            }
        }
    }

    fn record_loss(&self, spans: usize, cause: String) {
        let mut lost = self.lost.lock().unwrap_or_else(PoisonError::into_inner);
        let before = lost.as_ref().map_or(0, |(count, _)| *count);
        // A collector that stays down is logged ever more rarely.
        if before.checked_ilog2() < (before + spans).checked_ilog2() {
            tracing::warn!("{} span(s) have not reached {}: {cause}", before + spans, self.name);
        }
        *lost = Some((before + spans, cause));
    }
}

#[derive(Default)]
struct Batch {
    spans: Vec<SpanData>,
    bytes: usize,
    due: Option<Instant>,
}

/// A little more than the span takes in protobuf.
fn size(span: &SpanData) -> usize {
    const OVERHEAD: usize = 16;
    let pairs = |pairs: &[KeyValue]| -> usize {
        pairs.iter().map(|it| it.key.as_str().len() + it.value.as_str().len() + OVERHEAD).sum()
    };
    let events = span.events.iter().map(|it| it.name.len() + pairs(&it.attributes) + 2 * OVERHEAD);
    span.name.len() + pairs(&span.attributes) + events.sum::<usize>() + 64 * OVERHEAD
}
