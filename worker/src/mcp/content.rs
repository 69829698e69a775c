//! A tool's result, as text and at most one picture.

use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Content<'a> {
    pub text: String,
    /// In base64.
    pub picture: Option<&'a str>,
    pub is_error: bool,
}

impl<'a> Content<'a> {
    pub fn of(result: &'a Value) -> Self {
        if result["resultType"] == "input_required" {
            let text = "Error: the tool asks for input that Skep cannot give".to_owned();
            return Self { text, picture: None, is_error: true };
        }
        let blocks = || result["content"].as_array().into_iter().flatten();
        let mut lines: Vec<_> = blocks().map(words).collect();
        // A server that sends text has put the structured result there too.
        if !blocks().any(|block| block["type"] == "text") {
            let structured = result.get("structuredContent").filter(|it| !it.is_null());
            lines.extend(structured.map(Value::to_string));
        }
        let picture = blocks().find(|block| block["type"] == "image");
        Self {
            text: if lines.is_empty() { "[No content]".to_owned() } else { lines.join("\n") },
            picture: picture.and_then(|picture| picture["data"].as_str()),
            is_error: result["isError"] == true,
        }
    }
}

fn words(block: &Value) -> String {
    let text = |pointer| block.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    match text("/type") {
        "text" => text("/text").to_owned(),
        "resource" if block["resource"]["text"].is_string() => {
            format!("[{}]\n{}", text("/resource/uri"), text("/resource/text"))
        }
        "resource" => format!("[{}, which is binary]", text("/resource/uri")),
        "resource_link" => format!("[{}: {}]", text("/name"), text("/uri")),
        kind => format!("[{kind}: {}]", text("/mimeType")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_block_leaves_a_trace() {
        let result = json!({ "structuredContent": { "sum": 3 }, "isError": true, "content": [
            { "type": "image", "data": "AAAA", "mimeType": "image/png" },
            { "type": "audio", "data": "BBBB", "mimeType": "audio/wav" },
            { "type": "resource", "resource": { "uri": "note:1", "text": "one" } },
            { "type": "resource", "resource": { "uri": "note:2", "blob": "CCCC" } },
            { "type": "resource_link", "name": "third", "uri": "note:3" },
        ] });
        let text = "[image: image/png]\n[audio: audio/wav]\n[note:1]\none\n\
                    [note:2, which is binary]\n[third: note:3]\n{\"sum\":3}";
        let expected = Content { text: text.to_owned(), picture: Some("AAAA"), is_error: true };
        assert_eq!(Content::of(&result), expected);
    }
}
