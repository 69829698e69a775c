//! A cell's only way out: names and connections relayed to the host.
//!
//! A cell's network namespace has only `lo`. It is a [`Network`], whose sockets a [`Bridge`] serves
//! from outside the cell:
//!
//! - an HTTP proxy, for programs that honour the [`environment`]; they see the reason of a denial;
//! - a DNS stub, which gives each allowed name a stand-in address;
//! - a catcher of connections to every address but loopback, for all other programs.
//!
//! Nothing is decided here. The host checks each name and each connection.

mod catcher;
mod dns;
mod host;
mod kernel;
mod names;
mod proxy;
mod segment;

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddrV4},
    os::fd::OwnedFd,
    sync::Arc,
};

use skep_shared::id::AgentId;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UdpSocket},
    task::JoinSet,
};

pub use crate::kernel::Network;
use crate::{host::Host, names::Names};

/// A cell's `/etc/resolv.conf`. Stand-in addresses are all IPv4.
pub const RESOLV_CONF: &str = "nameserver 127.0.0.53\noptions no-aaaa\n";

/// A cell's `/etc/hosts`.
pub const HOSTS: &str = "127.0.0.1 localhost skep\n::1 localhost\n";

const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
const DNS: SocketAddrV4 = SocketAddrV4::new(ADDRESS, 53);
// Above the ephemeral ports, and of no use to a cell's own servers.
const PROXY: SocketAddrV4 = SocketAddrV4::new(ADDRESS, 61053);
const CATCHER: SocketAddrV4 = SocketAddrV4::new(ADDRESS, 61054);

/// The proxy variables of a cell's commands.
pub fn environment() -> BTreeMap<String, String> {
    let proxy = format!("http://{PROXY}");
    let local = "localhost,.localhost,skep,127.0.0.1,127.0.0.0/8,0.0.0.0,::1";
    [("http_proxy", proxy.as_str()), ("https_proxy", &proxy), ("no_proxy", local)]
        .into_iter()
        .flat_map(|(name, value)| {
            [name.into(), name.to_uppercase()].map(|name| (name, value.into()))
        })
        .collect()
}

/// Why a bridge could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} for the cell's network: {cause}")]
pub struct Error {
    action: &'static str,
    cause: io::Error,
}

impl Error {
    fn cannot(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self { action, cause }
    }
}

/// Serves one cell's network namespace. Dropping it ends all the cell's connections.
#[derive(Debug)]
pub struct Bridge {
    _servers: JoinSet<()>,
    _steering: OwnedFd,
}

impl Bridge {
    /// Serves `network` on the current tokio runtime. `dial` opens a new connection to the host.
    pub fn open<D, F, S>(network: Network, agent: AgentId, dial: D) -> Result<Self, Error>
    where
        D: Fn() -> F + Send + Sync + 'static,
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        let host = Arc::new(Host::new(agent, dial));
        let names = Arc::new(Names::default());

        let register = Error::cannot("register a socket");
        let dns = UdpSocket::from_std(network.dns).map_err(&register)?;
        let proxy = TcpListener::from_std(network.proxy).map_err(&register)?;
        let catcher = TcpListener::from_std(network.catcher).map_err(&register)?;
        let tap = UdpSocket::from_std(network.tap).map_err(&register)?;

        let mut servers = JoinSet::new();
        servers.spawn(dns::serve(dns, host.clone(), names.clone()));
        servers.spawn(proxy::serve(proxy, host.clone(), names.clone()));
        servers.spawn(catcher::serve(tap, catcher, host, names));
        Ok(Self { _servers: servers, _steering: network.steering })
    }
}
