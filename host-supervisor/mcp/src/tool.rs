//! A tool is the type of its arguments, and its doc comments are what the model reads.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use rmcp::model::{self, CallToolResult, JsonObject, ToolAnnotations};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use skep_api::{client::Error, protocol::read_named};
use skep_task::Code;

use crate::call::Call;

pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    const EFFECT: Effect;
    type Output: Serialize + JsonSchema + Send;

    fn run(self, call: &Call<'_>) -> impl Future<Output = Result<Self::Output, Error>> + Send;

    /// Whether the work that this output tells of went wrong.
    fn has_failed(_: &Self::Output) -> bool {
        false
    }
}

/// What a tool does, by which a client decides whether to ask its user first.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    Adds,
    Overwrites,
}

type Running<'a> = BoxFuture<'a, Result<CallToolResult, Error>>;

/// A tool without its types.
pub struct Entry {
    pub definition: model::Tool,
    pub run: for<'a> fn(&'a Call<'a>, JsonObject) -> Running<'a>,
}

impl Entry {
    pub fn of<T: Tool>() -> Self {
        let (description, input) = describe::<T>(SchemaSettings::draft2020_12());
        let (_, output) = describe::<T::Output>(SchemaSettings::draft2020_12().for_serialize());
        let hints = ToolAnnotations::new()
            .read_only(T::EFFECT == Effect::Reads)
            .destructive(T::EFFECT == Effect::Overwrites);
        let definition = model::Tool::new(T::NAME, description, input);
        Self {
            definition: definition.with_raw_output_schema(output).annotate(hints),
            run: run::<T>,
        }
    }
}

fn run<'a, T: Tool>(call: &'a Call<'a>, arguments: JsonObject) -> Running<'a> {
    async move {
        let tool: T = read_named(&arguments)
            .map_err(|error| Code::Invalid.because(format!("wrong arguments: {error}")))?;
        let output = tool.run(call).await?;
        let json = serde_json::to_value(&output)?;
        Ok(match T::has_failed(&output) {
            true => CallToolResult::structured_error(json),
            false => CallToolResult::structured(json),
        })
    }
    .boxed()
}

/// A type's doc comment, and its schema without references, which some clients cannot follow.
fn describe<T: JsonSchema>(settings: SchemaSettings) -> (String, Arc<JsonObject>) {
    let settings = settings.with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    let description = schema.remove("description").unwrap_or_default();
    let description = description.as_str().unwrap_or_default().replace('\n', " ");
    (description, Arc::new(std::mem::take(schema.ensure_object())))
}
