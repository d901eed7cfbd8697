//! End-to-end tests: chaos.
