//! Gives memory back after indexing. glibc would keep tens of megabytes for each thread that ever
//! built a segment, for as long as the mount lasts.

/// Has large blocks returned to the kernel when they are freed.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // The blocks for the segment of one note stay, since fetching them anew doubles its time.
    for (setting, bytes) in [
        (libc::M_MMAP_THRESHOLD, 2 << 20),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: it only sets a number, under the allocator's own lock.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Returns the free pages between blocks that are still in use.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free pages, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
