//! The test bed and the end-to-end tests of osupgrade.
