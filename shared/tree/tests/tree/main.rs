//! Tests of `skep-tree` through its public API, on real folders and against real `git` and `tar`.
#![cfg(test)]

mod changes;
mod extract;
mod folder;
mod merge;
mod overlay;
mod pack;
mod random;
mod saved;
