//! How the protocol's revisions differ, for a client that only calls tools.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Error, link::Headers};

/// Those that begin with a handshake, newest first.
const WITH_HANDSHAKE: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const STATELESS: &str = "2026-07-28";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    Unsettled,
    Agreed(&'static str),
    /// Each request says what a handshake would.
    Stateless,
}

/// The parameters of `initialize`.
pub fn offer() -> Value {
    json!({ "protocolVersion": WITH_HANDSHAKE[0], "capabilities": {}, "clientInfo": skep() })
}

fn skep() -> Value {
    json!({ "name": "skep", "version": env!("CARGO_PKG_VERSION") })
}

impl Revision {
    /// The one that the answer to `initialize` names.
    pub fn agreed(greeting: &Value) -> Result<Self, Error> {
        let named = &greeting["protocolVersion"];
        let known = WITH_HANDSHAKE.into_iter().find(|version| named == version);
        let unknown = || Error::Other(format!("it speaks the unknown revision {named}"));
        known.map(Self::Agreed).ok_or_else(unknown)
    }

    pub fn version_header(self) -> Headers {
        let version = match self {
            Self::Unsettled => return Vec::new(),
            Self::Agreed(version) => version,
            Self::Stateless => STATELESS,
        };
        vec![("mcp-protocol-version".to_owned(), version.to_owned())]
    }

    /// Adds to a request what this revision asks for, and returns its headers.
    pub fn dress(self, method: &str, params: &mut Value, schema: &Value) -> Headers {
        let mut headers = self.version_header();
        if self == Self::Stateless {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = STATELESS.into();
            meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
            meta["io.modelcontextprotocol/clientInfo"] = skep();
            headers.push(("mcp-method".to_owned(), method.to_owned()));
            headers.extend(header_value(&params["name"]).map(|name| ("mcp-name".into(), name)));
            mirror(&params["arguments"], schema, &mut headers);
        }
        headers
    }
}

/// Repeats the arguments that the schema marks, so that a load balancer need not read the body.
fn mirror(value: &Value, schema: &Value, headers: &mut Headers) {
    if let Some((name, value)) = schema["x-mcp-header"].as_str().zip(header_value(value)) {
        headers.push((format!("mcp-param-{name}"), value));
    }
    for (name, value) in value.as_object().into_iter().flatten() {
        mirror(value, &schema["properties"][name], headers);
    }
}

fn header_value(value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => return None,
    };
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    Some(if is_plain { text } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stateless_call_repeats_its_name_and_its_marked_arguments() {
        let place = json!({ "properties": { "city": { "x-mcp-header": "City" } } });
        let schema =
            json!({ "properties": { "place": place, "days": { "x-mcp-header": "Days" } } });
        let arguments = json!({ "place": { "city": "Köln" }, "days": 3, "note": "private" });
        let mut params = json!({ "name": "forecast", "arguments": arguments });
        let headers = Revision::Stateless.dress("tools/call", &mut params, &schema);
        let lines: Vec<_> = headers.iter().map(|(name, it)| format!("{name}: {it}")).collect();
        assert_eq!(
            lines,
            [
                "mcp-protocol-version: 2026-07-28",
                "mcp-method: tools/call",
                "mcp-name: forecast",
                "mcp-param-City: =?base64?S8O2bG4=?=",
                "mcp-param-Days: 3"
            ]
        );
    }
}
