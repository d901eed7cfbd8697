//! End-to-end tests: boot.
