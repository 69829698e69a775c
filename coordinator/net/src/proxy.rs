//! The HTTP proxy. It reads one request's head to learn the destination, and then only relays.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    io::{
        AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt,
        BufReader,
    },
    net::TcpListener,
    task::JoinSet,
    time::timeout,
};

use crate::{
    host::{self, Host, MAX_CONNECTIONS, Refusal},
    names::Names,
};

const MAX_HEAD: u64 = 64 * 1024;
const HEAD_TIME: Duration = Duration::from_secs(60);

/// How long a refused client may go on sending. Closing sooner would reset it before it reads why.
const DRAIN_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
struct Request {
    host: String,
    port: u16,
    /// The head for the origin. `CONNECT` has none.
    forward: Option<Vec<u8>>,
}

/// Clients over the cap wait in the listener's backlog.
pub async fn serve(listener: TcpListener, host: Arc<Host>, names: Arc<Names>) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = clients.join_next() => {}
            client = host::accept(&listener), if clients.len() < MAX_CONNECTIONS => {
                let (host, names) = (host.clone(), names.clone());
                clients.spawn(async move { relay(client, &host, &names).await });
            }
        }
    }
}

async fn relay(client: impl AsyncRead + AsyncWrite, host: &Host, names: &Names) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(client);
    let mut from_client = BufReader::new(from_client);
    let head = timeout(HEAD_TIME, read_head(&mut from_client)).await??;

    let (status, reason) = match Request::parse(&head) {
        None => (400, "Skep's proxy takes CONNECT and http:// URLs".into()),
        Some(Request { host: name, port, forward }) => {
            let name = name.parse().map_or(name, |address| names.host(address));
            match host.tunnel(name, port).await {
                Ok(tunnel) => {
                    if forward.is_none() {
                        to_client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
                    }
                    let from_client =
                        io::Cursor::new(forward.unwrap_or_default()).chain(from_client);
                    tunnel.join(tokio::io::join(from_client, to_client)).await;
                    return Ok(());
                }
                Err(Refusal::Denied(reason)) => (403, reason),
                Err(failure) => (502, failure.to_string()),
            }
        }
    };
    to_client.write_all(refusal(status, &reason).as_bytes()).await?;
    to_client.shutdown().await?;
    timeout(DRAIN_TIME, tokio::io::copy(&mut from_client, &mut tokio::io::sink())).await?.map(drop)
}

/// The lines before the first empty one, without their ends. A head that is cut off has none.
async fn read_head(client: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<Vec<u8>>> {
    let mut client = client.take(MAX_HEAD);
    let mut lines = Vec::new();
    loop {
        let mut line = Vec::new();
        client.read_until(b'\n', &mut line).await?;
        match line.strip_suffix(b"\n").map(|line| line.strip_suffix(b"\r").unwrap_or(line)) {
            None => return Ok(Vec::new()),
            Some([]) => return Ok(lines),
            Some(line) => lines.push(line.to_vec()),
        }
    }
}

/// The reason is in the status line too, which is all that most clients show of a failed `CONNECT`.
fn refusal(status: u16, reason: &str) -> String {
    let phrase = reason.replace(|c: char| !c.is_ascii_graphic(), " ");
    let body = format!("{reason}\n");
    format!(
        "HTTP/1.1 {status} {phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    )
}

impl Request {
    fn parse(head: &[Vec<u8>]) -> Option<Self> {
        let (first, headers) = head.split_first()?;
        let [method, target, version] =
            str::from_utf8(first).ok()?.split(' ').collect::<Vec<_>>().try_into().ok()?;
        if method == "CONNECT" {
            let (host, port) = destination(target, 443)?;
            return Some(Self { host, port, forward: None });
        }

        let (_, url) =
            target.split_once("://").filter(|(it, _)| it.eq_ignore_ascii_case("http"))?;
        let (authority, path) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
        let (host, port) = destination(authority, 80)?;
        let path = path.strip_prefix('/').unwrap_or(path);
        let mut forward = format!("{method} /{path} {version}\r\n").into_bytes();

        // The client's next request may be for another host, so this connection carries only one.
        let upgrades = headers.iter().any(|line| starts_with(line, "upgrade:"));
        let for_proxy = |line| starts_with(line, "proxy-") || starts_with(line, "connection:");
        for line in headers.iter().filter(|line| !for_proxy(line)) {
            forward.extend([&line[..], b"\r\n"].concat());
        }
        let connection = if upgrades { "Upgrade" } else { "close" };
        forward.extend(format!("Connection: {connection}\r\n\r\n").bytes());
        Some(Self { host, port, forward: Some(forward) })
    }
}

fn starts_with(line: &[u8], prefix: &str) -> bool {
    line.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

fn destination(authority: &str, default_port: u16) -> Option<(String, u16)> {
    let authority = authority.rsplit('@').next()?;
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()?),
        _ => (authority, default_port),
    };
    let host = host.trim_matches(['[', ']']);
    (!host.is_empty()).then(|| (host.into(), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All that a client receives, through a pipe so narrow that it reads slowly.
    async fn exchange(request: &str) -> String {
        let (mut client, server) = tokio::io::duplex(512);
        tokio::spawn(async { relay(server, &Host::fake(), &Names::default()).await });
        client.write_all(request.as_bytes()).await.unwrap();
        client.shutdown().await.unwrap();
        let mut reply = String::new();
        client.read_to_string(&mut reply).await.unwrap();
        reply
    }

    #[tokio::test]
    async fn connect_carries_early_bytes_and_the_tail_of_an_origin_that_closes() {
        let bytes = "x".repeat(200_000);
        let reply = exchange(&format!("CONNECT allowed.test:22 HTTP/1.1\r\n\r\n{bytes}")).await;
        assert!(reply == format!("HTTP/1.1 200 Connection established\r\n\r\n22:{bytes}"));
    }

    #[tokio::test]
    async fn a_plain_request_reaches_the_origin_in_its_own_form() {
        let request = "POST http://allowed.test?q=1 HTTP/1.1\r\nHost: allowed.test\r\n\
            Proxy-Connection: keep-alive\r\nConnection: keep-alive\r\n\r\nbody";
        assert_eq!(
            exchange(request).await,
            "80:POST /?q=1 HTTP/1.1\r\nHost: allowed.test\r\nConnection: close\r\n\r\nbody"
        );
    }

    #[tokio::test]
    async fn a_denial_gives_the_reason_in_the_status_line_and_the_body() {
        let reply = exchange("GET http://denied.test/ HTTP/1.1\r\n\r\n").await;
        assert!(reply.starts_with("HTTP/1.1 403 denied.test is not allowed\r\n"), "{reply}");
        assert!(reply.ends_with("\r\n\r\ndenied.test is not allowed\n"), "{reply}");
    }

    #[tokio::test]
    async fn anything_else_is_a_bad_request() {
        let endless = format!("GET http://allowed.test/ HTTP/1.1\r\nX: {}", "x".repeat(100_000));
        for request in ["GET / HTTP/1.1\r\n\r\n", "CONNECT a:99999 HTTP/1.1\n\n", "\n", &endless] {
            assert!(exchange(request).await.starts_with("HTTP/1.1 400 "));
        }
    }

    #[test]
    fn a_destination_may_be_ipv6_or_follow_a_user() {
        assert_eq!(destination("[2001:db8::1]", 80), Some(("2001:db8::1".into(), 80)));
        assert_eq!(destination("[2001:db8::1]:8", 80), Some(("2001:db8::1".into(), 8)));
        assert_eq!(destination("me:pass@a.test", 80), Some(("a.test".into(), 80)));
    }
}
