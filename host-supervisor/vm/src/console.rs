//! The last of a process's output, in bounded memory and safe to print.

use std::collections::VecDeque;

/// Enough for a kernel panic.
const CAP: usize = 8 * 1024;

/// The last [`CAP`] bytes of a stream.
#[derive(Debug, Default)]
pub struct Tail(VecDeque<u8>);

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(CAP));
    }

    /// The text, without the control characters by which a guest could drive a terminal.
    pub fn text(&self) -> String {
        let bytes = Vec::from(self.0.clone());
        let text = String::from_utf8_lossy(&bytes);
        text.trim().chars().filter(|&c| !c.is_control() || c == '\n' || c == '\t').collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_only_its_end() {
        let mut tail = Tail::default();
        tail.push(&[b'x'; 3 * CAP]);
        tail.push(b"the end");
        assert_eq!(tail.text().len(), CAP);
        assert!(tail.text().ends_with("the end"));
    }

    #[test]
    fn escape_sequences_are_defused() {
        let mut tail = Tail::default();
        tail.push("a\x1b[2J\u{9b}b\r\nc".as_bytes());
        assert_eq!(tail.text(), "a[2Jb\nc");
    }
}
