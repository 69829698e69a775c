//! What a provider's error means for the caller.

use serde_json::Value;
use skep_shared::text::shorten;

use crate::json::text;

/// Characters of a provider's message that are kept.
const MESSAGE: usize = 600;

/// Overflow has no common code, so it is known by its wording.
const OVERFLOW: [&str; 10] = [
    "context_length_exceeded",
    "maximum context length",
    "prompt is too long",
    "exceeds the available context size",
    "exceed_context_size_error",
    "exceeds the context window",
    "exceed context limit",
    "exceeds the maximum number of tokens",
    "maximum model length",
    "request_too_large",
];
const NO_CREDIT: [&str; 3] = ["insufficient_quota", "billing_error", "credit balance is too low"];
const BAD_KEY: [&str; 4] =
    ["invalid_api_key", "authentication_error", "api_key_invalid", "api key not valid"];
const BAD_REQUEST: [&str; 4] =
    ["invalid_request", "invalid_prompt", "not_found_error", "permission_error"];

/// A model call that gave no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What can be done about it.
    pub kind: FailureKind,
    /// The cause, for people.
    pub message: String,
}

/// What can be done about a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The request does not fit the model's window. A smaller one may.
    Overflow,
    /// The same request may work later.
    Retryable,
    /// The provider does not accept the key.
    RefusedKey,
    /// Another try would end the same way.
    Fatal,
}

impl Failure {
    /// The meaning of a response whose status is not a success.
    pub fn from_http(status: u16, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let json = serde_json::from_str(&body).unwrap_or_default();
        let words = describe(&json).unwrap_or(&body);
        Self::classify(Some(status.into()), &body, &format!("answered HTTP {status}"), words)
    }

    /// The meaning of an error inside a response that began as a success.
    pub(crate) fn from_event(event: &Value) -> Self {
        let code = &error_of(event)["code"];
        let status = code.as_u64().or_else(|| text(code).parse().ok());
        let status = status.filter(|status| (400..600).contains(status));
        let whole = error_of(event).to_string();
        Self::classify(status, &whole, "reported an error", describe(event).unwrap_or(&whole))
    }

    pub(crate) fn retryable(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Retryable, message: message.into() }
    }

    pub(crate) fn fatal(message: impl Into<String>) -> Self {
        Self { kind: FailureKind::Fatal, message: message.into() }
    }

    fn classify(status: Option<u64>, body: &str, verb: &str, words: &str) -> Self {
        let body = body.to_ascii_lowercase();
        let mentions = |marks: &[&str]| marks.iter().any(|mark| body.contains(mark));
        let (kind, remedy) = match status {
            _ if status == Some(402) || mentions(&NO_CREDIT) => {
                (FailureKind::Fatal, " (the account is out of credit: check its billing)")
            }
            _ if status == Some(401) || mentions(&BAD_KEY) => {
                (FailureKind::RefusedKey, " (the key was refused: check the API key on the host)")
            }
            Some(403) => (FailureKind::RefusedKey, " (check that the key may use this model)"),
            Some(429) => (FailureKind::Retryable, ""),
            _ if status == Some(413) || mentions(&OVERFLOW) => (FailureKind::Overflow, ""),
            Some(404) => (FailureKind::Fatal, " (check the model's name, base URL and API)"),
            Some(408 | 409 | 425 | 500 | 502..) => (FailureKind::Retryable, ""),
            None if !mentions(&BAD_REQUEST) => (FailureKind::Retryable, ""),
            _ => (FailureKind::Fatal, ""),
        };
        let words = shorten(words.trim(), MESSAGE);
        let colon = if words.is_empty() { "" } else { ": " };
        Self { kind, message: format!("the model's server {verb}{colon}{words}{remedy}") }
    }
}

/// Whether an event or a body reports an error in place of a reply.
pub(crate) fn is_error(event: &Value) -> bool {
    !event["error"].is_null()
        || !event[0]["error"].is_null()
        || event["type"] == "error"
        || event["object"] == "error"
}

/// The error itself: wrapped in `error`, in an array as well (Gemini), or bare.
fn error_of(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
}

fn describe(body: &Value) -> Option<&str> {
    let error = error_of(body);
    [&error["message"], &error["detail"], error].into_iter().find_map(Value::as_str)
}
