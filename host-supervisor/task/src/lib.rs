//! The supervisor: settings, the queue and the driver of each task.
