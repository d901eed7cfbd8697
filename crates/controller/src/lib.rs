//! Rolls an OSUpgrade out over a cluster's nodes.
