//! Asks the person at the terminal about connections that wait for approval.

use std::{
    collections::VecDeque,
    fs::File,
    future::pending,
    io::{BufRead, BufReader},
};

use rustix::{
    process::getpgrp,
    termios::{QueueSelector, tcflush, tcgetpgrp},
};
use skep_shared::event::{ApprovalRequested, Event, Kind};
use tokio::sync::mpsc;

use super::one_line;
use crate::output;

#[derive(Default)]
pub struct Questions {
    waiting: VecDeque<ApprovalRequested>,
    /// Whether the cursor is behind the first one's question.
    asked: bool,
    /// Opened at the first question, so that other runs leave the keyboard alone.
    keyboard: Option<Keyboard>,
}

impl Questions {
    pub fn any(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Returns whether the question on the screen has lapsed.
    pub fn event(&mut self, event: &Event) -> bool {
        let first = self.waiting.front().map(|request| request.approval);
        match &event.kind {
            Kind::ApprovalRequested(request) => {
                self.keyboard = self.keyboard.take().or_else(Keyboard::open);
                self.waiting.extend(self.keyboard.is_some().then(|| request.clone()));
            }
            Kind::ApprovalDecided(decided) => {
                self.waiting.retain(|request| request.approval != decided.approval);
            }
            Kind::TurnFinished(_) => self.waiting.clear(),
            _ => {}
        }
        first != self.waiting.front().map(|request| request.approval) && self.interrupt()
    }

    /// Has the question asked again after other output. Returns whether its line is still open.
    pub fn interrupt(&mut self) -> bool {
        std::mem::take(&mut self.asked)
    }

    /// Asks the first question and waits for its answer. Cancel-safe.
    pub async fn decision(&mut self) -> (u64, bool) {
        if let (Some(request), Some(keyboard)) = (self.waiting.front(), &mut self.keyboard) {
            if !std::mem::replace(&mut self.asked, true) {
                keyboard.forget();
                let host = one_line(&request.host, 255);
                output::stderr(&format!("Allow a connection to {host}:{}? [y/N] ", request.port));
            }
            let line = keyboard.lines.recv().await.unwrap_or_default();
            let decision = (request.approval, matches!(&*line.trim().to_lowercase(), "y" | "yes"));
            self.waiting.pop_front();
            self.asked = false;
            return decision;
        }
        pending().await
    }
}

/// The terminal itself, since stdin may have carried the prompt.
struct Keyboard {
    terminal: File,
    lines: mpsc::Receiver<String>,
}

impl Keyboard {
    /// Only for a foreground job whose stderr is the terminal: reading would stop any other.
    fn open() -> Option<Self> {
        tcgetpgrp(std::io::stderr()).ok().filter(|group| *group == getpgrp())?;
        let terminal = File::open("/dev/tty").ok()?;
        tcflush(&terminal, QueueSelector::IFlush).ok();
        let typed = BufReader::new(terminal.try_clone().ok()?).lines();
        let (sender, lines) = mpsc::channel(1);
        std::thread::spawn(move || {
            for line in typed.map_while(Result::ok) {
                sender.try_send(line).ok();
            }
        });
        Some(Self { terminal, lines })
    }

    /// What was typed before a question is no answer to it.
    fn forget(&mut self) {
        tcflush(&self.terminal, QueueSelector::IFlush).ok();
        self.lines.try_recv().ok();
    }
}
