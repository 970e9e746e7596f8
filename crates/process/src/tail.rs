//! Keeping the end of a child's output.

use std::collections::VecDeque;

/// The last `capacity` bytes of a stream, and a count of all that it has had.
pub struct Tail {
    bytes: VecDeque<u8>,
    capacity: usize,
    written: u64,
}

impl Tail {
    pub fn new(capacity: usize) -> Self {
        Self { bytes: VecDeque::new(), capacity, written: 0 }
    }

    pub fn push(&mut self, more: &[u8]) {
        self.written += more.len() as u64;
        self.bytes.extend(&more[more.len().saturating_sub(self.capacity)..]);
        self.bytes.drain(..self.bytes.len().saturating_sub(self.capacity));
    }

    pub fn is_in_mid_line(&self) -> bool {
        self.bytes.back().is_some_and(|last| *last != b'\n')
    }

    /// How many bytes have been pushed in all, kept or not.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// The last bytes, up to `count` of them.
    pub fn last(&self, count: usize) -> Vec<u8> {
        self.bytes.range(self.bytes.len().saturating_sub(count)..).copied().collect()
    }

    /// As [`Self::bytes_after`], as text.
    pub fn after(&mut self, skip: u64) -> String {
        String::from_utf8_lossy(self.bytes_after(skip)).into_owned()
    }

    /// What is still kept of all that came after the first `skip` bytes.
    pub fn bytes_after(&mut self, skip: u64) -> &[u8] {
        let bytes = self.bytes.make_contiguous();
        let wanted = usize::try_from(self.written - skip).unwrap_or(usize::MAX);
        &bytes[bytes.len().saturating_sub(wanted)..]
    }
}
