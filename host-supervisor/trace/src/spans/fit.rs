//! Makes text and JSON of any size fit an attribute. JSON is cut inside, so it stays valid.

use serde_json::Value;
use skep_shared::text::shorten;

/// A name, an id or an error.
pub const NAME_BYTES: usize = 512;

/// A message, a tool's arguments or result, a prompt or an answer.
pub const VALUE_BYTES: usize = 32 << 10;

/// Strings this short are never cut, which spares roles, types and ids.
const SHORTEST: usize = 128;

/// `text` within `cap` bytes: whole, or its two ends around the size of the gap.
pub fn text(text: &str, cap: usize) -> String {
    const NOTICE_BYTES: usize = 48;
    if text.len() <= cap {
        return text.to_owned();
    }
    let half = cap.saturating_sub(NOTICE_BYTES) / 2;
    let head = (0..=half).rev().find_map(|end| text.get(..end)).unwrap_or_default();
    let tail = (text.len() - half..).find_map(|start| text.get(start..)).unwrap_or_default();
    format!("{head}[... {} bytes omitted ...]{tail}", text.len() - head.len() - tail.len())
}

/// `value` as JSON within [`VALUE_BYTES`], or `None` if it is too bushy for any cut to do.
pub fn json(value: &Value) -> Option<String> {
    let caps = std::iter::successors(Some(VALUE_BYTES), |cap| Some(cap * 3 / 4));
    caps.take_while(|&cap| cap >= SHORTEST)
        .map(|cap| pruned(value, cap).to_string())
        .find(|json| json.len() <= VALUE_BYTES)
}

/// Cuts strings to `cap` bytes, and lists and objects to fewer members as `cap` falls.
fn pruned(value: &Value, cap: usize) -> Value {
    let members = cap / 4;
    match value {
        Value::String(string) => text(string, cap).into(),
        Value::Array(items) => items.iter().take(members).map(|it| pruned(it, cap)).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().take(members);
            fields.map(|(name, it)| (shorten(name, cap).into_owned(), pruned(it, cap))).collect()
        }
        scalar => scalar.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_keeps_both_ends_and_splits_no_character() {
        for cap in 100..108 {
            let cut = text(&format!("a{}z", "🐝".repeat(1000)), cap);
            assert!(cut.len() <= cap && cut.starts_with("a🐝") && cut.ends_with("🐝z"), "{cut}");
        }
    }

    #[test]
    fn json_stays_valid_whatever_makes_it_large() {
        for large in [json!("\0".repeat(100_000)), json!(vec![1; 100_000])] {
            let cut = json(&json!({ "large": large, "small": "kept" })).unwrap();
            assert!(cut.len() <= VALUE_BYTES);
            assert_eq!(serde_json::from_str::<Value>(&cut).unwrap()["small"], "kept");
        }
    }
}
