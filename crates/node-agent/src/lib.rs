//! Writes an image to a node's idle slot, boots it on trial and confirms it.
