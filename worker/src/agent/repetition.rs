//! Notices an agent that makes the same calls and gets the same results, again and again.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
};

use skep_shared::{
    conversation::{ToolCall, ToolResult},
    outcome::{Limit, LimitHit},
};

use super::notice;

/// The longest cycle of steps that is noticed.
const CYCLE: usize = 4;

struct Patience {
    warn: u32,
    stop: u32,
}

/// A step that keeps failing the same way will not start to work.
const FAILING: Patience = Patience { warn: 4, stop: 10 };

/// One that succeeds may be polling, or may have effects that its results do not show.
const SUCCEEDING: Patience = Patience { warn: 25, stop: 150 };

#[derive(Default)]
pub struct Repetition {
    recent: VecDeque<u64>,
    /// Steps in a row that brought nothing new, with the one that began the run.
    run: u32,
    /// Whether every call of that run failed.
    failing: bool,
}

impl Repetition {
    /// Takes note of a step. Returns a warning for the model, if one is due.
    pub fn observe(
        &mut self,
        calls: &[ToolCall],
        results: &[ToolResult],
    ) -> Result<Option<String>, LimitHit> {
        let mut hasher = DefaultHasher::new();
        for (call, result) in calls.iter().zip(results) {
            let picture = result.image.as_ref().map(|image| &image.data);
            (&call.name, &call.arguments, &result.text, picture).hash(&mut hasher);
        }
        let (step, failed) = (hasher.finish(), results.iter().all(|result| result.is_error));
        (self.run, self.failing) = match self.recent.contains(&step) && !calls.is_empty() {
            true => (self.run + 1, self.failing && failed),
            false => (1, failed),
        };
        self.recent.push_front(step);
        self.recent.truncate(CYCLE);

        let Patience { warn, stop } = if self.failing { FAILING } else { SUCCEEDING };
        if self.run >= stop {
            let message =
                format!("the agent repeated the same calls with the same results {stop} times");
            return Err(LimitHit { limit: Limit::Repetition, message });
        }
        Ok((self.run == warn).then(|| notice::repeating(warn, stop)))
    }
}
