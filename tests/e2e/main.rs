//! Skep as its users meet it, in real VMs. docs/testing.md says how to run and add to these tests.
