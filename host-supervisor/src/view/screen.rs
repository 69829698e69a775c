//! The last few rows of the terminal, drawn again and again.

use std::fmt::Write;

use console::{Term, truncate_str};

use crate::output;

pub struct Screen {
    terminal: Term,
    drawn: usize,
}

impl Screen {
    /// Only where stderr is a terminal that can move its cursor.
    pub fn open() -> Option<Self> {
        let terminal = Term::stderr();
        let dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        (terminal.is_term() && !dumb).then_some(Self { terminal, drawn: 0 })
    }

    /// The most rows that can be drawn. Any that scrolled away could not be replaced.
    pub fn height(&self) -> usize {
        usize::from(self.terminal.size().0).saturating_sub(2).max(1)
    }

    /// Replaces what was drawn last, in one write so that it does not flicker.
    pub fn draw(&mut self, rows: &[String]) {
        if self.drawn == 0 && rows.is_empty() {
            return;
        }
        let width = usize::from(self.terminal.size().1).saturating_sub(1).max(2);
        let mut frame = String::from("\r");
        if self.drawn > 0 {
            write!(frame, "\x1b[{}A", self.drawn).ok();
        }
        for row in rows {
            writeln!(frame, "{}\x1b[K", truncate_str(row, width, "…")).ok();
        }
        output::stderr(&(frame + "\x1b[J"));
        self.drawn = rows.len();
    }

    /// Draws rows that stay.
    pub fn leave(&mut self, rows: &[String]) {
        self.draw(rows);
        self.drawn = 0;
    }
}
