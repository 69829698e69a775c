//! HTTP, TLS and TCP servers on loopback that record what reaches them.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{
    Router,
    body::{Bytes, to_bytes},
    extract::Request,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    serve::Listener,
};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{JoinHandle, spawn_blocking},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::PrivateKeyDer,
    },
    server::TlsStream,
};

use crate::wait::{RUNTIME, lock};

#[allow(deprecated, reason = "loopback needs no post-quantum key exchange")]
pub(crate) fn cryptography() -> CryptoProvider {
    ring::default_provider()
}

/// A certificate authority of the test's own.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// A new one.
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Authority of a test");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate().expect("a key");
        Self(CertifiedIssuer::self_signed(params, key).expect("a certificate"))
    }

    /// Its certificate, for `SSL_CERT_FILE`.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A server's certificate for `name`, and its key.
    pub fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let mut params = CertificateParams::new([name.to_owned()]).expect("a host name");
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().expect("a key");
        (params.signed_by(&key, &self.0).expect("a certificate"), key)
    }

    fn acceptor(&self, name: &str) -> TlsAcceptor {
        let (certificate, key) = self.issue(name);
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let config = ServerConfig::builder_with_provider(cryptography().into())
            .with_safe_default_protocol_versions()
            .and_then(|it| {
                it.with_no_client_auth().with_single_cert(vec![certificate.into()], key)
            });
        Arc::new(config.expect("a TLS configuration")).into()
    }
}

/// An HTTP request as an origin saw it.
#[derive(Clone, Debug)]
pub struct Received {
    /// Such as `GET`.
    pub method: String,
    /// With its query.
    pub path: String,
    /// All of its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

impl Received {
    /// A header's value, or "" where there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

/// A server on a free port. Dropping it closes the port.
pub struct Origin {
    /// Its port on 127.0.0.1.
    pub port: u16,
    log: Arc<Log>,
    serving: JoinHandle<()>,
}

#[derive(Default)]
struct Log {
    connections: AtomicUsize,
    requests: Mutex<Vec<Received>>,
}

impl Origin {
    /// Plain HTTP. `answer` may block, and gives anything that an axum handler can.
    pub fn http<R: IntoResponse + 'static>(
        answer: impl Fn(&Received) -> R + Send + Sync + 'static,
    ) -> Self {
        Self::start(|port| serve_http(port.log.clone(), port, answer))
    }

    /// HTTPS for `name`, with a certificate from `authority`.
    pub fn tls<R: IntoResponse + 'static>(
        authority: &Authority,
        name: &str,
        answer: impl Fn(&Received) -> R + Send + Sync + 'static,
    ) -> Self {
        let acceptor = authority.acceptor(name);
        Self::start(|port| serve_http(port.log.clone(), TlsPort { port, acceptor }, answer))
    }

    /// Plain TCP. `talk` gets each connection on a thread of its own.
    pub fn tcp(talk: impl Fn(std::net::TcpStream) + Send + Sync + 'static) -> Self {
        let talk = Arc::new(talk);
        Self::start(|mut port| async move {
            loop {
                let stream = port.accept().await.0.into_std().expect("a socket");
                stream.set_nonblocking(false).expect("a socket");
                let talk = talk.clone();
                spawn_blocking(move || talk(stream));
            }
        })
    }

    fn start<F: Future<Output = ()> + Send + 'static>(serve: impl FnOnce(Port) -> F) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free port");
        let port = listener.local_addr().expect("an address").port();
        let log = Arc::new(Log::default());
        Self { port, log: log.clone(), serving: RUNTIME.spawn(serve(Port { listener, log })) }
    }

    /// Its URL for the host, if it speaks plain HTTP.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The options that let a guest reach it under `name`.
    pub fn allow(&self, name: &str) -> [String; 2] {
        [format!("--allow={name}:{}", self.port), format!("--resolve={name}=127.0.0.1")]
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.log.connections.load(Ordering::SeqCst)
    }

    /// The HTTP requests so far.
    pub fn requests(&self) -> Vec<Received> {
        lock(&self.log.requests).clone()
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn serve_http<R: IntoResponse + 'static>(
    log: Arc<Log>,
    listener: impl Listener<Addr = SocketAddr>,
    answer: impl Fn(&Received) -> R + Send + Sync + 'static,
) {
    let answer = Arc::new(answer);
    let handler = move |request: Request| async move {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?;
        let (method, path) = (head.method.to_string(), head.uri.to_string());
        let received = Received { method, path, headers: head.headers, body };
        lock(&log.requests).push(received.clone());
        let answering = spawn_blocking(move || answer(&received).into_response());
        answering.await.map_err(|_| StatusCode::NOT_IMPLEMENTED)
    };
    axum::serve(listener, Router::new().fallback(handler)).await.expect("a server");
}

struct Port {
    listener: TcpListener,
    log: Arc<Log>,
}

impl Listener for Port {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        let (stream, peer) = Listener::accept(&mut self.listener).await;
        self.log.connections.fetch_add(1, Ordering::SeqCst);
        let _ = stream.set_nodelay(true);
        (stream, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

struct TlsPort {
    port: Port,
    acceptor: TlsAcceptor,
}

impl Listener for TlsPort {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = self.port.accept().await;
            if let Ok(stream) = self.acceptor.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.port.local_addr()
    }
}
