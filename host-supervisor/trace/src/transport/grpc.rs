//! OTLP over gRPC. Its one call carries the same protobuf as OTLP over HTTP, so this reframes the
//! exporter's request, and gives the answer back as HTTP would have.

use std::sync::Arc;

use bytes::BufMut;
use opentelemetry_http::{Bytes, HttpError, Request, Response};
use reqwest::{
    StatusCode, Url,
    header::{self, HeaderMap, HeaderValue},
};
use rustls::{ClientConfig, pki_types::ServerName};
use skep_egress::Outbound;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::{USER_AGENT, bare_host, is_loopback};

pub const STATUS: &str = "grpc-status";

const METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

const NOT_GRPC: &str = "it does not speak gRPC: check the port, the scheme and the protocol";

/// A flag for compression, and a length.
const PREFIX_BYTES: usize = 5;

/// The most of a reply that is kept.
const REPLY_BYTES: usize = 64 << 10;

/// Each call has a connection of its own, so none is ever found dead. Calls are a second apart.
#[derive(Debug)]
pub struct Client {
    url: Url,
    outbound: Outbound,
}

impl Client {
    pub fn new(url: &Url, outbound: &Outbound) -> Self {
        Self { url: url.clone(), outbound: outbound.clone() }
    }

    pub async fn call(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (scheme, host) = (self.url.scheme(), self.url.host_str().unwrap_or_default());
        let address = format!("{host}:{}", self.url.port_or_known_default().unwrap_or_default());
        let (mut head, body) = request.into_parts();
        head.uri = format!("{scheme}://{address}{METHOD}").parse()?;
        let message = frame(&mut head.headers, &body)?;
        let request = Request::from_parts(head, ());

        let stream = match scheme == "https" && !is_loopback(&self.url) {
            true => self.outbound.connect(&address).await?,
            false => TcpStream::connect(&address).await?,
        };
        stream.set_nodelay(true)?;
        if scheme == "http" {
            return exchange(stream, request, message).await;
        }
        let mut tls = ClientConfig::clone(&*self.outbound.tls()?);
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let name = ServerName::try_from(bare_host(&self.url).to_owned())?;
        let stream = TlsConnector::from(Arc::new(tls)).connect(name, stream).await?;
        exchange(stream, request, message).await
    }
}

fn frame(headers: &mut HeaderMap, body: &[u8]) -> Result<Bytes, HttpError> {
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(header::TE, HeaderValue::from_static("trailers"));
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    let encoding = headers.remove(header::CONTENT_ENCODING);
    let mut message = vec![u8::from(encoding.is_some())];
    if let Some(encoding) = encoding {
        headers.insert("grpc-encoding", encoding);
    }
    message.put_u32(body.len().try_into()?);
    message.put_slice(body);
    Ok(message.into())
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<()>,
    message: Bytes,
) -> Result<Response<Bytes>, HttpError> {
    let (client, connection) = h2::client::handshake(stream).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let (response, mut sending) = client.ready().await?.send_request(request, false)?;
    sending.send_data(message, true)?;

    let (mut head, mut body) = response.await.map_err(explain)?.into_parts();
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        reply.extend(chunk.iter().take(REPLY_BYTES - reply.len()));
    }
    // A call that fails at once has its status among the headers.
    head.headers.extend(body.trailers().await?.unwrap_or_default());
    if head.status.is_success() {
        head.status = as_http(&head.headers).ok_or(NOT_GRPC)?;
    }
    let reply = reply.get(PREFIX_BYTES..).unwrap_or_default();
    Ok(Response::from_parts(head, Bytes::copy_from_slice(reply)))
}

/// Read as a frame, an answer in HTTP/1 or TLS is far too long.
fn explain(error: h2::Error) -> HttpError {
    match error.reason() {
        Some(h2::Reason::FRAME_SIZE_ERROR) => NOT_GRPC.into(),
        _ => error.into(),
    }
}

/// The HTTP status that asks the same of a client as this gRPC status does in OTLP.
fn as_http(headers: &HeaderMap) -> Option<StatusCode> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    // One code stands both for a message that is too large and for a receiver that is too busy.
    let is_about_size = text("grpc-message").is_some_and(|message| message.contains("large"));
    Some(match text(STATUS)?.parse::<u8>().ok()? {
        0 => StatusCode::OK,
        3 => StatusCode::BAD_REQUEST,
        6 => StatusCode::CONFLICT,
        8 | 11 if is_about_size => StatusCode::PAYLOAD_TOO_LARGE,
        1 | 4 | 8 | 10 | 11 | 14 | 15 => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    })
}
