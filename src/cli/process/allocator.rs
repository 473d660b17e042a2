//! Settings for glibc's allocator, with which a gateway's memory stays level. See mallopt(3).

use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

/// Fixes the sizes past which freed memory goes back to the kernel. Call this before any thread starts.
///
/// Left alone, they rise with the largest block that was ever freed, up to 32 and 64 MiB for each thread's heap. With
/// half of the sizes below, the recorder would ask the kernel for new memory for each batch of frames.
pub fn limit_idle_memory() {
    for (parameter, bytes) in [(M_MMAP_THRESHOLD, 512 << 10), (M_TRIM_THRESHOLD, 1 << 20)] {
        #[expect(unsafe_code, reason = "no crate wraps this call")]
        // SAFETY: it takes only numbers, and no other thread is allocating.
        unsafe {
            mallopt(parameter, bytes);
        }
    }
}
