//! End-to-end tests in real VMs.
