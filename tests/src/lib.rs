//! The virtual machine harness and the integration tests.
