//! The guest's init: cells, checkpoints and delegation.
