//! Follows a task's events to the end of the work in hand, with signals and approvals on the way.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use skep_api::{
    client::{Feed, Update},
    protocol::{Subscribe, Task, TaskApprove, TaskCancel, TaskGet},
};
use skep_shared::{
    event::{Event, Kind},
    id::TaskId,
    outcome::{Outcome, Status},
};
use skep_task::{Approve, State};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::{
    args::Show,
    exit::Exit,
    output::Reader,
    session::Session,
    signals::Signal,
    view::{self, View},
};

/// After this long without an event, the task's state is asked for. A task whose supervisor was
/// killed records nothing more.
const QUIET: Duration = Duration::from_secs(3);
/// How long the last events may take to arrive once the supervisor has stopped.
const LAST_EVENTS: Duration = Duration::from_millis(500);

/// When to stop following.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Until {
    /// Nothing is queued or running. The follower only looks on.
    Idle,
    /// The turn that takes up this message has ended.
    Answered(u64),
    /// The present turn has ended.
    TurnEnds,
}

impl Until {
    /// Takes in an event, and returns the outcome if the work ends with it.
    fn advance(&mut self, event: &Kind) -> Option<Outcome> {
        let taken_up = match event {
            Kind::TurnStarted(turn) => turn.message,
            Kind::MessageAdded(message) => message.steer,
            Kind::TurnFinished(turn) if *self == Self::TurnEnds && !turn.resuming => {
                return Some(turn.outcome.clone());
            }
            _ => None,
        };
        if taken_up.is_some_and(|message| *self == Self::Answered(message)) {
            *self = Self::TurnEnds;
        }
        None
    }
}

pub enum End {
    Finished(Outcome),
    /// The command stopped following, and the task goes on.
    Left(Exit),
}

pub async fn follow(
    session: &Session,
    task: TaskId,
    after: u64,
    until: Until,
    show: Show,
) -> Result<End> {
    session.signals.claim();
    let view = View::new(show.json);
    let wish = Subscribe { task, after, deltas: show.deltas || view.is_live() };
    let feed = session.client().await?.follow(wish).await?;
    Follower { session, task, until, feed, view, seen: after, connected: true }.run().await
}

struct Follower<'a> {
    session: &'a Session,
    task: TaskId,
    until: Until,
    feed: Feed,
    view: View,
    seen: u64,
    connected: bool,
}

impl Follower<'_> {
    async fn run(mut self) -> Result<End> {
        let mut frames = interval(view::FRAME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut quiet =
            Box::pin(sleep(if self.until == Until::Idle { Duration::ZERO } else { QUIET }));
        let mut signalled = false;
        loop {
            let live = self.view.is_live();
            let end = tokio::select! {
                update = self.feed.try_next() => {
                    quiet.set(sleep(QUIET));
                    self.take(update?.context("the events ended")?).await?
                }
                () = &mut quiet => {
                    quiet.set(sleep(QUIET));
                    self.end_if_idle().await
                }
                signal = self.session.signals.first(), if !signalled => {
                    signalled = true;
                    self.obey(signal).await?
                }
                (approval, allowed) = self.view.decision() => {
                    let decision = Approve { task: self.task, approval, allowed };
                    if let Err(error) = self.session.call::<TaskApprove>(decision).await {
                        self.view.notice(&format!("warning: {error}"));
                    }
                    None
                }
                _ = frames.tick(), if live => {
                    self.view.draw();
                    None
                }
            };
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }

    async fn take(&mut self, update: Update) -> Result<Option<End>> {
        if self.view.show(&update)? == Reader::Gone && self.until == Until::Idle {
            return Ok(Some(End::Left(Exit::Success)));
        }
        self.connected = !matches!(update, Update::Reconnecting(_));
        let Update::Event(event, _) = update else { return Ok(None) };
        let Event { seq, kind, .. } = *event;
        self.seen = seq;
        if self.until == Until::Idle && matches!(&kind, Kind::TurnFinished(turn) if !turn.resuming)
        {
            return Ok(self.end_if_idle().await);
        }
        Ok(self.until.advance(&kind).map(End::Finished))
    }

    /// A failure to ask is left for the feed to report, or to outlast.
    async fn end_if_idle(&self) -> Option<End> {
        if !self.connected {
            return None;
        }
        let info = self.session.call::<TaskGet>(Task { task: self.task }).await.ok()?;
        let State::Ended(status) = info.status else { return None };
        let outcome = match (self.until, status) {
            (Until::Answered(_), Status::Completed) => {
                Outcome::stopped(Status::Failed, "the task ended without reading the message")
            }
            _ => Outcome { status, answer: info.answer, error: info.error },
        };
        (info.seq <= self.seen).then_some(End::Finished(outcome))
    }

    async fn obey(&mut self, signal: Signal) -> Result<Option<End>> {
        if self.until == Until::Idle || (signal == Signal::Terminate && self.session.is_remote()?) {
            return Ok(Some(End::Left(signal.into())));
        }
        if signal == Signal::Interrupt {
            self.view.notice("cancelling; Ctrl-C again exits at once");
            if let Err(error) = self.session.call::<TaskCancel>(Task { task: self.task }).await {
                self.view.notice(&format!("warning: the task was not cancelled: {error}"));
            }
            return Ok(None);
        }
        self.view.notice("stopping at a checkpoint");
        self.session.close().await;
        while let Ok(Ok(Some(update))) = timeout(LAST_EVENTS, self.feed.try_next()).await {
            if let Some(end) = self.take(update).await? {
                return Ok(Some(end));
            }
        }
        Ok(Some(self.end_if_idle().await.unwrap_or(End::Left(signal.into()))))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The index of the event that ends the work.
    fn ends_at(mut until: Until, events: &[Value]) -> Option<usize> {
        let kind = |event: &Value| serde_json::from_value(event.clone()).unwrap();
        events.iter().position(|event| until.advance(&kind(event)).is_some())
    }

    fn started(message: Option<u64>) -> Value {
        json!({ "type": "turn.started", "turn": 1, "prompt": "", "model": "", "resumed": false, "message": message })
    }

    fn finished(resuming: bool) -> Value {
        json!({ "type": "turn.finished", "turn": 1, "status": "interrupted", "usage": {}, "resuming": resuming })
    }

    #[test]
    fn a_message_that_misses_one_turn_is_followed_into_the_next() {
        let events = [finished(false), started(Some(7)), finished(false)];
        assert_eq!(ends_at(Until::Answered(7), &events), Some(2));
    }

    #[test]
    fn a_message_that_steers_ends_with_that_turn() {
        let steered = json!({ "type": "message.added", "from": "user", "text": "", "steer": 7 });
        assert_eq!(ends_at(Until::Answered(7), &[steered, finished(false)]), Some(1));
    }

    #[test]
    fn a_turn_that_is_resuming_has_not_ended() {
        let events = [started(Some(7)), finished(true), started(None), finished(false)];
        assert_eq!(ends_at(Until::Answered(7), &events), Some(3));
    }
}
