//! Takes connections, from a port or from this process, and speaks HTTP on them.

use std::{io::Write, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use skep_task::Code;
use tokio::{
    io::DuplexStream,
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{Server, socket::Socket};
use crate::{CHUNK, Io, protocol::Refusal};

/// Bytes of one request's headers.
const MAX_HEADERS: usize = 32 * 1024;
/// The pause after a failure to accept, which is mostly a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

impl Server {
    /// Serves `listener` until the server [stops](Self::stop).
    pub async fn listen(self, listener: TcpListener, tls: Option<TlsAcceptor>) {
        self.listen_with(listener, tls, Router::new()).await;
    }

    /// The same, with other protocols' `routes` beside the API's. Their handlers reach the
    /// supervisor only by taking a [`Client`](crate::client::Client) as an argument.
    pub async fn listen_with(
        self,
        listener: TcpListener,
        tls: Option<TlsAcceptor>,
        routes: Router<Self>,
    ) {
        let router = self.router().merge(routes.with_state(self.clone()));
        while let Some(accepted) = self.0.stopping.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    stream.set_nodelay(true).ok();
                    if let Err(stream) = self.admit(stream, tls.clone(), router.clone())
                        && tls.is_none()
                    {
                        self.turn_away(stream);
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// A connection from this process. It is closed at once if the server is full.
    pub(crate) fn connect(&self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(4 * CHUNK);
        self.admit(far, None, self.router()).ok();
        near
    }

    /// Serves `stream` in the background, or hands it back if the server is full.
    fn admit<S: Io>(&self, stream: S, tls: Option<TlsAcceptor>, router: Router) -> Result<(), S> {
        let Ok(place) = self.0.connections.clone().try_acquire_owned() else { return Err(stream) };
        let (server, socket) = (self.clone(), Socket::new(stream, place, self.0.caps.stall));
        tokio::spawn(async move {
            let Some(tls) = tls else { return server.speak_http(socket, router).await };
            match timeout(server.0.caps.header_time, tls.accept(socket)).await {
                Ok(Ok(socket)) => server.speak_http(socket, router).await,
                Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
                Err(_) => tracing::debug!("a TLS handshake took too long"),
            }
        });
        Ok(())
    }

    async fn speak_http(&self, socket: impl Io, router: Router) {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.0.caps.header_time)
            .max_header_size(MAX_HEADERS)
            .max_buf_size(CHUNK)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router))
            .with_upgrades();
        if let Err(error) = connection.await {
            tracing::debug!(%error, "a connection failed");
        }
    }

    /// Says why in one write that cannot wait, so that refusals hold nothing.
    fn turn_away(&self, stream: TcpStream) {
        let why = format!("the server has {} connections, its most", self.0.caps.connections);
        let body = serde_json::json!(Refusal { error: Code::Unavailable.because(why).into() });
        let body = body.to_string();
        let response = format!(
            "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.into_std().and_then(|mut stream| stream.write(response.as_bytes())).ok();
    }
}
