//! Assertions on text that show the text when they fail.

use serde_json::Value;

/// The string in a JSON value, or "" where there is none.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Asserts that `whole` contains `part`.
#[track_caller]
pub fn assert_has(whole: impl AsRef<str>, part: &str) {
    let whole = whole.as_ref();
    assert!(whole.contains(part), "{part:?} is missing from:\n{}", abridged(whole, 8000));
}

/// Asserts that `whole` does not contain `part`.
#[track_caller]
pub fn assert_lacks(whole: impl AsRef<str>, part: &str) {
    let whole = whole.as_ref();
    assert!(!whole.contains(part), "{part:?} should not be in:\n{}", abridged(whole, 8000));
}

/// The start and the end of `text`, at most about `most` bytes of it.
pub(crate) fn abridged(text: &str, most: usize) -> String {
    let bytes = text.as_bytes();
    if bytes.len() <= most {
        return text.to_owned();
    }
    let (head, tail) = (&bytes[..most / 2], &bytes[bytes.len() - most / 2..]);
    format!("{} … {}", String::from_utf8_lossy(head), String::from_utf8_lossy(tail))
}

/// The items of a JSON array, or none where there is no array.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
