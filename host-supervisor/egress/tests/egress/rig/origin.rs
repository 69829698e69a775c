//! HTTP servers on loopback that answer with raw bytes.

use std::sync::{Arc, LazyLock, Mutex};

use rcgen::{BasicConstraints, Certificate, CertificateParams, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::CryptoProvider};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::Notify,
};
use tokio_rustls::TlsAcceptor;

/// Signed by itself and marked as an authority, as `openssl req -x509` makes them.
pub static ORIGIN_CERTIFICATE: LazyLock<(Certificate, KeyPair)> = LazyLock::new(|| {
    let names = ["api.test", "other.test", "127.0.0.1"].map(String::from);
    let (mut params, key) = (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params.self_signed(&key).unwrap(), key)
});

#[allow(deprecated, reason = "the provider that the product uses")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// A request as it arrived.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub head: String,
    pub body: Vec<u8>,
}

/// The pieces of an answer, each flushed by itself. An empty one waits until the client hangs up.
pub type Pieces = Vec<Vec<u8>>;

pub fn http(status: &str, headers: &str, body: impl AsRef<[u8]>) -> Pieces {
    let length = body.as_ref().len();
    let head = format!(
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
    );
    vec![[head.as_bytes(), body.as_ref()].concat()]
}

/// Serves each connection on a new port of loopback.
pub async fn listen<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    port
}

/// Answers one request on each connection, then closes it without TLS's farewell.
pub struct Origin {
    pub port: u16,
    state: Arc<State>,
}

struct State {
    answer: Box<dyn Fn(&Seen) -> Pieces + Send + Sync>,
    seen: Mutex<Vec<Seen>>,
    hung_up: Notify,
}

impl Origin {
    /// Speaks TLS to those that do, and plain HTTP to others.
    pub async fn new(answer: impl Fn(&Seen) -> Pieces + Send + Sync + 'static) -> Self {
        let (certificate, key) = &*ORIGIN_CERTIFICATE;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                key.serialize_der().try_into().unwrap(),
            );
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let state =
            State { answer: Box::new(answer), seen: Mutex::default(), hung_up: Notify::new() };
        let state = Arc::new(state);
        let shared = Arc::clone(&state);
        let port = listen(move |stream| {
            let (state, acceptor) = (Arc::clone(&shared), acceptor.clone());
            async move {
                let mut first = [0];
                if stream.peek(&mut first).await.is_err() || first != [0x16] {
                    state.serve(stream).await;
                } else if let Ok(stream) = acceptor.accept(stream).await {
                    state.serve(stream).await;
                }
            }
        });
        Self { port: port.await, state }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    pub async fn hung_up(&self) {
        self.state.hung_up.notified().await;
    }
}

impl State {
    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let mut stream = BufReader::new(stream);
        let mut seen = Seen::default();
        while !seen.head.ends_with("\r\n\r\n") {
            stream.read_line(&mut seen.head).await.ok().filter(|&length| length > 0)?;
        }
        let head = seen.head.to_lowercase();
        if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length: ")) {
            (&mut stream).take(length.parse().ok()?).read_to_end(&mut seen.body).await.ok()?;
        }
        let mut chunked = head.contains("transfer-encoding: chunked");
        while chunked {
            let mut line = String::new();
            stream.read_line(&mut line).await.ok()?;
            let length = u64::from_str_radix(line.trim(), 16).ok()?;
            (&mut stream).take(length).read_to_end(&mut seen.body).await.ok()?;
            stream.read_line(&mut line).await.ok()?;
            chunked = length > 0;
        }
        let pieces = (self.answer)(&seen);
        self.seen.lock().unwrap().push(seen);
        for piece in pieces {
            if piece.is_empty() {
                stream.read_u8().await.ok();
                self.hung_up.notify_one();
            }
            stream.write_all(&piece).await.ok()?;
            stream.flush().await.ok()?;
        }
        Some(())
    }
}
