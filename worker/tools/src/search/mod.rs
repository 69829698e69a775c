//! `ls`, `glob` and `grep`. Each lists absolute paths in the order of their names.

mod glob;
mod grep;
mod ls;
mod walk;

use skep_shared::conversation::ToolResult;

pub use self::{glob::glob, grep::grep, ls::ls};
use crate::{Context, output::Capture};

/// A search stops at this many results.
const MAX_RESULTS: usize = 100_000;

/// The lines of a result.
struct Listing {
    capture: Capture,
    count: usize,
}

impl Listing {
    fn new(context: &Context) -> Self {
        Self { capture: context.capture(), count: 0 }
    }

    fn add(&mut self, line: &str) {
        self.capture.push_line(line);
        self.count += 1;
    }

    fn is_full(&self) -> bool {
        self.count >= MAX_RESULTS
    }

    fn finish(self, if_empty: &str, notice: Option<String>) -> ToolResult {
        let stopped = self.is_full().then(|| format!("Stopped at {MAX_RESULTS} results"));
        let mut text =
            if self.count == 0 { format!("[{if_empty}]") } else { self.capture.finish() };
        text.extend(stopped.or(notice).map(|notice| format!("\n[{notice}]")));
        ToolResult::ok(text)
    }
}
