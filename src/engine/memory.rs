//! Gives memory back after indexing. glibc would keep tens of megabytes for each thread that ever
//! built a segment, for as long as the mount lasts.

/// Has large blocks returned to the kernel when they are freed.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    for setting in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
        // SAFETY: it only sets a number, under the allocator's own lock.
        unsafe { libc::mallopt(setting, 2 << 20) };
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
