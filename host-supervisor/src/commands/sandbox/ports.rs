//! A sandbox's ports on this machine's loopback.

use std::net::Ipv4Addr;

use anyhow::Result;
use futures_util::future::try_join_all;
use skep_api::{
    client::Sandbox,
    protocol::{Task, TaskGet},
};
use skep_shared::id::TaskId;
use tokio::{net::TcpListener, task::JoinSet};

use super::args::Port;
use crate::{
    exit::{Exit, mistake},
    output::note,
    session::Session,
};

pub struct Listener {
    socket: TcpListener,
    port: Port,
}

/// Forwards until a signal comes.
pub async fn forward(session: &Session, task: TaskId, ports: &[Port]) -> Result<Exit> {
    if !session.is_remote()? {
        return Err(mistake(
            "without a server nothing runs in a sandbox between commands: pass --server, or give \
             --forward to the command that listens",
        ));
    }
    let (client, listeners) = (session.client().await?, listen(ports).await?);
    let (life, sandbox) =
        (client.call::<TaskGet>(Task { task }).await?.sandbox, client.sandbox(task));
    // An ephemeral one would vanish with the hold.
    let _hold = match life {
        Some(life) if life.ephemeral => None,
        _ => Some(sandbox.hold().await?),
    };
    listeners.iter().for_each(Listener::announce);
    serve(&sandbox, &listeners).await.map(|()| Exit::Success)
}

pub async fn listen(ports: &[Port]) -> Result<Vec<Listener>> {
    let listen = async |&Port { local, guest }: &Port| {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(|error| {
            mistake(format!("cannot listen on port {local}: {error}; 0:{guest} takes a free one"))
        })?;
        Ok(Listener { port: Port { local: socket.local_addr()?.port(), guest }, socket })
    };
    try_join_all(ports.iter().map(listen)).await
}

pub async fn serve(sandbox: &Sandbox, listeners: &[Listener]) -> Result<()> {
    try_join_all(listeners.iter().map(|listener| listener.serve(sandbox))).await.map(drop)
}

impl Listener {
    pub fn announce(&self) {
        note!("forwarding 127.0.0.1:{} to port {}", self.port.local, self.port.guest);
    }

    async fn serve(&self, sandbox: &Sandbox) -> Result<()> {
        let mut connections = JoinSet::new();
        loop {
            let (stream, _) = self.socket.accept().await?;
            stream.set_nodelay(true).ok();
            let (sandbox, port) = (sandbox.clone(), self.port.guest);
            connections.spawn(async move {
                if let Err(error @ skep_api::client::Error::Refused(_)) =
                    sandbox.connect(port, stream).await
                {
                    note!("warning: {error}");
                }
            });
            while connections.try_join_next().is_some() {}
        }
    }
}
