//! Slots, bootloaders and the trial marker.
