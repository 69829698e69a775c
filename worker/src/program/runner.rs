//! The process of a session, which serves a caller where a turn has an agent.
//!
//! It inherits what an agent does, with two differences. Init's one message is the environment and
//! the stance of commands. And [`HOST_FD`](crate::launch::HOST_FD) is a Unix socket, on which init passes a new
//! link to the host for each call.

use std::{
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    os::fd::OwnedFd,
    process::ExitCode,
    sync::Arc,
};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use skep_shared::{
    frame::{Caps, Reader},
    spec::Stance,
};
use skep_tools::Runner;
use tokio::{io::Interest, net::UnixStream};
use tokio_vsock::VsockStream;

use super::{descriptors::Inherited, run_process, unix_stream};

/// Serves calls until init ends the cell.
pub fn main() -> ExitCode {
    run_process(async |Inherited { host, init, cgroup }| {
        let (links, mut init) = (unix_stream(host)?, unix_stream(init)?);
        let (env, stance): (_, Stance) = Reader::new(&mut init, Caps::TRUSTED).receive().await?;
        let runner = Arc::new(Runner::new(stance.folder().into(), env, stance.user, Some(cgroup))?);
        loop {
            // A link is lost if this process has too many files open. Its call then fails.
            if let Some(link) = links.async_io(Interest::READABLE, || receive(&links)).await? {
                let (runner, link) = (Arc::clone(&runner), VsockStream::new(link.into())?);
                tokio::spawn(async move { runner.serve(link).await });
            }
        }
    })
}

fn receive(socket: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let data = &mut [IoSliceMut::new(&mut byte)];
    if recvmsg(socket, data, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }))
}
