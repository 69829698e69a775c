//! What a command's client asks, made into a request of the task's own model.

use bytes::{Bytes, BytesMut};
use http::{Method, StatusCode};
use serde_json::{Map, Value};
use skep_shared::spec::{Api, ModelSpec};

use super::Refusal;

/// Fields that clients send as a matter of course, which change no reply and which the guard would
/// refuse: they have the provider keep or label something.
const DROPPED: [&str; 6] =
    ["store", "metadata", "user", "safety_identifier", "service_tier", "context_management"];

fn path_of(api: Api) -> &'static str {
    match api {
        Api::Chat => "/chat/completions",
        Api::Responses => "/responses",
        Api::Anthropic => "/messages",
    }
}

/// Refuses all but inference in the API that the model speaks.
pub fn check_path(method: &Method, path: &str, own: Api) -> Result<(), Refusal> {
    let known = [Api::Chat, Api::Responses, Api::Anthropic];
    let asked =
        known.into_iter().find(|&api| method == Method::POST && path.ends_with(path_of(api)));
    match asked {
        Some(api) if api == own => Ok(()),
        Some(api) => Err(Refusal::bad(&format!(
            "this task's model is set to the {own} API, and Skep does not translate: give --api {api}"
        ))),
        None => Err(Refusal(
            StatusCode::NOT_FOUND,
            format!("Skep's model proxy serves only POST /v1{}", path_of(own)),
        )),
    }
}

pub struct Asked {
    pub body: Bytes,
    pub streamed: bool,
    pub trimmer: Trimmer,
}

impl Asked {
    /// Whichever model the request names, it gets the task's, with the operator's temperature.
    pub fn read(body: &[u8], model: &ModelSpec) -> Result<Self, Refusal> {
        let mut fields: Map<String, Value> = serde_json::from_slice(body)
            .map_err(|_| Refusal::bad("the request's body is not a JSON object"))?;
        fields.retain(|name, value| {
            !(value.is_null() || DROPPED.contains(&name.as_str()) || (name == "n" && *value == 1))
        });
        fields.insert("model".to_owned(), model.id.as_str().into());
        fields.extend(model.temperature.map(|it| ("temperature".to_owned(), it.into())));
        let body = Value::from(fields);
        let trims = model.api == Api::Chat && body["stream_options"]["include_usage"] != true;
        Ok(Self {
            streamed: body["stream"] == true,
            trimmer: Trimmer(trims.then(BytesMut::new)),
            body: body.to_string().into(),
        })
    }
}

/// Takes the closing count out of a Chat Completions stream. The proxy always asks for one, but a
/// client that did not expects a choice in every chunk. It holds the line that is under way.
pub struct Trimmer(Option<BytesMut>);

impl Trimmer {
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        let Some(held) = &mut self.0 else { return piece };
        let whole = memchr::memrchr(b'\n', &piece).map_or(0, |end| held.len() + end + 1);
        held.extend(piece);
        let lines = held.split_to(whole);
        let kept = lines.split_inclusive(|&byte| byte == b'\n').filter(|line| !is_count(line));
        kept.flatten().copied().collect()
    }

    pub fn rest(&mut self) -> Option<Bytes> {
        self.0.take().map(BytesMut::freeze).filter(|rest| !rest.is_empty())
    }
}

fn is_count(line: &[u8]) -> bool {
    let chunk = line.strip_prefix(b"data:").and_then(|json| serde_json::from_slice(json).ok());
    chunk.is_some_and(|chunk: Value| {
        chunk["usage"].is_object() && chunk["choices"].as_array().is_none_or(Vec::is_empty)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_was_not_asked_for_goes_however_the_stream_is_cut() {
        let text = "data: {\"choices\":[{}],\"usage\":{}}\n\n";
        let stream = format!("{text}data: {{\"choices\":[],\"usage\":{{}}}}\n\ndata: [DONE]");
        for size in [1, 7, 500] {
            let mut trimmer = Trimmer(Some(BytesMut::new()));
            let pieces = stream.as_bytes().chunks(size).map(Bytes::copy_from_slice);
            let mut passed: Vec<u8> = pieces.flat_map(|piece| trimmer.push(piece)).collect();
            passed.extend(trimmer.rest().unwrap());
            assert_eq!(String::from_utf8(passed).unwrap(), format!("{text}\ndata: [DONE]"));
        }
    }
}
