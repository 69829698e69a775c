//! The protocol's JSON Schema, generated from its types.

use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};
use skep_shared::event::{Delta, Event};

use super::{ENDED, EVENT, Ended, Fault, Method, Refusal, Uploaded, describe_methods};

/// Collects each method's request and result.
#[derive(Default)]
pub(super) struct Catalogue {
    types: SchemaGenerator,
    requests: Vec<Value>,
    results: Map<String, Value>,
}

impl Catalogue {
    pub fn add<M: Method>(&mut self, description: &str) {
        let params = self.types.subschema_for::<M::Params>();
        self.requests.push(json!({
            "description": description,
            "properties": { "method": { "const": M::NAME }, "params": params },
        }));
        let result = self.types.subschema_for::<M::Result>();
        self.results.insert(format!("{}.result", M::NAME), result.into());
    }
}

/// A schema that every WebSocket message meets. `$defs` also has `METHOD.result` for each method,
/// and the bodies of HTTP answers.
pub fn schema() -> Value {
    let mut catalogue = Catalogue::default();
    describe_methods(&mut catalogue);
    let Catalogue { mut types, requests, results } = catalogue;
    let reference = |name: &String| json!({ "$ref": format!("#/$defs/{name}") });
    let id = json!({ "type": ["string", "number", "null"] });

    let messages = [
        json!({ "title": "Request", "required": ["method"], "properties": { "id": id }, "oneOf": requests }),
        json!({
            "title": "Result",
            "required": ["id", "result"],
            "properties": {
                "id": id,
                "result": { "anyOf": results.keys().map(reference).collect::<Vec<_>>() },
            },
        }),
        json!({
            "title": "Error",
            "required": ["id", "error"],
            "properties": { "id": id, "error": types.subschema_for::<Fault>() },
        }),
        json!({
            "title": "Event",
            "required": ["method", "params"],
            "properties": {
                "method": { "const": EVENT },
                "params": { "anyOf": [types.subschema_for::<Event>(), types.subschema_for::<Delta>()] },
            },
        }),
        json!({
            "title": "End of a subscription",
            "required": ["method", "params"],
            "properties": { "method": { "const": ENDED }, "params": types.subschema_for::<Ended>() },
        }),
    ];
    types.subschema_for::<skep_task::Identity>();
    types.subschema_for::<Uploaded>();
    types.subschema_for::<Refusal>();
    let mut definitions = types.take_definitions(true);
    definitions.extend(results);

    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A message of Skep's WebSocket API",
        "type": "object",
        "required": ["jsonrpc"],
        "properties": { "jsonrpc": { "const": "2.0" } },
        "oneOf": messages,
        "$defs": definitions,
    })
}
