//! A cell's only way out: names and connections relayed to the host.
