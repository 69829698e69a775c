//! The policy as operators and clients write it.
