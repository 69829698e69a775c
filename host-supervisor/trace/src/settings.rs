//! Where traces go, by the variables that OpenTelemetry and LangSmith define.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};

use crate::Error;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

const LANGSMITH_ENDPOINT: &str = "https://api.smith.langchain.com";

/// LangSmith takes 25,000 runs a trace, and shows none without the root, which comes last.
const LANGSMITH_STEPS: usize = 24_000;

/// One receiver of traces.
#[derive(Debug)]
pub struct Target {
    pub url: Url,
    /// Their values print redacted.
    pub headers: HeaderMap,
    /// For one batch.
    pub timeout: Duration,
    /// The most spans of model calls and basic tools in one trace.
    pub max_steps: usize,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A variable that is set and not empty.
struct Setting {
    name: &'static str,
    value: String,
}

pub fn targets(lookup: Lookup<'_>) -> Result<Vec<Target>, Error> {
    Ok(otlp(lookup)?.into_iter().chain(langsmith(lookup)?).collect())
}

fn otlp(lookup: Lookup<'_>) -> Result<Option<Target>, Error> {
    let get = |names: &[&'static str]| Setting::first(lookup, names);
    let exports = |it: Setting| it.value.split(',').any(|name| name.trim() == "otlp");
    if get(&["OTEL_SDK_DISABLED"]).is_some_and(|it| it.is_true())
        || !get(&["OTEL_TRACES_EXPORTER"]).is_none_or(exports)
    {
        return Ok(None);
    }
    let whole = get(&["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]).map(|it| it.url(&[]));
    let base = || get(&["OTEL_EXPORTER_OTLP_ENDPOINT"]).map(|it| it.url(&["v1", "traces"]));
    let Some(url) = whole.or_else(base).transpose()? else { return Ok(None) };

    let protocol = get(&["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]);
    if let Some(protocol) = protocol.filter(|it| !it.value.eq_ignore_ascii_case("http/protobuf")) {
        return Err(protocol.wrong(
            "must be http/protobuf: Skep does not speak grpc or http/json. \
             A collector usually takes it on port 4318",
        ));
    }
    let headers = get(&["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"]);
    let timeout = get(&["OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT"]);
    Ok(Some(Target {
        url,
        headers: headers.map(|it| it.headers()).transpose()?.unwrap_or_default(),
        timeout: timeout.map_or(Ok(DEFAULT_TIMEOUT), |it| it.milliseconds())?,
        max_steps: usize::MAX,
    }))
}

fn langsmith(lookup: Lookup<'_>) -> Result<Option<Target>, Error> {
    // Its SDK still reads the older names, and drops quotes that a `.env` file left.
    let unquoted = |name: &str| Some(lookup(name)?.trim().trim_matches(['"', '\'']).to_owned());
    let get = |names: &[&'static str]| Setting::first(&unquoted, names);
    let switches =
        ["LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2", "LANGSMITH_TRACING", "LANGCHAIN_TRACING"];
    let Some(switch) = get(&switches).filter(Setting::is_true) else { return Ok(None) };

    let key = get(&["LANGSMITH_API_KEY", "LANGCHAIN_API_KEY"]);
    let endpoint = match get(&["LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT"]) {
        Some(endpoint) => endpoint,
        None if key.is_none() => {
            return Err(switch.wrong("is on without a key: set LANGSMITH_API_KEY, or turn it off"));
        }
        None => Setting { name: "LANGSMITH_ENDPOINT", value: LANGSMITH_ENDPOINT.to_owned() },
    };
    let project = get(&["LANGSMITH_PROJECT", "LANGCHAIN_PROJECT"]);
    let mut headers = HeaderMap::new();
    for (name, setting) in [("x-api-key", key), ("langsmith-project", project)] {
        if let Some(setting) = setting {
            let value = secret(setting.value.as_bytes());
            headers.insert(name, value.ok_or_else(|| setting.wrong("has a control character"))?);
        }
    }
    let url = endpoint.url(&["otel", "v1", "traces"])?;
    Ok(Some(Target { url, headers, timeout: DEFAULT_TIMEOUT, max_steps: LANGSMITH_STEPS }))
}

impl Setting {
    fn first(lookup: Lookup<'_>, names: &[&'static str]) -> Option<Self> {
        names.iter().find_map(|&name| {
            let value = lookup(name)?.trim().to_owned();
            (!value.is_empty()).then_some(Self { name, value })
        })
    }

    fn wrong(&self, problem: &'static str) -> Error {
        Error::Setting { variable: self.name, problem }
    }

    fn is_true(&self) -> bool {
        self.value.eq_ignore_ascii_case("true")
    }

    fn url(&self, suffix: &[&str]) -> Result<Url, Error> {
        let url = Url::parse(&self.value).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| self.wrong("must be a URL that starts with http(s)://"))?;
        if !suffix.is_empty()
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop_if_empty().extend(suffix);
        }
        Ok(url)
    }

    fn headers(&self) -> Result<HeaderMap, Error> {
        let header = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let value: Vec<u8> = percent_decode_str(value.trim()).collect();
            Some((HeaderName::try_from(name.trim()).ok()?, secret(&value)?))
        };
        let pairs = self.value.split(',').filter(|pair| !pair.trim().is_empty());
        let headers = pairs.map(header).collect::<Option<_>>();
        headers.ok_or_else(|| self.wrong("must have the form name=value,name=value"))
    }

    /// Zero means no limit.
    fn milliseconds(&self) -> Result<Duration, Error> {
        let count: u32 = self.value.parse().map_err(|_| self.wrong("must be in milliseconds"))?;
        Ok(Duration::from_millis(if count == 0 { u32::MAX } else { count }.into()))
    }
}

fn secret(bytes: &[u8]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(bytes).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads variables written as `NAME=value NAME=value`.
    fn read(variables: &str) -> Result<Vec<Target>, Error> {
        let value =
            |pair: &str, name: &str| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into());
        targets(&|name| variables.split(' ').find_map(|pair| value(pair, name)))
    }

    #[test]
    fn endpoints_follow_each_partys_rules() {
        for (variables, url) in [
            ("OTEL_EXPORTER_OTLP_ENDPOINT=http://a:4318", "http://a:4318/v1/traces"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT=http://a/b/", "http://a/b/v1/traces"),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://a OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://b/c",
                "http://b/c",
            ),
            (
                "LANGSMITH_TRACING=true LANGSMITH_API_KEY=k",
                "https://api.smith.langchain.com/otel/v1/traces",
            ),
            (
                "LANGCHAIN_TRACING_V2=true LANGSMITH_ENDPOINT='http://a/api/v1'",
                "http://a/api/v1/otel/v1/traces",
            ),
        ] {
            assert_eq!(read(variables).unwrap()[0].url.as_str(), url);
        }
    }

    #[test]
    fn nothing_is_sent_unless_it_was_asked_for() {
        for variables in [
            "OTEL_EXPORTER_OTLP_ENDPOINT= OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
            "OTEL_EXPORTER_OTLP_ENDPOINT=http://a OTEL_SDK_DISABLED=TRUE",
            "OTEL_EXPORTER_OTLP_ENDPOINT=http://a OTEL_TRACES_EXPORTER=none",
            "LANGSMITH_API_KEY=k",
            "LANGSMITH_API_KEY=k LANGSMITH_TRACING=false",
        ] {
            assert!(read(variables).unwrap().is_empty(), "{variables}");
        }
    }

    #[test]
    fn a_wrong_setting_is_named_and_its_value_is_not() {
        for setting in [
            "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
            "OTEL_EXPORTER_OTLP_HEADERS=hunter2",
            "OTEL_EXPORTER_OTLP_TIMEOUT=10s",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=localhost:4318",
            "LANGSMITH_TRACING=true",
        ] {
            let error = read(&format!("{setting} OTEL_EXPORTER_OTLP_ENDPOINT=http://a"));
            let message = error.unwrap_err().to_string();
            assert!(message.starts_with(setting.split_once('=').unwrap().0), "{message}");
            assert!(!message.contains("hunter2"));
        }
    }

    #[test]
    fn keys_print_redacted() {
        let targets = read("LANGSMITH_TRACING=true LANGSMITH_API_KEY=hunter2").unwrap();
        assert!(!format!("{targets:?}").contains("hunter2"));
    }
}
