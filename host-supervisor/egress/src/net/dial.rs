//! Resolves an allowed name, and connects to an address that the policy checked.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures_util::future::select_ok;
use hyper_util::client::proxy::matcher::Intercept;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, lookup_host},
    time::{sleep, timeout},
};

use super::{
    policy::{Clearance, Permit},
    reserved,
};
use crate::{Outbound, outbound::CONNECT_TIMEOUT};

/// Addresses that are tried for one name.
const MAX_ADDRESSES: usize = 8;
/// Each address gets this start on the next, so that a dead one costs little.
const HEAD_START: Duration = Duration::from_millis(250);
/// The head of the operator's proxy's answer.
const MAX_PROXY_ANSWER: usize = 16 * 1024;

/// Finds the addresses of an allowed name, and has the policy check them.
pub async fn resolve(clearance: Clearance, outbound: &Outbound) -> Result<Permit, String> {
    if let Some(address) = clearance.address() {
        return clearance.permit(&[address]);
    }
    let name = clearance.host().to_string();
    if let Ok(Ok(found)) = timeout(CONNECT_TIMEOUT, lookup_host((name.as_str(), 0))).await {
        return clearance.permit(&found.map(|it| it.ip()).collect::<Vec<_>>());
    }
    let by_name = outbound.proxy_for(&name).and_then(|_| clearance.permit_by_name());
    by_name.ok_or_else(|| "the host cannot resolve the name".to_owned())
}

/// Connects to the permit's destination.
pub async fn dial(permit: &Permit, outbound: &Outbound) -> io::Result<TcpStream> {
    let target = permit.host().with_port(permit.port());
    let proxy = outbound.proxy_for(&target);
    let attempt = async |place: u32, address: IpAddr| {
        if place > 0 {
            sleep(HEAD_START * place).await;
        }
        let socket = SocketAddr::new(address, permit.port());
        match &proxy {
            // An address that is not public means something else at the proxy.
            Some(proxy) if reserved::kind(address).is_none() => {
                through(proxy, &socket.to_string()).await
            }
            _ => TcpStream::connect(socket).await,
        }
    };
    let connect = async {
        match (permit.addresses(), &proxy) {
            ([], Some(proxy)) => through(proxy, &target).await,
            ([], None) => Err(io::ErrorKind::AddrNotAvailable.into()),
            (addresses, _) => {
                let attempts = (0..).zip(addresses).take(MAX_ADDRESSES);
                let attempts = attempts.map(|(place, &address)| Box::pin(attempt(place, address)));
                select_ok(attempts.collect::<Vec<_>>()).await.map(|(stream, _)| stream)
            }
        }
    };
    let stream = timeout(CONNECT_TIMEOUT, connect).await.or(Err(io::ErrorKind::TimedOut))??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Asks the operator's proxy for a tunnel.
async fn through(proxy: &Intercept, target: &str) -> io::Result<TcpStream> {
    let uri = proxy.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other("tunnels need an http:// proxy in HTTPS_PROXY"));
    }
    let address = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80));
    let mut stream = TcpStream::connect(address).await?;
    let login = proxy.basic_auth().and_then(|login| login.to_str().ok());
    let login = login.map(|it| format!("Proxy-Authorization: {it}\r\n")).unwrap_or_default();
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
    stream.write_all(request.as_bytes()).await?;

    // Byte by byte, since what follows the head belongs to the tunnel.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() == MAX_PROXY_ANSWER {
            return Err(io::Error::other("HTTPS_PROXY does not answer in HTTP"));
        }
        head.push(stream.read_u8().await?);
    }
    match head.get(9..12).and_then(|status| http::StatusCode::from_bytes(status).ok()) {
        Some(status) if status.is_success() => Ok(stream),
        Some(status) => Err(io::Error::other(format!("HTTPS_PROXY answered {status}"))),
        None => Err(io::Error::other("HTTPS_PROXY does not answer in HTTP")),
    }
}

/// Tells the guest that an allowed destination did not answer.
pub fn unreachable(permit: &Permit, error: &(dyn std::error::Error + 'static)) -> String {
    let target = permit.host().with_port(permit.port());
    format!("Skep could not reach {target}: {}", crate::outbound::cause(error))
}
