//! Bytes from a URL, with retry and resume.
