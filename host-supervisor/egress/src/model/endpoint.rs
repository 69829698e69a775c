//! A provider's address, and the key that belongs to it.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use skep_shared::spec::Api;
use url::Url;

use super::{ModelError, ModelSettings};
use crate::{Env, Outbound, mask::Mask, outbound::cause, variable};

/// Reasoning models can think this long before they say anything.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Providers that are known by their domain, with OpenTelemetry's names. All need a key.
const HOSTED: [(&str, &str); 9] = [
    ("api.openai.com", "openai"),
    ("api.anthropic.com", "anthropic"),
    ("openai.azure.com", AZURE),
    ("cognitiveservices.azure.com", AZURE),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("api.deepseek.com", "deepseek"),
    ("api.groq.com", "groq"),
    ("api.mistral.ai", "mistral_ai"),
    ("openrouter.ai", "openrouter"),
];
const AZURE: &str = "azure.ai.openai";

/// The variables and the default endpoint of a family of APIs.
#[derive(PartialEq)]
struct Family {
    url_variable: &'static str,
    key_variable: &'static str,
    url: &'static str,
}

impl Family {
    fn of(api: Option<Api>) -> Self {
        match api {
            Some(Api::Anthropic) => Self {
                url_variable: "ANTHROPIC_BASE_URL",
                key_variable: "ANTHROPIC_API_KEY",
                url: "https://api.anthropic.com",
            },
            _ => Self {
                url_variable: "OPENAI_BASE_URL",
                key_variable: "OPENAI_API_KEY",
                url: "https://api.openai.com/v1",
            },
        }
    }

    /// The endpoint that the family's key belongs to.
    fn base(&self, env: Env<'_>) -> Result<Url, ModelError> {
        parse(variable(env, self.url_variable).as_deref().unwrap_or(self.url), self.url_variable)
    }
}

pub struct Endpoint {
    pub api: Api,
    pub idle_timeout: Duration,
    /// Hides the key in error bodies.
    pub mask: Mask,
    /// Whether the key is a stand-in such as `ollama`, which a model may well say by itself.
    pub key_is_a_word: bool,
    url: Url,
    /// The key among them is marked sensitive.
    headers: HeaderMap,
    url_origin: String,
    key_variable: Option<String>,
}

impl Endpoint {
    pub fn resolve(
        model: &str,
        api: Option<Api>,
        settings: &ModelSettings,
        env: Env<'_>,
    ) -> Result<Self, ModelError> {
        let table = format!("[models.{model:?}]");
        let family = Family::of(api.or(settings.api));
        let (base, url_origin) = match &settings.base_url {
            Some(text) => {
                let origin = format!("base_url in {table}");
                (parse(text, &origin)?, origin)
            }
            None if settings.api_key_env.is_some() && family != Family::of(settings.api) => {
                let message = format!("--api would send the key of {table} to another provider");
                return Err(ModelError::Invalid(format!("{message}: set api there instead")));
            }
            None => (family.base(env)?, family.url_variable.to_owned()),
        };
        let is_familys = family.base(env).is_ok_and(|own| own.origin() == base.origin());
        let inherited = is_familys.then(|| family.key_variable.to_owned());
        let key_variable = settings.api_key_env.clone().or(inherited);
        let key = key_variable.as_ref().and_then(|name| variable(env, name));

        let hosted = hosted(&base);
        let usual = if hosted == Some("openai") { Api::Responses } else { Api::Chat };
        let api = api.or(settings.api).unwrap_or(usual);
        if key.is_none() && (hosted.is_some() || settings.api_key_env.is_some()) {
            let is_claude = model.starts_with("claude") && api != Api::Anthropic;
            return Err(ModelError::NoKey {
                model: model.to_owned(),
                url: shown(&base),
                variable: key_variable.unwrap_or_else(|| format!("api_key_env in {table}")),
                hint: if is_claude { ", or add --api anthropic for Anthropic's" } else { "" },
            });
        }

        let azure = (hosted == Some(AZURE)).then_some("api-key");
        let headers = headers(api, settings.key_header.as_deref().or(azure), key.as_deref());
        let mut mask = Mask::default();
        key.iter().for_each(|key| mask.add(key));
        Ok(Self {
            api,
            idle_timeout: settings.idle_timeout.unwrap_or(IDLE_TIMEOUT),
            mask,
            key_is_a_word: key.is_some_and(|key| is_word(&key)),
            url: inference_url(base, api),
            headers: headers.map_err(|why| ModelError::Invalid(format!("model {model}: {why}")))?,
            url_origin,
            key_variable,
        })
    }

    /// OpenTelemetry's name of the provider, or else of the API's.
    pub fn provider(&self) -> &'static str {
        hosted(&self.url).unwrap_or(if self.api == Api::Anthropic { "anthropic" } else { "openai" })
    }

    /// Whether it is OpenAI's or Azure's own.
    pub fn is_openai(&self) -> bool {
        matches!(hosted(&self.url), Some("openai" | AZURE))
    }

    /// Its URL, less all that could be a credential.
    pub fn shown(&self) -> String {
        shown(&self.url)
    }

    /// Sends a request, and returns at the head of the response.
    pub async fn post(
        &self,
        outbound: &Outbound,
        body: Bytes,
    ) -> Result<reqwest::Response, String> {
        let request = outbound.client(&self.url)?.post(self.url.clone());
        let sent = request.headers(self.headers.clone()).body(body).send().await;
        sent.map_err(|error| {
            let cause = cause(&error.without_url());
            let remedy =
                if cause.contains("certificate") { "SSL_CERT_FILE" } else { "that it is up" };
            format!(
                "cannot reach {}: {cause}; check {} and {remedy}",
                self.shown(),
                self.url_origin
            )
        })
    }

    /// `complaint`, with where the key comes from.
    pub fn refused_key(&self, complaint: &str) -> String {
        let remedy = match &self.key_variable {
            Some(name) if self.mask.is_empty() => format!("set {name} on the host"),
            Some(name) => format!("the key comes from {name} on the host"),
            None => "no key was sent: set api_key_env in the model's settings".to_owned(),
        };
        format!("{}: {complaint}; {remedy}", self.shown())
    }

    /// `complaint`, with where the URL comes from.
    pub fn wrong_address(&self, complaint: &str) -> String {
        format!("{}: {complaint}; the URL comes from {}", self.shown(), self.url_origin)
    }
}

fn parse(text: &str, origin: &str) -> Result<Url, ModelError> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        ModelError::Invalid(format!("{origin} is not a URL such as http://localhost:8000/v1"))
    })
}

fn shown(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

fn hosted(url: &Url) -> Option<&'static str> {
    let host = url.domain()?;
    let is_under =
        |domain| host.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'));
    HOSTED.iter().find(|(domain, _)| is_under(*domain)).map(|&(_, provider)| provider)
}

/// The one URL that requests go to. The base may end in a slash, or in that very path.
fn inference_url(mut base: Url, api: Api) -> Url {
    let path = base.path().trim_end_matches('/');
    let leaf = match api {
        Api::Chat => "/chat/completions",
        Api::Responses => "/responses",
        Api::Anthropic if path.ends_with("/v1") => "/messages",
        Api::Anthropic => "/v1/messages",
    };
    let path = format!("{}{leaf}", path.strip_suffix(leaf).unwrap_or(path));
    base.set_path(&path);
    base
}

fn headers(api: Api, key_header: Option<&str>, key: Option<&str>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if api == Api::Anthropic {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }
    let name =
        key_header.unwrap_or(if api == Api::Anthropic { "x-api-key" } else { "authorization" });
    let name = HeaderName::try_from(name).map_err(|_| "key_header is not a header's name")?;
    if let Some(key) = key {
        let scheme = if name == header::AUTHORIZATION { "Bearer " } else { "" };
        let value = HeaderValue::try_from(format!("{scheme}{key}"));
        let mut value = value.map_err(|_| "its key is more than one line of text")?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn is_word(key: &str) -> bool {
    key.len() < 8 || (key.len() < 16 && key.bytes().all(|byte| byte.is_ascii_alphabetic()))
}
