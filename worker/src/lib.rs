//! The agent loop, its model client and the worker program.
//!
//! [`agent`] is the loop, a plain library over the traits in [`ports`]. [`program`] plugs a cell's
//! links and tools into those traits, and is the process of every agent, the coordinator included.

pub mod agent;
mod client;
pub mod launch;
pub mod mcp;
pub mod ports;
pub mod program;
pub mod prompt;
