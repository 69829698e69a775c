//! A call into a session's cell: a command, a transfer or a connection to a port.
//!
//! Each has a link of its own. The host sends a [`Request`], and then [`ToCall`]s; the guest
//! answers with [`FromCall`]s, of which `Ended` or `Failed` is the last. Closing the link kills
//! the call.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::outcome::LimitHit;

/// Pieces of input that may be on their way. With room for all of them, the guest can always read
/// on, and so a signal never waits behind input that the command does not take.
pub const WINDOW: usize = 16;

/// What to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Runs a command.
    Run(Program),
    /// Stores the input.
    Upload(Transfer),
    /// Sends a file or a folder as output.
    Download(Transfer),
    /// Connects to this port on the cell's loopback.
    Connect(u16),
}

/// A command, as the guest needs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// What to run.
    pub command: CommandLine,
    /// Where.
    pub cwd: Option<String>,
    /// Variables over the session's.
    pub env: BTreeMap<String, String>,
    /// As whom.
    pub user: Option<String>,
    /// On a terminal of this size.
    pub tty: Option<Terminal>,
}

/// What to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string for the shell, or an array of strings")]
pub enum CommandLine {
    /// For `bash`, or else `sh`.
    Shell(String),
    /// A program, which is looked up in `PATH`, and its arguments.
    Argv(Vec<String>),
}

impl CommandLine {
    /// The script, or the program and its arguments.
    pub fn words(&self) -> &[String] {
        match self {
            Self::Shell(script) => std::slice::from_ref(script),
            Self::Argv(words) => words,
        }
    }
}

/// The size of a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Terminal {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// A file or a folder to upload or download.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    /// Anywhere in the sandbox; a relative one starts at the workspace.
    pub path: String,
    /// Whether it is a folder, whose content travels as a tar archive.
    pub tar: bool,
    /// Whose rights apply, and who owns what is made.
    pub user: Option<String>,
    /// An uploaded file's mode.
    pub mode: Option<u32>,
    /// Whether an uploaded archive's owners are kept.
    pub owners: bool,
    /// Whether even root is held to the permission bits.
    pub strict: bool,
}

impl Transfer {
    /// One file.
    pub fn file(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// What is in a folder, as a tar archive.
    pub fn folder(path: impl Into<String>) -> Self {
        Self { tar: true, ..Self::file(path) }
    }

    /// Reads a mode in octal.
    pub fn parse_mode(text: &str) -> Result<u32, String> {
        let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o7777);
        mode.ok_or_else(|| format!("{text:?} is not a mode in octal, such as 644"))
    }
}

/// From the host, after the request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToCall {
    /// The payload is the next piece of input. At most [`WINDOW`] are not yet `Taken`.
    Input,
    /// There is no more input.
    Eof,
    /// For the command's process group; 9 kills all that it started.
    Signal(i32),
    /// The terminal has a new size.
    Resize(Terminal),
}

/// From the guest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FromCall {
    /// The command runs, or the file or the connection is open.
    Started,
    /// There is room for another piece of input.
    Taken,
    /// The payload is the next piece of output.
    Stdout,
    /// The payload is the next piece of a command's standard error.
    Stderr,
    /// The port's server will send no more.
    Eof,
    /// The call came to its end.
    Ended(Ending),
    /// It could not start, or could not go on.
    Failed(Failure),
}

/// How a command ended. For other calls it is the default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// Its exit status, if it exited.
    pub status: u8,
    /// The signal that killed it.
    pub signal: Option<u8>,
    /// The limits that commands have run into since the last one ended.
    pub limits: Vec<LimitHit>,
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The kind.
    pub cause: Cause,
    /// For people.
    pub message: String,
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "docs/sandbox-api.md defines these")]
pub enum Cause {
    NoSuchFile,
    PermissionDenied,
    IsADirectory,
    NotADirectory,
    DiskFull,
    Invalid,
    Unavailable,
}
