//! The user's terminal, while it is lent to a command.

use anyhow::Result;
use rustix::{
    stdio::{stdin, stdout},
    termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr},
};
use skep_api::client::Input;
use skep_task::sandbox::Terminal;
use tokio::signal::unix::{SignalKind, signal};

const USUAL_SIZE: Terminal = Terminal { rows: 24, columns: 80 };

/// Passes every key on as it is, until this is dropped.
pub struct Raw(Termios);

impl Raw {
    /// `None` if standard input is no terminal.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        tcsetattr(stdin(), OptionalActions::Drain, &self.0).ok();
    }
}

pub fn size() -> Terminal {
    let size = tcgetwinsize(stdin()).or_else(|_| tcgetwinsize(stdout())).ok();
    let size = size.filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(USUAL_SIZE, |size| Terminal { rows: size.ws_row, columns: size.ws_col })
}

pub async fn pass_sizes(mut input: Input) -> Result<()> {
    let mut changes = signal(SignalKind::window_change())?;
    while changes.recv().await.is_some() {
        input.resize(size()).await?;
    }
    Ok(())
}
