//! The JSON Schema that a final answer must meet.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;
use skep_shared::text::shorten;

const LOCATION: &str = "skep:///answer.json";

/// Characters of a validator's report that are kept.
const REPORT: usize = 1500;

/// A schema that no answer can be checked against.
#[derive(Debug, thiserror::Error)]
#[error("the output schema is not a valid, self-contained JSON Schema: {0}")]
pub struct InvalidSchema(String);

/// A compiled schema. It can refer to its own parts, but to no file or URL.
pub struct AnswerSchema {
    schemas: Schemas,
    root: SchemaIndex,
}

impl AnswerSchema {
    /// Compiles `schema`, as draft 2020-12 unless it names another.
    pub fn new(schema: &Value) -> Result<Self, InvalidSchema> {
        let invalid = |error| InvalidSchema(shorten(&format!("{error:#}"), REPORT).into_owned());
        let mut compiler = Compiler::new();
        // The default loader reads files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.add_resource(LOCATION, schema.clone()).map_err(invalid)?;
        let mut schemas = Schemas::new();
        let root = compiler.compile(LOCATION, &mut schemas).map_err(invalid)?;
        Ok(Self { schemas, root })
    }

    /// The JSON in `answer`, without a code fence around it, or what is wrong with it.
    pub fn check<'a>(&self, answer: &'a str) -> Result<&'a str, String> {
        let answer = answer.trim();
        let fenced = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let json = fenced.map_or(answer, |code| code.strip_prefix("json").unwrap_or(code).trim());
        let value: Value =
            serde_json::from_str(json).map_err(|error| format!("it is not JSON: {error}"))?;
        self.schemas.validate(&value, self.root).map(|()| json).map_err(|error| {
            let causes: Vec<String> = error.causes.iter().map(ToString::to_string).collect();
            shorten(&causes.join("; "), REPORT).into_owned()
        })
    }
}
