//! MicroVMs: set-up, diagnosis, launch and confinement.
