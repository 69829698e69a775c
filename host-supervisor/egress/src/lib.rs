//! All that leaves a task: the model proxy, tunnels and secrets.
