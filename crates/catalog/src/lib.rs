//! Versions, checksums and the image catalog of osupgrade.
