//! A command's standard streams: three pipes, or one terminal.

use std::{io, os::fd::OwnedFd};

use rustix::{
    pipe::PipeFlags,
    pty::{self, OpenptFlags},
    termios::{self, Winsize},
};
use skep_shared::call::Terminal;
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::process::User;

/// The runner's ends.
pub struct Streams {
    pub stdin: Sender,
    pub stdout: Receiver,
    /// A terminal has none.
    pub stderr: Option<Receiver>,
    pub terminal: Option<OwnedFd>,
}

/// Also returns the command's ends. They are its user's, so that it can open `/dev/stdout`.
pub fn open(size: Option<Terminal>, user: Option<&User>) -> io::Result<(Streams, [OwnedFd; 3])> {
    let (ours, theirs) = size.map_or_else(pipes, terminal)?;
    if let Some(user) = user {
        theirs.iter().try_for_each(|end| rustix::fs::fchown(end, Some(user.uid), None))?;
    }
    Ok((ours, theirs))
}

pub fn resize(terminal: &OwnedFd, Terminal { rows, columns }: Terminal) -> io::Result<()> {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(terminal, size)?)
}

fn pipes() -> io::Result<(Streams, [OwnedFd; 3])> {
    let pipe = || rustix::pipe::pipe_with(PipeFlags::CLOEXEC);
    let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
    let ours = Streams {
        stdin: Sender::from_owned_fd(stdin.1)?,
        stdout: Receiver::from_owned_fd(stdout.0)?,
        stderr: Some(Receiver::from_owned_fd(stderr.0)?),
        terminal: None,
    };
    Ok((ours, [stdin.0, stdout.1, stderr.1]))
}

fn terminal(size: Terminal) -> io::Result<(Streams, [OwnedFd; 3])> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = pty::openpt(flags)?;
    pty::unlockpt(&terminal)?;
    resize(&terminal, size)?;
    rustix::io::ioctl_fionbio(&terminal, true)?;
    let theirs = pty::ioctl_tiocgptpeer(&terminal, flags)?;
    let ours = Streams {
        stdin: Sender::from_owned_fd_unchecked(terminal.try_clone()?)?,
        stdout: Receiver::from_owned_fd_unchecked(terminal.try_clone()?)?,
        stderr: None,
        terminal: Some(terminal),
    };
    Ok((ours, [theirs.try_clone()?, theirs.try_clone()?, theirs]))
}
