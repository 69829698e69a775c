//! Where `tracing` goes: to stderr, as text or as JSON lines.

use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use serde_json::json;
use skep_shared::text::printable;
use tracing_subscriber::EnvFilter;

use crate::output::note;

/// A server's stderr is its log, so its notes take the log's form.
static NOTES_ARE_JSON: AtomicBool = AtomicBool::new(false);

/// Only a server logs its routine: other commands report in their own words.
pub fn start(serving: bool) {
    let format = variable("SKEP_LOG_FORMAT");
    NOTES_ARE_JSON.store(serving && format.as_deref() == Some("json"), Ordering::Relaxed);
    let usual = if serving { "warn,skep=info" } else { "skep=warn" };
    let filter = EnvFilter::try_new(variable("SKEP_LOG").as_deref().unwrap_or(usual));
    let filter = filter.unwrap_or_else(|error| {
        note!("warning: SKEP_LOG is not a filter, such as `debug`: {error}");
        EnvFilter::new(usual)
    });
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    let logs = logs.log_internal_errors(false);
    match format.as_deref() {
        Some("json") => logs.json().flatten_event(true).init(),
        None | Some("text") => logs.init(),
        Some(other) => {
            note!("warning: SKEP_LOG_FORMAT is {other:?}: write text or json");
            logs.init();
        }
    }
}

/// A note as a line of stderr. No filter applies: it may say where the server is, or why it ends.
pub fn line(note: &str) -> String {
    let note = printable(note);
    if !NOTES_ARE_JSON.load(Ordering::Relaxed) {
        return format!("{note}\n");
    }
    let (level, message) = match note.split_once(": ") {
        Some(("error", message)) => ("ERROR", message),
        Some(("warning", message)) => ("WARN", message),
        _ => ("INFO", &*note),
    };
    let now = Timestamp::now();
    format!(
        "{}\n",
        json!({ "timestamp": now, "level": level, "message": message, "target": "skep" })
    )
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
