//! Makes the agent small again once it has staged an image.

/// By default, glibc learns from the first large buffer that is freed to keep such buffers for
/// later, and an agent would hold tens of MiB until its reboot. A fixed threshold turns that off.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub(crate) fn return_large_buffers() {
    // SAFETY: it takes two numbers, and no other thread runs yet.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn return_large_buffers() {}
