//! Finds what a request repeats, so that the journal holds each message once.

use std::hash::{BuildHasher, RandomState};

use skep_shared::conversation::Message;

/// An agent's last request and its reply, as hashes under a key that the guest does not know.
#[derive(Default)]
pub struct Transcript {
    hashes: Vec<u64>,
    keys: RandomState,
}

impl Transcript {
    /// Takes `messages` in, and returns how many at their start were here already.
    pub fn replace(&mut self, messages: &[Message]) -> usize {
        let before = std::mem::take(&mut self.hashes);
        messages.iter().for_each(|message| self.push(message));
        before.iter().zip(&self.hashes).take_while(|(old, new)| old == new).count()
    }

    pub fn push(&mut self, message: &Message) {
        self.hashes.push(self.keys.hash_one(message));
    }
}
