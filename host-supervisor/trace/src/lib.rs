//! Traces derived from the journal.
