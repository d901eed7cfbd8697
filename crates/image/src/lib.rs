//! Decodes an image into a slot and verifies it.
