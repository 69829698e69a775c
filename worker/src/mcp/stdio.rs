//! A server that is one of the agent's commands, and takes a message a line.

use std::{collections::BTreeMap, io};

use futures_util::StreamExt;
use serde_json::Value;
use skep_tools::{Service, Toolbox};
use tokio::{io::AsyncWriteExt, net::unix::pipe, sync::mpsc};
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use super::{Error, MAX_MESSAGE};

/// Lines that wait for the server to read.
const BACKLOG: usize = 16;

pub struct Stdio {
    service: Service,
    /// A task writes, so that a cancelled call leaves no half of a line.
    input: mpsc::Sender<String>,
    output: FramedRead<pipe::Receiver, AnyDelimiterCodec>,
}

impl Stdio {
    pub fn start(
        toolbox: &Toolbox,
        script: &str,
        env: BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let (service, mut pipe, output) = toolbox.start_service(script, env)?;
        let (input, mut lines) = mpsc::channel::<String>(BACKLOG);
        tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && pipe.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        let codec = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MAX_MESSAGE);
        Ok(Self { service, input, output: FramedRead::new(output, codec) })
    }

    pub async fn send(&self, message: &Value) -> Result<(), Error> {
        match self.input.send(format!("{message}\n")).await {
            Ok(()) => Ok(()),
            Err(_) => Err(Error::Ended(self.kill().await)),
        }
    }

    /// Passes over lines that are no message, such as a launcher's greeting.
    pub async fn receive(&mut self) -> Result<Value, Error> {
        loop {
            match self.output.next().await {
                Some(Ok(line)) => {
                    if let Ok(message @ Value::Object(_)) = serde_json::from_slice(&line) {
                        return Ok(message);
                    }
                }
                Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) => {
                    self.kill().await;
                    return Err(Error::TooLarge);
                }
                _ => return Err(Error::Ended(self.kill().await)),
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.service.has_ended()
    }

    /// Returns its last words and its exit status.
    pub async fn kill(&self) -> String {
        self.service.kill().await.to_owned()
    }

    /// The end of its input is how a server is asked to exit.
    pub async fn close(self) {
        drop(self.input);
        self.service.ended().await;
    }
}
