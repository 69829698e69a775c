//! Gives each cell a network. The first is made ahead, while init still waits for its task.

use std::{
    sync::{Mutex, PoisonError},
    thread::{self, JoinHandle},
};

use skep_net::{Error, Network};

static AHEAD: Mutex<Option<JoinHandle<Result<Network, Error>>>> = Mutex::new(None);

/// Starts to make the first cell's network. It has random salts, so no template may hold it.
pub fn make_ahead() {
    let making = thread::Builder::new().spawn(Network::create).ok();
    *AHEAD.lock().unwrap_or_else(PoisonError::into_inner) = making;
}

/// Moves the calling thread into a network that no cell has had.
pub(super) fn enter() -> Result<Network, Error> {
    let ahead = AHEAD.lock().unwrap_or_else(PoisonError::into_inner).take();
    ahead.and_then(|making| making.join().ok()?.ok()).map_or_else(Network::create, Network::enter)
}
