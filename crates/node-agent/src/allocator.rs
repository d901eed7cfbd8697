//! Makes the agent small again once it has staged an image.

/// By default, glibc learns from the first large buffer that is freed to keep such buffers for
/// later, and an agent would hold tens of MiB until its reboot. A fixed threshold turns that off.
/// It also gives each thread a heap of its own, up to eight for each core, and each keeps some memory.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub(crate) fn keep_little() {
    for (setting, value) in [(libc::M_MMAP_THRESHOLD, 128 << 10), (libc::M_ARENA_MAX, 2)] {
        // SAFETY: it takes two numbers, and no other thread runs yet.
        unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn keep_little() {}
