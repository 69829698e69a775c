//! The API: JSON-RPC 2.0 over a WebSocket, and HTTP on the same port for bulk bytes.
//!
//! [`server`] puts it around a supervisor, and [`client`] calls it over TCP, TLS or in-memory
//! streams. docs/api.md describes the [`protocol`].

pub mod client;
mod pipe;
pub mod protocol;
pub mod server;
pub mod tls;
pub mod words;

use tokio::io::{AsyncRead, AsyncWrite};

/// The bytes of one connection, whatever carries them.
trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// One piece of an upload or a download.
const CHUNK: usize = 64 * 1024;
