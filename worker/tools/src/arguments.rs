//! Reads a call's arguments. Slips with one clear meaning are forgiven; the rest are named.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Parses `text` as the arguments that `schema` describes, or says what is wrong with it.
pub fn parse<T: DeserializeOwned>(text: &str, schema: &Value) -> Result<T, String> {
    let text = if text.trim().is_empty() { "{}" } else { text };
    let mut given: Map<String, Value> = serde_json::from_str(text)
        .map_err(|error| format!("the arguments are not a valid JSON object: {error}"))?;
    given.retain(|_, value| !value.is_null());
    for (name, value) in &mut given {
        let Some(kind) = schema["properties"][name]["type"].as_str() else {
            return Err(format!("unknown argument `{name}`"));
        };
        if !is_of_kind(value, kind) {
            // Small models quote numbers, flags and even lists.
            let unquoted = value.as_str().and_then(|text| serde_json::from_str(text).ok());
            *value = unquoted
                .filter(|value| is_of_kind(value, kind))
                .ok_or_else(|| format!("`{name}` must be of type {}", described(kind)))?;
        }
    }
    serde_json::from_value(given.into()).map_err(|error| error.to_string())
}

/// Fractions pass for integers here, since a time-out can use one.
fn is_of_kind(value: &Value, kind: &str) -> bool {
    match value {
        Value::String(_) => kind == "string",
        Value::Bool(_) => kind == "boolean",
        Value::Array(_) => kind == "array",
        Value::Number(number) => kind == "integer" && number.as_f64().is_some_and(|it| it >= 0.0),
        Value::Null | Value::Object(_) => false,
    }
}

fn described(kind: &str) -> &str {
    if kind == "integer" { "integer, and not negative" } else { kind }
}

/// The arguments of `schema` in brief, such as `command: string, timeout?: integer`.
pub fn signature(schema: &Value) -> String {
    let required = |name: &str| {
        schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name))
    };
    let properties = schema["properties"].as_object().into_iter().flatten();
    let arguments = properties.map(|(name, property)| {
        let kind = match (property.get("items"), property.get("enum")) {
            (Some(items), _) => format!("[{{{}}}]", signature(items)),
            (_, Some(choices)) => format!("one of {choices}"),
            _ => property["type"].as_str().unwrap_or_default().to_owned(),
        };
        format!("{name}{}: {kind}", if required(name) { "" } else { "?" })
    });
    arguments.collect::<Vec<_>>().join(", ")
}
