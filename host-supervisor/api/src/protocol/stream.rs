//! The text messages of a sandbox's command or port, and the query of its transfers.

use serde::{Deserialize, Serialize};
use skep_shared::id::TaskId;
use skep_task::sandbox::{Exit, Terminal, Transfer};
use url::form_urlencoded::Serializer;

use super::Fault;

/// The first byte of a binary message that carries standard output.
pub(crate) const STDOUT: u8 = 1;
/// The first byte of one that carries standard error.
pub(crate) const STDERR: u8 = 2;

/// Bytes of input in one message.
pub(crate) const MAX_INPUT: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromClient {
    Eof,
    Signal { signal: i32 },
    Resize(Terminal),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromServer {
    Started { seq: u64 },
    Eof,
    Exit(Exit),
    Error { error: Fault },
}

/// The path of one of a sandbox's routes.
pub(crate) fn route(task: TaskId, name: &str) -> String {
    format!("/v1/sandboxes/{task}/{name}")
}

/// The path and query of a transfer.
pub(crate) fn files_route(task: TaskId, transfer: &Transfer) -> String {
    let Transfer { path, tar, user, mode, owners, strict } = transfer;
    let flags = [("tar", tar), ("owners", owners), ("strict", strict)];
    let query = Serializer::new(String::new())
        .append_pair("path", path)
        .extend_pairs(user.iter().map(|user| ("user", user)))
        .extend_pairs(mode.map(|mode| ("mode", format!("{mode:o}"))))
        .extend_pairs(flags.into_iter().filter(|(_, set)| **set).map(|(name, _)| (name, "true")))
        .finish();
    route(task, &format!("files?{query}"))
}
