//! Settings of glibc's allocator, whose defaults spend memory to gain speed. Call these at the
//! start of `main`, before there is a second thread. With another allocator they do nothing.

enum Setting {
    Heaps,
    LargeBuffer,
}

/// By default each thread gets a heap of its own, which glibc calls an arena. Memory that is freed
/// goes back to the heap that it came from, where a thread with another heap cannot use it.
pub fn limit_heaps(count: u8) {
    set(Setting::Heaps, count.into());
}

/// By default, glibc learns from the first large buffer that is freed to keep such buffers for
/// later. A fixed threshold turns that off, so that they go back to the kernel.
pub fn give_back_large_buffers() {
    set(Setting::LargeBuffer, 128 << 10);
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "mallopt has no safe wrapper")]
fn set(setting: Setting, value: i32) {
    let parameter = match setting {
        Setting::Heaps => libc::M_ARENA_MAX,
        Setting::LargeBuffer => libc::M_MMAP_THRESHOLD,
    };
    // SAFETY: it takes two numbers, and holds the allocator's own lock while it stores one.
    unsafe { libc::mallopt(parameter, value) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn set(_: Setting, _: i32) {}
