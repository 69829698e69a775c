//! Estimates of tokens, for when no provider has counted them.

use serde_json::Value;
use skep_shared::{conversation::Reply, spec::ModelSpec};

use crate::json::is_picture;

/// Bytes of English or code in a token.
pub const BYTES: usize = 4;

/// Providers scale a picture down to about this many tokens, whatever its size in bytes.
const PICTURE: u64 = 1600;

/// The room kept for a reply when the model has no cap of its own.
const REPLY: u64 = 16_384;

/// The tokens in this many bytes of text.
pub fn of_bytes(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES) as u64
}

/// The tokens in a request's body, or in any part of one.
pub fn of_request(value: &Value) -> u64 {
    match value {
        Value::String(text) => of_bytes(text.len()),
        Value::Array(items) => items.iter().map(of_request).sum(),
        Value::Object(_) if is_picture(value) => PICTURE,
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| of_bytes(name.len()) + of_request(field)).sum()
        }
        _ => 1,
    }
}

/// The tokens that a model wrote for a reply. Never zero.
pub fn of_reply(reply: &Reply) -> u64 {
    of_bytes(reply_bytes(reply)).max(1)
}

/// The part of a model's window that a request leaves free for the reply.
pub fn reply_room(model: &ModelSpec) -> u64 {
    model.max_output_tokens.unwrap_or(REPLY.min(model.context_window / 8))
}

pub(crate) fn reply_bytes(reply: &Reply) -> usize {
    let calls = reply.calls.iter().map(|call| call.name.len() + call.arguments.len());
    reply.text.len() + reply.reasoning.len() + calls.sum::<usize>()
}
