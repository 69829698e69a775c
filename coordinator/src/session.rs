//! One session: the coordinator's files in a cell with no agent, where a runner serves a caller.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::fd::AsFd,
    sync::Arc,
};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use skep_shared::{
    control::{Answer, Opening},
    frame::Writer,
    id::AgentId,
    link::Hello,
};
use tokio::{
    io::{AsyncReadExt, Interest},
    net::UnixStream,
};

use crate::{
    blocking,
    cell::{Files, Process, Site},
    error::{Context, Error, Result},
    host,
};

pub struct Session {
    number: u64,
    files: Arc<Files>,
    process: Process,
    /// Carries links to the runner.
    links: UnixStream,
    /// Closes if the runner dies.
    socket: UnixStream,
}

impl Session {
    pub async fn open(site: &Arc<Site>, opening: &Opening) -> Result<Self> {
        let files = Files::open(site, AgentId::Coordinator, None, opening.snapshot).await?;
        let pair = || UnixStream::pair().and_then(|(ours, theirs)| Ok((ours, theirs.into_std()?)));
        let (links, theirs) = pair().context("make the runner's socket")?;
        let (process, mut socket) = Process::start_runner(&files, theirs.into()).await?;
        Writer::new(&mut socket).send(&(&site.env, &site.stance)).await?;
        Ok(Self { number: opening.session, files, process, links, socket })
    }

    /// Gives the runner a new link to the host.
    pub async fn dial(&self) -> Result<()> {
        let link = host::greet(&Hello::Call { session: self.number }).await?;
        let pass = || {
            let descriptors = [link.as_fd()];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            let sent =
                sendmsg(&self.links, &[IoSlice::new(&[0])], &mut control, SendFlags::empty());
            sent.map(drop).map_err(io::Error::from)
        };
        self.links.async_io(Interest::WRITABLE, pass).await.context("pass a link to the runner")
    }

    pub async fn save(&self) -> Result<Answer> {
        save(&self.files).await
    }

    /// Resolves if the runner dies. Cancel-safe.
    pub async fn died(&mut self) -> Error {
        self.socket.read_u8().await.ok();
        Error::Refused("the session's runner died".to_owned())
    }

    /// Kills every process, and then saves the files that they left.
    pub async fn close(self) -> Result<Answer> {
        let Self { files, process, .. } = self;
        process.kill().await;
        let saved = save(&files).await;
        blocking(move || {
            drop(files);
            Ok(())
        })
        .await
        .and(saved)
    }
}

async fn save(files: &Arc<Files>) -> Result<Answer> {
    let (saved, _) = files.save().await?;
    Ok(Answer::Saved { snapshot: saved.snapshot, accessed: saved.accessed })
}
