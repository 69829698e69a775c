//! From a conversation to the body of a request.

use std::borrow::Cow;

use serde::{Serialize, Serializer, de::IgnoredAny, ser::SerializeMap};
use serde_json::{Map, Value, json, value::RawValue};
use skep_shared::{
    conversation::{Entry, Image, Reply, ToolCall, ToolDefinition, ToolResult},
    limits::HELD_REQUEST,
    spec::{Api, ModelSpec},
};

use crate::{anthropic, chat, responses, tokens};

/// Stands for a reply or a result of no text, which providers refuse in a history.
pub(crate) const NOTHING: &str = "(empty)";

/// A conversation in one model's wire format.
///
/// Each entry is encoded once, when it is added. A request therefore costs one copy, and begins
/// with the very bytes of the request before it, as providers' caches need.
#[derive(Debug)]
pub struct Transcript {
    api: Api,
    vision: bool,
    fields: Vec<(String, Box<RawValue>)>,
    /// Chat Completions has the system prompt among its messages.
    system: Option<Box<RawValue>>,
    fixed_tokens: u64,
    entries: Vec<Encoded>,
    /// How often entries were taken away.
    revision: u64,
}

/// The start of a request's list that later requests of its transcript repeat.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    revision: u64,
    items: usize,
}

#[derive(Debug)]
struct Encoded {
    messages: Vec<Box<RawValue>>,
    tokens: u64,
}

impl Transcript {
    /// An empty conversation. A null among the model's extra fields removes that field.
    pub fn new(model: &ModelSpec, system: &str, tools: &[ToolDefinition]) -> Self {
        let mut fields = Map::new();
        fields.insert("model".to_owned(), model.id.as_str().into());
        fields.insert("stream".to_owned(), true.into());
        fields.insert("temperature".to_owned(), model.temperature.into());
        let own = match model.api {
            Api::Chat => chat::request::fields(model, tools),
            Api::Responses => responses::request::fields(model, system, tools),
            Api::Anthropic => anthropic::request::fields(model, system, tools),
        };
        fields.extend(own.as_object().cloned().unwrap_or_default());
        fields.extend(model.extra.clone());
        fields.retain(|name, value| {
            !value.is_null()
                && name != list_name(model.api)
                && (name != "tools" || value != &json!([]))
        });
        let system = (model.api == Api::Chat).then(|| json!({"role": "system", "content": system}));
        Self {
            api: model.api,
            vision: model.vision,
            fixed_tokens: fields.values().chain(&system).map(tokens::of_request).sum(),
            fields: fields.iter().map(|(name, value)| (name.clone(), raw(value))).collect(),
            system: system.as_ref().map(raw),
            entries: Vec::new(),
            revision: 0,
        }
    }

    /// Adds an entry at the end.
    pub fn push(&mut self, entry: &Entry) {
        let messages = match entry {
            Entry::User(text) => vec![json!({"role": "user", "content": or_nothing(text)})],
            Entry::Step { reply, results } => {
                let step = Step { reply, results, api: self.api, vision: self.vision };
                match self.api {
                    Api::Chat => chat::request::step(&step),
                    Api::Responses => responses::request::step(&step),
                    Api::Anthropic => anthropic::request::step(&step),
                }
            }
        };
        let tokens = messages.iter().map(tokens::of_request).sum();
        self.entries.push(Encoded { messages: messages.iter().map(raw).collect(), tokens });
    }

    /// Keeps only the first `entries`.
    pub fn truncate(&mut self, entries: usize) {
        self.entries.truncate(entries);
        self.revision += 1;
    }

    /// An estimate of the whole request's tokens.
    pub fn tokens(&self) -> u64 {
        self.fixed_tokens + self.entry_tokens().sum::<u64>()
    }

    /// An estimate of each entry's tokens.
    pub fn entry_tokens(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().map(|entry| entry.tokens)
    }

    /// The request for the next reply.
    pub fn request(&self) -> Request<'_> {
        let entries = self.entries.iter().flat_map(|entry| &entry.messages);
        let mut messages: Vec<_> =
            self.system.iter().chain(entries).map(|message| Cow::Borrowed(&**message)).collect();
        if self.api == Api::Anthropic {
            anthropic::request::mark_for_cache(&mut messages);
        }
        Request { transcript: self, messages }
    }
}

/// The body of a request, to be serialised as JSON.
#[derive(Debug)]
pub struct Request<'a> {
    transcript: &'a Transcript,
    messages: Vec<Cow<'a, RawValue>>,
}

impl Request<'_> {
    /// Leaves out the items that the request with the prefix `earlier` has too. Returns how many
    /// they are, and this request's own prefix.
    pub fn continue_from(&mut self, earlier: Option<Prefix>) -> (usize, Prefix) {
        let own = self.prefix();
        let earlier = earlier.filter(|earlier| earlier.revision == own.revision);
        let kept = earlier.map_or(0, |earlier| earlier.items.min(own.items));
        self.messages.drain(..kept);
        (kept, own)
    }

    fn prefix(&self) -> Prefix {
        let (mut items, mut bytes) = (self.messages.len(), 0);
        for (index, message) in self.messages.iter().enumerate() {
            bytes += message.get().len();
            // A mark for the provider's cache moves on with each request.
            if matches!(message, Cow::Owned(_)) {
                items = items.min(index);
            }
        }
        // The host writes each item afresh, so its sum need not be the same.
        let items = if bytes <= HELD_REQUEST / 2 { items } else { 0 };
        Prefix { revision: self.transcript.revision, items }
    }
}

impl Serialize for Request<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut body = serializer.serialize_map(None)?;
        for (name, value) in &self.transcript.fields {
            body.serialize_entry(name, value)?;
        }
        body.serialize_entry(list_name(self.transcript.api), &self.messages)?;
        body.end()
    }
}

/// A finished step, as one model may see it.
pub(crate) struct Step<'a> {
    pub reply: &'a Reply,
    results: &'a [ToolResult],
    api: Api,
    vision: bool,
}

impl Step<'_> {
    /// What the provider needs to see again, or null if another API made the reply.
    pub fn echo(&self) -> &Value {
        &self.reply.echo[self.api.to_string()]
    }

    /// Each call with its result.
    pub fn results(&self) -> impl Iterator<Item = (&ToolCall, &ToolResult)> {
        self.reply.calls.iter().zip(self.results)
    }

    /// A result's picture, if the model takes pictures.
    pub fn picture<'r>(&self, result: &'r ToolResult) -> Option<&'r Image> {
        result.image.as_ref().filter(|_| self.vision)
    }

    /// A user message with the results' pictures, which OpenAI-style results cannot hold
    /// everywhere. `block` makes a content block of a data URL.
    pub fn pictures(&self, block: fn(String) -> Value) -> Option<Value> {
        let pictures = self.results.iter().filter_map(|result| self.picture(result));
        let urls = pictures.map(|image| format!("data:{};base64,{}", image.media_type, image.data));
        let content: Vec<Value> = urls.map(block).collect();
        (!content.is_empty()).then(|| json!({"role": "user", "content": content}))
    }
}

/// A call's arguments, or none where they are not a JSON object: servers fail on those.
pub(crate) fn valid_arguments(call: &ToolCall) -> &str {
    if is_object(&call.arguments) { &call.arguments } else { "{}" }
}

/// Whether `text` is a whole JSON object.
pub(crate) fn is_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

pub(crate) fn or_nothing(text: &str) -> &str {
    if text.trim().is_empty() { NOTHING } else { text }
}

pub(crate) fn raw(value: &Value) -> Box<RawValue> {
    // Serialising a `Value` cannot fail.
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

/// The field of a request that lists its conversation.
pub fn list_name(api: Api) -> &'static str {
    if api == Api::Responses { "input" } else { "messages" }
}
