//! The append-only record of every task.
