//! Waiting for conditions, and the runtime behind the harness's servers.

use std::{
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use tokio::{runtime::Runtime, sync::watch};

/// The longest that any one wait may take. It turns a hang into a failure, and measures nothing.
pub const DEADLINE: Duration = Duration::from_secs(300);

pub(crate) static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new().expect("a runtime for the harness"));

/// Waits until `probe` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let found = poll(DEADLINE, probe);
    found.unwrap_or_else(|| panic!("waited {DEADLINE:?} in vain for {what}"))
}

pub(crate) fn poll<T>(deadline: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > deadline {
            return found;
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Locks even after a panic elsewhere, so that the first failure is the one reported.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Something that happens once, by which a test and its agents order their steps. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<watch::Sender<bool>>);

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens it for good.
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    /// Whether it is open.
    pub fn is_open(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until it is open.
    #[track_caller]
    pub fn wait(&self) {
        eventually("a gate to open", || self.is_open().then_some(()));
    }

    pub(crate) async fn opened(&self) {
        // `self` holds the sender, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(|open| *open).await;
    }
}
