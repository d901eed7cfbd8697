//! What the controller and the agent share: logs, metrics, probes and client set-up.
