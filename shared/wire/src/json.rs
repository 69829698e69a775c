//! Lenient readers of the shapes that all three APIs share.

use serde_json::Value;
use skep_shared::conversation::{Message, Part};

/// What stands for a picture in a conversation that is read back.
const PICTURE: &str = "[image]";

/// A string, or the empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An array's elements, or none.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A count, or zero.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// Whether a content block is a picture.
pub fn is_picture(block: &Value) -> bool {
    matches!(text(&block["type"]), "image" | "image_url" | "input_image")
}

/// The text of content that is a string or a list of blocks.
pub fn content(value: &Value) -> String {
    let Some(blocks) = value.as_array() else { return text(value).to_owned() };
    let words = |block| match is_picture(block) {
        true => PICTURE,
        false => block["text"].as_str().unwrap_or(text(&block["refusal"])),
    };
    blocks.iter().map(words).collect()
}

/// A call's arguments as text. Some servers send the object itself.
pub fn arguments(value: &Value) -> String {
    match value {
        Value::Null | Value::String(_) => text(value).to_owned(),
        other => other.to_string(),
    }
}

/// A message of text alone.
pub fn said(role: &str, content: String) -> Message {
    let role = if role == "developer" { "system" } else { role };
    Message { role: role.to_owned(), parts: vec![Part::Text { content }] }
}

/// The message that holds a tool's result.
pub fn tool_response(id: &Value, response: &Value) -> Message {
    let part = Part::ToolCallResponse { id: text(id).to_owned(), response: content(response) };
    Message { role: "tool".to_owned(), parts: vec![part] }
}
