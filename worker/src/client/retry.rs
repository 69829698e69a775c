//! When a failed model call is tried again. No other layer retries.

use std::time::Duration;

use skep_shared::link::ModelFailure;
use skep_wire::{Failure, FailureKind};

use crate::ports::ModelError;

/// Tries of one request.
const TRIES: u32 = 6;

/// Tries while the endpoint has never answered, which is more likely a wrong address than an
/// outage.
const TRIES_UNPROVEN: u32 = 3;

/// The longest wait after the first try. It doubles with each.
const FIRST_WAIT: Duration = Duration::from_millis(500);

/// The longest `Retry-After` that is waited for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

/// Why one try gave no reply.
#[derive(Debug, thiserror::Error)]
pub enum Setback {
    /// Another try may work, after the wait that the provider asked for.
    #[error("{0}")]
    Passing(String, Option<Duration>),
    /// Another try would not.
    #[error(transparent)]
    Final(#[from] ModelError),
}

impl Setback {
    pub fn from_provider(failure: Failure, retry_after: Option<Duration>) -> Self {
        match failure.kind {
            FailureKind::Retryable => Self::Passing(failure.message, retry_after),
            FailureKind::Overflow => ModelError::Overflow(failure.message).into(),
            FailureKind::RefusedKey | FailureKind::Fatal => Self::failed(failure),
        }
    }

    pub fn failed(cause: impl ToString) -> Self {
        ModelError::Failed(cause.to_string()).into()
    }

    /// How long to wait after this ended try number `tries`, or the error to give up with.
    /// `jitter` is between 0 and 1.
    pub fn wait(self, tries: u32, proven: bool, jitter: f64) -> Result<Duration, ModelError> {
        let (cause, asked) = match self {
            Self::Passing(cause, asked) => (cause, asked.unwrap_or_default()),
            Self::Final(error) => return Err(error),
        };
        if tries >= if proven { TRIES } else { TRIES_UNPROVEN } {
            return Err(ModelError::Failed(format!("{cause} (gave up after {tries} tries)")));
        }
        if asked > MAX_RETRY_AFTER {
            let seconds = asked.as_secs();
            return Err(ModelError::Failed(format!("{cause} (try again in {seconds} s)")));
        }
        let half = FIRST_WAIT * 2_u32.pow(tries - 1) / 2;
        Ok(asked.max(half) + half.mul_f64(jitter))
    }
}

impl From<ModelFailure> for Setback {
    fn from(failure: ModelFailure) -> Self {
        match failure {
            ModelFailure::Transient(cause) => Self::Passing(cause, None),
            ModelFailure::Refused(cause) => Self::failed(cause),
            ModelFailure::Limit(hit) => ModelError::Limit(hit).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(asked: Option<Duration>, jitter: f64) -> Vec<u128> {
        let wait = |tries| Setback::Passing(String::new(), asked).wait(tries, true, jitter).ok();
        (1..).map_while(wait).map(|wait| wait.as_millis()).collect()
    }

    #[test]
    fn waits_double_with_jitter_and_come_to_an_end() {
        assert_eq!(waits(None, 0.0), [250, 500, 1000, 2000, 4000]);
        assert_eq!(waits(None, 1.0), [500, 1000, 2000, 4000, 8000]);
    }

    #[test]
    fn no_wait_is_shorter_than_the_provider_asked() {
        assert_eq!(waits(Some(Duration::from_secs(3)), 0.0), [3000, 3000, 3000, 3000, 4000]);
    }
}
