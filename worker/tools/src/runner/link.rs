//! A call's link to the host, as queues that async code and blocking threads can both use.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use skep_shared::{
    call::{FromCall, ToCall, WINDOW},
    frame::{Reader, Writer},
    limits::STREAM_CHUNK,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
};

/// Frames that wait for the link.
const OUTBOX: usize = 4;

pub struct Link {
    pub input: Input,
    pub output: Output,
    /// Signals and sizes. It ends when the host has left.
    pub controls: mpsc::Receiver<ToCall>,
}

pub struct Input {
    /// `None` is the proper end.
    pieces: mpsc::Receiver<Option<Bytes>>,
    output: Output,
    /// For [`Read`]: the rest of the last piece, or `None` after the end.
    rest: Option<Bytes>,
}

#[derive(Clone)]
pub struct Output(mpsc::Sender<(FromCall, Bytes)>);

/// The link, and the work of carrying it. That ends once it is dropped and the host has closed.
pub fn open(
    mut reader: Reader<impl AsyncRead + Unpin>,
    mut writer: Writer<impl AsyncWrite + Unpin>,
) -> (Link, impl Future<Output = ()>) {
    let (to_input, pieces) = mpsc::channel(WINDOW + 1);
    let (to_controls, controls) = mpsc::channel(WINDOW);
    let (output, mut outbox) = mpsc::channel::<(FromCall, Bytes)>(OUTBOX);
    let listen = async move {
        while let Ok((message, payload)) = reader.receive_with_payload().await {
            match message {
                ToCall::Input => to_input.send(Some(payload)).await.ok(),
                ToCall::Eof => to_input.send(None).await.ok(),
                ToCall::Signal(_) | ToCall::Resize(_) => to_controls.try_send(message).ok(),
            };
        }
    };
    let speak = async move {
        let mut frames = Vec::new();
        while outbox.recv_many(&mut frames, OUTBOX).await > 0 {
            frames.drain(..).try_for_each(|(message, payload)| writer.queue(&message, &payload))?;
            writer.flush().await?;
        }
        Ok::<_, skep_shared::frame::Error>(())
    };
    let output = Output(output);
    let input = Input { pieces, output: output.clone(), rest: Some(Bytes::new()) };
    (Link { input, output, controls }, async { drop(tokio::join!(listen, speak)) })
}

impl Input {
    /// The next piece, or `None` at the end. Fails if the host left before that.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let piece = self.pieces.recv().await.ok_or_else(left)?;
        if piece.is_some() {
            self.output.tell(FromCall::Taken).await;
        }
        Ok(piece)
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.as_ref().is_some_and(Bytes::is_empty) {
            self.rest = self.pieces.blocking_recv().ok_or_else(left)?;
            if self.rest.is_some() {
                self.output.tell_blocking(FromCall::Taken)?;
            }
        }
        self.rest.as_mut().map_or(Ok(0), |rest| rest.reader().read(buffer))
    }
}

impl Output {
    pub async fn tell(&self, message: FromCall) {
        self.send(message, &[]).await.ok();
    }

    /// `data` is at most one piece. Fails once the host has left.
    pub async fn send(&self, stream: FromCall, data: &[u8]) -> io::Result<()> {
        self.0.send((stream, Bytes::copy_from_slice(data))).await.map_err(|_| left())
    }

    pub fn tell_blocking(&self, message: FromCall) -> io::Result<()> {
        self.0.blocking_send((message, Bytes::new())).map_err(|_| left())
    }
}

impl Write for Output {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let length = data.len().min(STREAM_CHUNK);
        let piece = Bytes::copy_from_slice(&data[..length]);
        self.0.blocking_send((FromCall::Stdout, piece)).map(|()| length).map_err(|_| left())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn left() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the caller left")
}
