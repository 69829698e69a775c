//! The agent loop, its model client and the worker program.

pub mod launch;
