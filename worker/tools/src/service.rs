//! A command that stays, and that the agent talks to on its standard input and output.

use std::{collections::BTreeMap, ffi::CString, io, os::fd::AsFd, sync::Arc};

use rustix::pipe::{PipeFlags, pipe_with};
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::SetOnce};
use tokio_util::sync::CancellationToken;

use crate::{
    Context, escape,
    execute::End,
    files::open,
    process::{self, Running, Shell, Spawn},
};

/// How much is kept of the end of its standard error.
const LAST_WORDS: usize = 1000;

/// A running service. Dropping this kills it, with all that it started.
pub struct Service {
    stop: CancellationToken,
    end: Arc<SetOnce<String>>,
}

impl Service {
    pub(crate) fn start(
        shell: &Shell,
        context: &Context,
        script: &str,
        mut env: BTreeMap<String, String>,
    ) -> io::Result<(Self, pipe::Sender, pipe::Receiver)> {
        let folder = open::folder_or_create(&context.workspace)?;
        let (stdin, input) = pipe_with(PipeFlags::CLOEXEC)?;
        let (output, stdout) = pipe_with(PipeFlags::CLOEXEC)?;
        let (errors, stderr) = pipe_with(PipeFlags::CLOEXEC)?;
        let input = pipe::Sender::from_owned_fd(input)?;
        let output = pipe::Receiver::from_owned_fd(output)?;
        let errors = pipe::Receiver::from_owned_fd(errors)?;
        let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        if let Some(user) = &context.user {
            user.introduce(&mut env);
            streams.iter().try_for_each(|end| rustix::fs::fchown(end, Some(user.uid), None))?;
        }
        let (program, name) = process::shell();
        let running = shell.spawn(&Spawn {
            program,
            arguments: &[name, c"-c", &CString::new(script)?],
            env: &process::variables(&env)?,
            folder: folder.as_fd(),
            streams,
            terminal: false,
            user: context.user.as_ref(),
        })?;
        let service = Self { stop: CancellationToken::new(), end: Arc::default() };
        let (stop, end) = (service.stop.clone(), Arc::clone(&service.end));
        tokio::spawn(async move {
            let (status, words) = tokio::join!(outlast(running, stop), last_words(errors));
            end.set(format!("{words}\n[{status}]").trim_start().to_owned()).ok();
        });
        Ok((service, input, output))
    }

    /// Whether all its processes are dead.
    pub fn has_ended(&self) -> bool {
        self.end.initialized()
    }

    /// Waits for that, and returns the end of its standard error with its exit status.
    pub async fn ended(&self) -> &str {
        self.end.wait().await
    }

    /// The same, without waiting for it to end by itself.
    pub async fn kill(&self) -> &str {
        self.stop.cancel();
        self.ended().await
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// Its children die with its first process, or they would hold its output open.
async fn outlast(Running { mut exit, family, .. }: Running, stop: CancellationToken) -> End {
    let exited = stop.run_until_cancelled(&mut exit).await;
    family.kill().await;
    let status = match exited {
        Some(status) => status,
        None => exit.await,
    };
    status.map_or(End::Cancelled, End::Exited)
}

async fn last_words(mut errors: pipe::Receiver) -> String {
    let mut kept = Vec::with_capacity(8 * LAST_WORDS);
    while errors.read_buf(&mut kept).await.is_ok_and(|length| length > 0) {
        kept.drain(..kept.len().saturating_sub(LAST_WORDS));
    }
    escape::text(kept.trim_ascii_end())
}
