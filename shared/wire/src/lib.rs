//! The model APIs' wire formats.
