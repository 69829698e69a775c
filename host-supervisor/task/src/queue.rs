//! Who gets a VM next.
//!
//! The team with the fewest VMs goes first, then the one that has waited longest since its last.
//! Within a team, tasks go in order. A task starts only when its memory is free, unless nothing
//! runs at all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use crate::Size;

/// How often the head of the queue looks for memory that other programs gave back.
const MEMORY_POLL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
struct Line {
    places: Vec<Place>,
    /// Counts tickets and admissions, which orders them.
    clock: u64,
    last_admitted: HashMap<String, u64>,
}

#[derive(Debug)]
struct Place {
    ticket: u64,
    team: String,
    memory: u64,
    admitted: bool,
}

impl Line {
    fn is_contended(&self) -> bool {
        self.places.iter().any(|place| !place.admitted)
    }

    /// How many VMs of `memory` fit beside those that are admitted and any one that waits.
    fn room_for(&self, memory: u64, available: u64) -> u64 {
        let wants = |admitted| {
            self.places.iter().filter(move |it| it.admitted == admitted).map(|it| it.memory)
        };
        let promised = wants(true).sum::<u64>() + wants(false).max().unwrap_or(0);
        available.saturating_sub(promised) / memory.max(1)
    }

    fn join(&mut self, team: &str, memory: u64) -> u64 {
        self.clock += 1;
        self.places.push(Place {
            ticket: self.clock,
            team: team.to_owned(),
            memory,
            admitted: false,
        });
        self.clock
    }

    /// Admits the next in line if there is room, and returns its ticket.
    ///
    /// Admitted VMs count in full against `available` memory, since they may yet touch all of it.
    fn admit(&mut self, max_running: usize, available: u64) -> Option<u64> {
        let running: Vec<_> = self.places.iter().filter(|place| place.admitted).collect();
        let waiting = self.places.iter().enumerate().filter(|(_, place)| !place.admitted);
        let (index, next) = waiting.min_by_key(|(_, place)| {
            let share = running.iter().filter(|other| other.team == place.team).count();
            (share, self.last_admitted.get(&place.team), place.ticket)
        })?;
        let promised: u64 = running.iter().map(|place| place.memory).sum();
        let fits = running.len() < max_running && promised + next.memory <= available;
        if !fits && !running.is_empty() {
            return None;
        }
        self.clock += 1;
        self.last_admitted.insert(next.team.clone(), self.clock);
        self.places[index].admitted = true;
        Some(self.places[index].ticket)
    }
}

#[derive(Debug)]
pub(crate) struct Queue {
    line: Mutex<Line>,
    max_running: usize,
    moved: Notify,
}

/// A place in the queue and then, once admitted, the right to one VM. Dropping it gives that up.
#[derive(Debug)]
pub(crate) struct Ticket {
    queue: Arc<Queue>,
    number: u64,
    joined: Mutex<Option<Instant>>,
}

impl Queue {
    pub(crate) fn new(max_running: usize) -> Arc<Self> {
        Arc::new(Self { line: Mutex::default(), max_running, moved: Notify::new() })
    }

    pub(crate) fn join(self: &Arc<Self>, team: &str, memory: Size) -> Ticket {
        let number = self.line().join(team, memory.0);
        self.advance();
        Ticket { queue: Arc::clone(self), number, joined: Some(Instant::now()).into() }
    }

    /// How many tasks wait, and how many have a VM.
    pub(crate) fn occupancy(&self) -> (usize, usize) {
        let line = self.line();
        let admitted = line.places.iter().filter(|place| place.admitted).count();
        (line.places.len() - admitted, admitted)
    }

    /// How many VMs the team has.
    pub(crate) fn admitted(&self, team: &str) -> usize {
        self.line().places.iter().filter(|place| place.admitted && place.team == team).count()
    }

    /// How many VMs without a task can have `memory`, and keep no task waiting.
    pub(crate) fn room_for(&self, memory: Size) -> usize {
        let available = available_memory();
        self.line().room_for(memory.0, available) as usize
    }

    /// Resolves while someone waits, so that an idle VM can make room.
    pub(crate) async fn contended(&self) {
        self.until(Line::is_contended).await;
    }

    pub(crate) fn is_contended(&self) -> bool {
        self.line().is_contended()
    }

    fn advance(&self) {
        let available = available_memory();
        while self.line().admit(self.max_running, available).is_some() {}
        self.moved.notify_waiters();
    }

    async fn until(&self, holds: impl Fn(&Line) -> bool) {
        loop {
            let moved = self.moved.notified();
            if holds(&self.line()) {
                return;
            }
            if tokio::time::timeout(MEMORY_POLL, moved).await.is_err() {
                self.advance();
            }
        }
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ticket {
    /// The time since it joined the queue, once. Later turns on the same VM did not wait.
    pub(crate) fn take_wait(&self) -> Duration {
        let joined = self.joined.lock().unwrap_or_else(PoisonError::into_inner).take();
        joined.map_or(Duration::ZERO, |joined| joined.elapsed())
    }

    /// Cancel-safe.
    pub(crate) async fn admitted(&self) {
        let mine = |place: &Place| place.ticket == self.number && place.admitted;
        self.queue.until(|line| line.places.iter().any(mine)).await;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue.line().places.retain(|place| place.ticket != self.number);
        self.queue.advance();
    }
}

fn available_memory() -> u64 {
    let info = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    kibibytes.map_or(u64::MAX, |kibibytes| kibibytes << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn teams_take_turns_however_many_tasks_one_has_queued() {
        let mut line = Line::default();
        let [a1, a2, a3, b1, b2] = ["a", "a", "a", "b", "b"].map(|team| line.join(team, 1));
        let order = std::iter::from_fn(|| {
            let ticket = line.admit(1, 100)?;
            assert_eq!(line.admit(1, 100), None);
            line.places.retain(|place| place.ticket != ticket);
            Some(ticket)
        });
        assert_eq!(order.collect::<Vec<_>>(), [a1, b1, a2, b2, a3]);
    }

    #[test]
    fn a_task_waits_for_its_memory_and_is_not_overtaken() {
        let mut line = Line::default();
        let [first, large, _small] = [6, 6, 1].map(|memory| line.join("a", memory));
        assert_eq!([line.admit(9, 10), line.admit(9, 10)], [Some(first), None]);
        assert_eq!(line.admit(9, 12), Some(large));
    }

    #[test]
    fn the_pool_gets_only_memory_that_no_task_wants() {
        let mut line = Line::default();
        assert_eq!(line.room_for(3, 10), 3);
        line.join("a", 4);
        line.admit(1, 10);
        assert_eq!(line.room_for(3, 10), 2);
        line.join("a", 8);
        assert_eq!(line.room_for(3, 10), 0);
    }

    #[test]
    fn a_task_that_never_fits_runs_alone() {
        let mut line = Line::default();
        let ticket = line.join("a", 50);
        assert_eq!(line.admit(9, 10), Some(ticket));
    }
}
