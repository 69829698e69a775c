//! What callers add to a task's traces.

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::id::{InvalidId, as_text};

/// A caller's own names and values. Skep does not read them.
pub type Metadata = BTreeMap<String, Value>;

/// What the trace of a turn or a session starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TraceContext {
    /// How long it waited for a place among the VMs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_ms: Option<u64>,
    /// The caller's span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Traceparent>,
    /// The task's metadata at that time.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: Metadata,
}

/// A caller graded a turn or a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScoreRecorded {
    /// What was measured, such as `reward`.
    pub name: String,
    /// The result.
    pub value: f64,
    /// Why.
    pub comment: Option<String>,
    /// The caller's own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: Metadata,
    /// The `seq` of the start of that turn or session.
    pub of: u64,
    /// That start's `traceparent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Traceparent>,
    /// The caller's token.
    pub by: String,
}

/// A span of another program, as W3C Trace Context writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Traceparent {
    /// Its trace.
    pub trace: u128,
    /// The span.
    pub span: u64,
    flags: u8,
}
as_text!(Traceparent, "^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}");

impl fmt::Display for Traceparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }
}

impl FromStr for Traceparent {
    type Err = InvalidId;
    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let mut fields = text.trim().split('-');
        let mut field = |digits: usize| {
            let is_hex = |it: &&str| it.bytes().all(|byte| byte.is_ascii_hexdigit());
            u128::from_str_radix(fields.next().filter(|it| it.len() == digits).filter(is_hex)?, 16)
                .ok()
        };
        match (field(2), field(32), field(16), field(2), fields.next()) {
            // A later version may add fields.
            (Some(version @ ..0xff), Some(trace @ 1..), Some(span @ 1..), Some(flags), more)
                if version > 0 || more.is_none() =>
            {
                Ok(Self { trace, span: span as u64, flags: flags as u8 })
            }
            _ => Err(InvalidId::new(text, "a traceparent (00-TRACE-SPAN-FLAGS, in hexadecimal)")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-000102030405060708090a0b0c0d0e0f-00000000000000ab-01";

    #[test]
    fn a_traceparent_of_this_or_a_later_version_is_read() {
        for text in [VALID.to_owned(), format!("{}-more", VALID.replacen("00", "01", 1))] {
            assert_eq!(text.parse::<Traceparent>().unwrap().to_string(), VALID);
        }
    }

    #[test]
    fn near_misses_are_not_traceparents() {
        let changes =
            [("00-", "ff-"), ("ab", "00"), ("-000102", "-+00102"), ("-01", ""), ("-01", "-01-x")];
        for (from, to) in changes {
            assert!(VALID.replacen(from, to, 1).parse::<Traceparent>().is_err(), "{to}");
        }
    }
}
