//! Rebuilds each request's messages from the journal, which stores a message only once.

use serde_json::{Value, json};
use skep_shared::conversation::Message;

use super::fit;

/// All the messages of one request.
const REQUEST_BYTES: usize = 128 << 10;

/// The system prompt and the task are always shown.
const OPENING: usize = 2;

/// An agent's last request and its reply: each message as JSON, or `None` once it no longer fits.
#[derive(Default)]
pub struct Transcript(Vec<Option<String>>);

impl Transcript {
    /// Moves on to the next request, and gives its opening and its newest messages as JSON.
    pub fn request(&mut self, repeated: usize, new: &[Message]) -> String {
        self.0.truncate(repeated);
        self.0.extend(new.iter().map(|message| Some(shown(&json!(message)))));

        let opening = OPENING.min(self.0.len());
        let (first, rest) = self.0.split_at_mut(opening);
        let mut bytes: usize = first.iter().flatten().map(String::len).sum();
        let fits = |message: &Option<String>| {
            bytes += message.as_ref().map_or(REQUEST_BYTES, |it| it.len() + 1);
            bytes <= REQUEST_BYTES - fit::NAME_BYTES
        };
        let omitted = rest.len() - rest.iter().rev().map(fits).take_while(|&fits| fits).count();
        rest[..omitted].fill(None);

        let gap = (omitted > 0).then(|| notice("system", &format!("{omitted} messages omitted")));
        let messages = first.iter().chain([&gap]).chain(rest.iter()).flatten();
        format!("[{}]", messages.map(String::as_str).collect::<Vec<_>>().join(","))
    }

    /// Adds the reply, and gives it as a JSON list of one message.
    pub fn reply(&mut self, message: &Message, finish_reason: Option<&str>) -> String {
        let mut message = json!(message);
        self.0.push(Some(shown(&message)));
        message["finish_reason"] = finish_reason.unwrap_or("unknown").into();
        format!("[{}]", shown(&message))
    }
}

fn shown(message: &Value) -> String {
    let role = || fit::text(message["role"].as_str().unwrap_or_default(), fit::NAME_BYTES);
    fit::json(message).unwrap_or_else(|| notice(&role(), "too large to show"))
}

fn notice(role: &str, text: &str) -> String {
    let part = json!({ "type": "text", "content": format!("[... {text} ...]") });
    json!({ "role": role, "parts": [part] }).to_string()
}

#[cfg(test)]
mod tests {
    use skep_shared::conversation::Part;

    use super::*;

    fn message(content: String) -> Message {
        Message { role: "user".to_owned(), parts: vec![Part::Text { content }] }
    }

    #[test]
    fn a_long_history_keeps_its_opening_and_its_end_in_bounded_memory() {
        let mut transcript = Transcript::default();
        let step = |n: usize| transcript.request(n, &[message(format!("{n:<4000}"))]);
        let last = (0..100).map(step).reduce(|_, next| next).unwrap();
        assert!(last.len() <= REQUEST_BYTES);
        assert!(transcript.0.iter().flatten().map(String::len).sum::<usize>() <= REQUEST_BYTES);

        let messages: Vec<Value> = serde_json::from_str(&last).unwrap();
        let text = |at: usize| messages[at]["parts"][0]["content"].as_str().unwrap().trim();
        let gap = format!("[... {} messages omitted ...]", 101 - messages.len());
        assert_eq!([text(0), text(1), text(2), text(messages.len() - 1)], ["0", "1", &gap, "99"]);
    }
}
