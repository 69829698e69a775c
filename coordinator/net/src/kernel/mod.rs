//! Sets a cell's network namespace up, and opens the bridge's sockets in it.

mod filter;
mod routes;
mod steering;

use std::{
    io,
    net::{SocketAddrV4, TcpListener, UdpSocket},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    thread,
};

use rustix::{
    net::{AddressFamily, Protocol, SocketFlags, SocketType, ipproto},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use crate::{CATCHER, DNS, Error, PROXY};

const BACKLOG: i32 = 1024;

/// Sockets that belong to a cell's namespace, whichever thread uses them.
pub struct Sockets {
    pub dns: UdpSocket,
    pub proxy: TcpListener,
    pub catcher: TcpListener,
    /// A raw socket, which is read and written just as a datagram socket is.
    pub tap: UdpSocket,
    /// Connections are steered to `catcher` for as long as this is open.
    pub steering: OwnedFd,
}

pub fn prepare(namespace: BorrowedFd<'_>) -> Result<Sockets, Error> {
    // On a thread of its own, so that no failure can strand the caller in the cell's namespace.
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || prepare_inside(namespace));
        let thread = thread.map_err(Error::cannot("start a thread"))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn prepare_inside(namespace: BorrowedFd<'_>) -> Result<Sockets, Error> {
    move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))
        .map_err(|error| Error::cannot("enter the namespace")(error.into()))?;
    routes::make_every_address_local().map_err(Error::cannot("configure lo"))?;

    let dns = bound(SocketType::DGRAM, DNS).map_err(Error::cannot("open the DNS stub"))?;
    let proxy = listener(PROXY).map_err(Error::cannot("open the proxy"))?;
    let catcher = listener(CATCHER).map_err(Error::cannot("open the catcher"))?;
    let tap = socket(SocketType::RAW, Some(ipproto::TCP)).map_err(Error::cannot("open the tap"))?;
    filter::hold_syns(catcher.as_fd(), tap.as_fd()).map_err(Error::cannot("attach filters"))?;
    let steering =
        steering::attach(namespace, catcher.as_fd()).map_err(Error::cannot("steer connections"))?;
    Ok(Sockets { dns: dns.into(), proxy, catcher, tap: tap.into(), steering })
}

fn socket(kind: SocketType, protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(AddressFamily::INET, kind, flags, protocol)?)
}

fn bound(kind: SocketType, address: SocketAddrV4) -> io::Result<OwnedFd> {
    let socket = socket(kind, None)?;
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

fn listener(address: SocketAddrV4) -> io::Result<TcpListener> {
    let socket = bound(SocketType::STREAM, address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
