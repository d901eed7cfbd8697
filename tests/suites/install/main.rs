//! Installing, permissions and monitoring.

mod permissions;
