//! Benchmarks of how Skep scales. Each prints its figures, and fails if they miss their target.

mod journal;
mod queue;
mod workspace;

use std::{env, process::ExitCode, time::Duration};

/// A name, a default size, and what runs it.
type Scenario = (&'static str, usize, fn(usize));

const SCENARIOS: [Scenario; 3] = [
    ("journal", 1000, journal::grows_linearly),
    ("queue", 200, queue::drains_in_little_memory),
    ("workspace", 100_000, workspace::passes_in_flat_memory),
];

/// The longest that one scenario may take.
const PATIENCE: Duration = Duration::from_secs(4 * 3600);

fn main() -> ExitCode {
    let Some(chosen) = env::args().skip(1).map(|it| choose(&it)).collect::<Option<Vec<_>>>() else {
        let all = SCENARIOS.map(|(name, size, _)| format!("[{name}[={size}]]"));
        eprintln!("usage: tests/bench/run {}", all.join(" "));
        return ExitCode::from(2);
    };
    for (_, size, run) in if chosen.is_empty() { SCENARIOS.to_vec() } else { chosen } {
        run(size);
    }
    ExitCode::SUCCESS
}

fn choose(argument: &str) -> Option<Scenario> {
    let (wanted, size) = argument.split_once('=').unwrap_or((argument, ""));
    let (name, default, run) = SCENARIOS.into_iter().find(|(name, ..)| *name == wanted)?;
    Some((name, if size.is_empty() { default } else { size.parse().ok()? }, run))
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
