//! How turns and agents end, and what they used.

use std::{fmt, ops::AddAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a turn or an agent ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It gave its answer.
    Completed,
    /// It could not go on.
    Failed,
    /// It was told to stop.
    Cancelled,
    /// It reached a limit.
    Limit,
    /// It lost its VM or supervisor, and can be resumed.
    Interrupted,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Limit => "limit",
            Self::Interrupted => "interrupted",
        })
    }
}

/// The end of a turn or an agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// The answer, if it completed.
    pub answer: Option<String>,
    /// The cause, if it did not.
    pub error: Option<String>,
}

impl Outcome {
    /// A completion.
    pub fn completed(answer: impl Into<String>) -> Self {
        Self { status: Status::Completed, answer: Some(answer.into()), error: None }
    }

    /// Any other end.
    pub fn stopped(status: Status, cause: impl Into<String>) -> Self {
        Self { status, answer: None, error: Some(cause.into()) }
    }
}

/// Tokens and their cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    /// All of the input, cached or not.
    pub input_tokens: u64,
    /// All of the output, reasoning included.
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    pub cache_read_tokens: u64,
    /// The part of the input that was written to it.
    pub cache_write_tokens: u64,
    /// US dollars, where the model has a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Whether any of this is Skep's estimate, because the provider gave no count.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

impl Usage {
    /// Input and output together.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.cost = [self.cost, more.cost].into_iter().flatten().reduce(|a, b| a + b);
        self.estimated = self.estimated || more.estimated;
    }
}

/// Something that can run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "docs/limits.md defines these")]
pub enum Limit {
    Time,
    Memory,
    Disk,
    Processes,
    Tokens,
    Cost,
    Steps,
    Workers,
    Repetition,
    Events,
    Output,
}

/// A limit was reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LimitHit {
    /// Which one.
    pub limit: Limit,
    /// Its size and what was stopped, for people.
    pub message: String,
}

impl From<LimitHit> for Outcome {
    fn from(hit: LimitHit) -> Self {
        Self::stopped(Status::Limit, hit.message)
    }
}
