//! The file and shell tools that every agent has.
