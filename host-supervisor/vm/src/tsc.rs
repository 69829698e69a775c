//! The rate of the host's time-stamp counter, which an emulated guest reads as its own.
#![allow(unsafe_code)]

use std::{
    thread,
    time::{Duration, Instant},
};

/// Gives the rate to some tens of parts in a million.
const SPAN: Duration = Duration::from_millis(4);

/// Measures the rate. An emulated guest cannot: its own calibration hangs.
pub fn kilohertz() -> u64 {
    let (start, first) = sample();
    thread::sleep(SPAN);
    let (end, last) = sample();
    (u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos()) as u64
}

/// The clock and the counter at one moment: of several tries, the one that was disturbed least.
fn sample() -> (Instant, u64) {
    let attempt = || {
        let before = Instant::now();
        // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
        let ticks = unsafe { std::arch::x86_64::_rdtsc() };
        (before.elapsed(), before, ticks)
    };
    let (_, time, ticks) = (0..16).map(|_| attempt()).fold(attempt(), Ord::min);
    (time, ticks)
}
