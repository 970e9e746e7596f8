//! Having this process give memory back to the system.

use crate::linux;

/// Blocks from this size on go back to the system as soon as they are freed.
const LARGE_BLOCK_BYTES: i32 = 4 * 1024 * 1024;

/// Left alone, glibc raises its threshold for large blocks to the largest that it has seen, and then
/// keeps all that a burst of large messages took.
pub fn map_large_blocks() {
    linux::set_mmap_threshold(LARGE_BLOCK_BYTES);
}

/// Gives back the pages that hold only freed blocks.
pub fn release_unused() {
    linux::trim_heap();
}
