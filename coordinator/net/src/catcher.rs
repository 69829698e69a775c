//! Relays the connections of programs that know nothing of the proxy.
//!
//! The kernel steers every SYN for an address other than loopback to one listener, which ignores
//! it. A raw socket, the tap, gets a copy, and the host is asked. If it has made the connection,
//! the SYN is sent again with a mark that the listener accepts; if not, it is answered with a reset.
//! So `connect` succeeds only if the origin was really reached.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    sync::oneshot,
    task::JoinSet,
    time::timeout,
};

use crate::{
    host::{self, Host, MAX_CONNECTIONS},
    names::Names,
    segment::{Flow, MAX_SYN, Syn},
};

/// A client that gave up while the host was deciding never finishes its handshake.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub async fn serve(tap: UdpSocket, listener: TcpListener, host: Arc<Host>, names: Arc<Names>) {
    let tap = Arc::new(tap);
    let mut relays = JoinSet::new();
    let mut opening = HashMap::<Flow, oneshot::Sender<TcpStream>>::new();
    let mut packet = [0; MAX_SYN];
    loop {
        tokio::select! {
            Some(_) = relays.join_next() => {}
            client = host::accept(&listener) => {
                if let Some(relay) = flow_of(&client).and_then(|flow| opening.remove(&flow)) {
                    relay.send(client).ok();
                }
            }
            length = tap.recv(&mut packet) => {
                let Ok(Some(syn)) = length.map(|length| Syn::parse(&packet[..length])) else { continue };
                opening.retain(|_, relay| !relay.is_closed());
                // A client repeats its SYN until it is answered, so one over the cap just waits.
                if relays.len() < MAX_CONNECTIONS && !opening.contains_key(&syn.flow) {
                    let (accepted, client) = oneshot::channel();
                    opening.insert(syn.flow, accepted);
                    let name = names.host(*syn.flow.server.ip());
                    relays.spawn(relay(syn, name, client, tap.clone(), host.clone()));
                }
            }
        }
    }
}

async fn relay(
    syn: Syn,
    name: String,
    client: oneshot::Receiver<TcpStream>,
    tap: Arc<UdpSocket>,
    host: Arc<Host>,
) -> io::Result<()> {
    let Ok(tunnel) = host.tunnel(name, syn.flow.server.port()).await else {
        return tap.send_to(&syn.reset(), syn.flow.client).await.map(drop);
    };
    tap.send_to(&syn.replay(), syn.flow.server).await?;
    tunnel.join(timeout(HANDSHAKE_TIME, client).await?.map_err(io::Error::other)?).await;
    Ok(())
}

fn flow_of(client: &TcpStream) -> Option<Flow> {
    match (client.peer_addr().ok()?, client.local_addr().ok()?) {
        (SocketAddr::V4(client), SocketAddr::V4(server)) => Some(Flow { client, server }),
        _ => None,
    }
}
