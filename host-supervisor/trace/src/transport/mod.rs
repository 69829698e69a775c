//! The client under an exporter, which speaks HTTP or gRPC.
//!
//! `opentelemetry-otlp` adds `OTEL_EXPORTER_OTLP_HEADERS` to every exporter, which would hand one
//! destination's key to another. So each request's headers are chosen here.

mod grpc;

use std::{cell::Cell, time::Duration};

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_sdk::error::OTelSdkResult;
use prost::Message;
use reqwest::{
    Client, StatusCode, Url,
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap},
    redirect,
};
use skep_egress::{Outbound, cause};
use skep_shared::text::{printable, shorten};

use crate::settings::{Target, Wire};

/// Characters of a receiver's own words in a message.
const QUOTED: usize = 200;

tokio::task_local! {
    /// The exporter keeps of an answer only vague text, so the transport leaves it here.
    static ANSWER: Cell<Option<Answer>>;
}

/// What a receiver said to a request.
pub enum Answer {
    /// It took all spans but these.
    Taken { rejected: u64, cause: String },
    /// An HTTP error, or the one that stands for its gRPC error.
    Status(StatusCode, String),
    /// It could not be reached.
    None(String),
}

/// Runs an export, and gives the answer to its last request.
pub async fn answer_to(export: impl Future<Output = OTelSdkResult>) -> Answer {
    let answered = async {
        let failure = export.await.err().map(|error| error.to_string());
        ANSWER.with(Cell::take).unwrap_or(Answer::None(failure.unwrap_or_default()))
    };
    ANSWER.scope(Cell::new(None), answered).await
}

#[derive(Debug)]
pub struct Transport {
    way: Way,
    headers: HeaderMap,
    timeout: Duration,
}

#[derive(Debug)]
enum Way {
    Http(Client),
    Grpc(grpc::Client),
}

impl Transport {
    pub fn new(target: &Target, outbound: &Outbound) -> Result<Self, String> {
        let way = match target.wire {
            Wire::Http => Way::Http(http_client(&target.url).map_err(|error| cause(&error))?),
            Wire::Grpc => Way::Grpc(grpc::Client::new(&target.url, outbound)),
        };
        Ok(Self { way, headers: target.headers.clone(), timeout: target.timeout })
    }

    async fn exchange(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let offered = std::mem::replace(request.headers_mut(), self.headers.clone());
        for name in [CONTENT_TYPE, CONTENT_ENCODING] {
            if let Some(value) = offered.get(&name) {
                request.headers_mut().insert(name, value.clone());
            }
        }
        match &self.way {
            Way::Http(client) => client.send_bytes(request).await,
            Way::Grpc(client) => client.call(request).await,
        }
    }

    fn read(response: &Response<Bytes>) -> Answer {
        let status = response.status();
        if !status.is_success() {
            // Not the body, in which some receivers repeat the key.
            let code = response.headers().get(grpc::STATUS).and_then(|code| code.to_str().ok());
            let code = code.map(|code| format!("gRPC status {}", shorten(code, QUOTED)));
            return Answer::Status(status, code.unwrap_or_else(|| status.to_string()));
        }
        let reply = ExportTraceServiceResponse::decode(response.body().clone()).unwrap_or_default();
        let partial = reply.partial_success.unwrap_or_default();
        Answer::Taken {
            rejected: partial.rejected_spans.try_into().unwrap_or(0),
            cause: printable(&shorten(&partial.error_message, QUOTED)).into_owned(),
        }
    }
}

#[async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = tokio::time::timeout(self.timeout, self.exchange(request)).await;
        let response = response.unwrap_or_else(|_| Err("it did not answer in time".into()));
        let answer = match &response {
            Ok(response) => Self::read(response),
            Err(error) => Answer::None(cause(&**error)),
        };
        ANSWER.try_with(|last| last.set(Some(answer))).ok();
        response
    }
}

fn http_client(url: &Url) -> reqwest::Result<Client> {
    // This fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum exchange, but is far lighter to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder()
        .user_agent(USER_AGENT)
        // A redirect would carry the key along.
        .redirect(redirect::Policy::none());
    if url.scheme() == "http" {
        // Loading the system's certificates takes time, and fails where there are none.
        client = client.tls_certs_only([]);
    }
    if is_loopback(url) {
        client = client.no_proxy();
    }
    client.build()
}

const USER_AGENT: &str = concat!("skep/", env!("CARGO_PKG_VERSION"));

/// Without the brackets of an IPv6 address.
fn bare_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_loopback(url: &Url) -> bool {
    let host = bare_host(url);
    host == "localhost" || host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
}
