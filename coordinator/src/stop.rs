//! A request that an agent end early.

use std::sync::{Arc, OnceLock};

use skep_shared::outcome::Outcome;
use tokio_util::sync::CancellationToken;

/// Carries the outcome to end with. The first request wins, and reaches every child.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    token: CancellationToken,
    outcome: Arc<OnceLock<Outcome>>,
    parent: Option<Arc<Self>>,
}

impl Stop {
    pub fn child(&self) -> Self {
        let parent = Some(Arc::new(self.clone()));
        Self { token: self.token.child_token(), outcome: Arc::default(), parent }
    }

    pub fn request(&self, outcome: Outcome) {
        if !self.token.is_cancelled() {
            self.outcome.get_or_init(|| outcome);
            self.token.cancel();
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome.get().cloned().or_else(|| self.parent.as_ref()?.outcome())
    }

    pub async fn requested(&self) -> Outcome {
        loop {
            if let Some(outcome) = self.outcome() {
                return outcome;
            }
            self.token.cancelled().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use skep_shared::outcome::Status;

    use super::*;

    #[tokio::test]
    async fn the_first_request_wins_and_travels_down_only() {
        let (late, crash) =
            (Outcome::stopped(Status::Limit, "late"), Outcome::stopped(Status::Interrupted, "bye"));
        let parent = Stop::default();
        let (first, second) = (parent.child(), parent.child());
        first.request(late.clone());
        assert_eq!(parent.outcome(), None);

        parent.request(crash.clone());
        second.request(late.clone());
        assert_eq!(first.requested().await, late);
        assert_eq!(second.requested().await, crash);
    }
}
