//! Traces derived from the journal. docs/traces.md describes them.
//!
//! A follower for each turn and destination reads the journal at its own pace. The journal is the
//! only queue, so a slow collector costs no memory and delays neither a task nor another collector.

mod destination;
mod settings;
mod spans;
mod transport;

use std::{sync::Arc, time::Duration};

use opentelemetry_sdk::Resource;
use skep_journal::Journal;
use skep_shared::id::TaskId;
use tokio::time::Instant;

use crate::destination::Destination;

/// Why traces cannot be sent, or did not arrive.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A variable has a value that cannot be used.
    #[error("{variable} {problem}")]
    Setting {
        /// Its name.
        variable: &'static str,
        /// What is wrong, and what would be right. Never its value, which can hold a key.
        problem: &'static str,
    },
    /// The exporter could not be made.
    #[error("cannot export traces: {0}")]
    Exporter(String),
    /// Spans were lost, or are still on their way.
    #[error("traces are incomplete: {}", .0.join("; "))]
    Undelivered(Vec<String>),
}

/// Sends each turn as a trace to every configured destination.
#[derive(Clone, Debug)]
pub struct Tracer {
    destinations: Vec<Arc<Destination>>,
}

impl Tracer {
    /// Reads the `OTEL_*` and `LANGSMITH_*` variables through `variable`. `None` if they name no
    /// destination. The OpenTelemetry SDK reads the resource and compression from the environment.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Error> {
        let destinations = settings::targets(&variable)?
            .into_iter()
            .map(|target| Destination::new(target, &resource()).map(Arc::new))
            .collect::<Result<Vec<_>, _>>()?;
        Ok((!destinations.is_empty()).then_some(Self { destinations }))
    }

    /// Traces, in the background, the first turn of `task` that starts after the event `after`.
    /// Following a turn again sends the same spans with the same ids.
    pub fn follow(&self, journal: Journal, task: TaskId, after: u64) {
        for destination in &self.destinations {
            destination.follow(journal.subscribe(task, after));
        }
    }

    /// Waits for the followed turns to be sent, and says what was lost since the last flush.
    pub async fn flush(&self, timeout: Duration) -> Result<(), Error> {
        let deadline = Instant::now() + timeout;
        let mut problems = Vec::new();
        for destination in &self.destinations {
            problems.extend(destination.flush(deadline).await);
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::Undelivered(problems)) }
    }
}

/// What `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` say, with `skep` as the default name.
fn resource() -> Resource {
    let resource = Resource::builder().build();
    let name = resource.get(&"service.name".into());
    if name.is_some_and(|name| !name.as_str().starts_with("unknown_service")) {
        return resource;
    }
    Resource::builder().with_service_name("skep").build()
}
