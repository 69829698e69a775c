//! The `skep` command. Whatever concerns a task goes through the API's client: to a server that the
//! user names, or to a supervisor in this process.

mod args;
mod commands;
mod exit;
mod flags;
mod follow;
mod output;
mod session;
mod signals;
mod view;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::{
    args::{Cli, Command},
    exit::Exit,
    output::note,
    session::Session,
};

fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(matches!(cli.command, Command::Serve(_)));
    let exit = run(cli).unwrap_or_else(|error| {
        output::failure(&error);
        Exit::of(&error)
    });
    ExitCode::from(exit.code())
}

fn run(cli: Cli) -> Result<Exit> {
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(async {
        let session = Session::new(cli.global)?;
        let exit = tokio::select! {
            exit = commands::run(cli.command, &session) => exit,
            signal = session.signals.unclaimed() => Ok(signal.into()),
        };
        session.close().await;
        exit
    });
    // A thread may be reading from the terminal, and would be waited for.
    runtime.shutdown_background();
    exit
}

/// Only a server logs its routine: other commands report in their own words.
fn start_logging(serving: bool) {
    let usual = if serving { "warn,skep=info" } else { "skep=warn" };
    let wish = std::env::var("SKEP_LOG").ok().filter(|wish| !wish.is_empty());
    let filter = EnvFilter::try_new(wish.as_deref().unwrap_or(usual)).unwrap_or_else(|error| {
        note!("warning: SKEP_LOG is not a filter, such as `debug`: {error}");
        EnvFilter::new(usual)
    });
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    logs.log_internal_errors(false).init();
}
