//! Skep as its users meet it, in real VMs. docs/testing.md says how to run and add to these tests.

mod bad_input;
mod cli;
mod example;
mod firecracker;
mod isolation;
mod length;
mod life_cycle;
mod merge;
mod merge_property;
mod models;
mod package;
mod serve;
mod starts;
mod tools;
mod workers;
