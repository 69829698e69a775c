//! Firecracker's API: HTTP on a Unix socket in the run folder.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::run_dir::RunDir;

pub const SOCKET: &str = "api";

const START_TIME: Duration = Duration::from_secs(10);
const START_POLL: Duration = Duration::from_millis(1);

/// Saving a guest writes all its memory.
const ANSWER_TIME: Duration = Duration::from_secs(120);
const MAX_ANSWER: u64 = 16 * 1024;

/// The way to one Firecracker's socket. Dropping it removes the socket.
#[derive(Debug)]
pub struct Api {
    folder: File,
}

impl Api {
    pub fn new(run_dir: &RunDir) -> io::Result<Self> {
        Ok(Self { folder: File::open(run_dir.short_path("."))? })
    }

    /// Makes a request such as `PATCH /vm`, whose answer on success is empty.
    pub fn call(&self, request: &str, body: &Value) -> io::Result<()> {
        let mut stream = self.connect()?;
        stream.set_read_timeout(Some(ANSWER_TIME))?;
        let body = body.to_string();
        let head = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all((head + &body).as_bytes())?;
        read_answer(stream).map_err(|error| io::Error::other(format!("{request}: {error}")))
    }

    fn connect(&self) -> io::Result<UnixStream> {
        let started = Instant::now();
        loop {
            match UnixStream::connect(self.socket()) {
                Err(_) if started.elapsed() < START_TIME => thread::sleep(START_POLL),
                connected => return connected,
            }
        }
    }

    fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET}", self.folder.as_raw_fd()).into()
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        fs::remove_file(self.socket()).ok();
    }
}

/// Firecracker keeps the connection open, so only its headers say where an answer ends.
fn read_answer(stream: impl Read) -> io::Result<()> {
    let mut answer = BufReader::new(stream.take(MAX_ANSWER));
    let head =
        answer.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let status = head.first().ok_or_else(|| io::Error::other("Firecracker did not answer"))?;
    if status.starts_with("HTTP/1.1 204") {
        return Ok(());
    }
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let body = io::read_to_string(answer.take(length.unwrap_or(0)))?;
    Err(io::Error::other(format!("{} {body}", status.trim())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gives_its_reason_and_silence_is_not_success() {
        read_answer(&b"HTTP/1.1 204 \r\nServer: Firecracker API\r\n\r\n"[..]).unwrap();
        let refusal = b"HTTP/1.1 400 \r\nContent-Length: 7\r\n\r\nbad CRC, and more";
        assert_eq!(read_answer(&refusal[..]).unwrap_err().to_string(), "HTTP/1.1 400 bad CRC");
        assert!(read_answer(io::empty()).is_err());
    }
}
