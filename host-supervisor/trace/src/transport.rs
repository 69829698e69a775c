//! The HTTP client under an exporter.
//!
//! `opentelemetry-otlp` adds `OTEL_EXPORTER_OTLP_HEADERS` to every exporter, which would hand one
//! destination's key to another. So each request's headers are chosen here.

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use reqwest::{
    Client, Url,
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap},
    redirect,
};

use crate::settings::Target;

#[derive(Debug)]
pub struct Transport {
    client: Client,
    headers: HeaderMap,
}

impl Transport {
    pub fn new(target: &Target) -> reqwest::Result<Self> {
        // This fails only if a provider is installed already.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum exchange, but is far lighter to build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder()
            .user_agent(concat!("skep/", env!("CARGO_PKG_VERSION")))
            .timeout(target.timeout)
            // A redirect would carry the key along.
            .redirect(redirect::Policy::none());
        if target.url.scheme() == "http" {
            // Loading the system's certificates takes time, and fails where there are none.
            client = client.tls_certs_only([]);
        }
        if is_loopback(&target.url) {
            client = client.no_proxy();
        }
        Ok(Self { client: client.build()?, headers: target.headers.clone() })
    }
}

#[async_trait]
impl HttpClient for Transport {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let offered = std::mem::replace(request.headers_mut(), self.headers.clone());
        for name in [CONTENT_TYPE, CONTENT_ENCODING] {
            if let Some(value) = offered.get(&name) {
                request.headers_mut().insert(name, value.clone());
            }
        }
        self.client.send_bytes(request).await
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
}
