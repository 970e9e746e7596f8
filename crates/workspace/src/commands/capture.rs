use turnhouse_process::Tail;

const TAIL_BYTES: usize = 1024 * 1024;

/// The start and the end of a command's output that has not been read yet. It stays in memory, since
/// nothing may reach the disk before the hooks have seen it.
pub(super) struct Capture {
    head: Vec<u8>,
    head_bytes: usize,
    tail: Tail,
}

impl Capture {
    pub(super) fn new(head_bytes: usize) -> Self {
        Self { head: Vec::new(), head_bytes, tail: Tail::new(TAIL_BYTES) }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let (for_head, for_tail) =
            bytes.split_at(bytes.len().min(self.head_bytes - self.head.len()));
        self.head.extend_from_slice(for_head);
        self.tail.push(for_tail);
    }

    /// How many bytes have come since the last `take`.
    pub(super) fn count(&self) -> u64 {
        self.head.len() as u64 + self.tail.written()
    }

    /// The end of it. A line that is cut is left out, unless it is the only one.
    pub(super) fn last_lines(&self, max_bytes: usize) -> String {
        let tail = self.tail.last(max_bytes);
        let head = &self.head[self.head.len().saturating_sub(max_bytes - tail.len())..];
        let text = String::from_utf8_lossy(&[head, &tail].concat()).into_owned();
        match text.trim_end().split_once('\n') {
            Some((_, whole_lines)) if self.count() > max_bytes as u64 => whole_lines.to_owned(),
            _ => text.trim_end().to_owned(),
        }
    }

    /// With `more_may_come`, a character that has only begun is kept for the next time.
    pub(super) fn take(&mut self, more_may_come: bool) -> String {
        let count = self.count();
        let Self { head: mut bytes, mut tail, .. } =
            std::mem::replace(self, Self::new(self.head_bytes));
        let dropped = tail.written() - tail.bytes_after(0).len() as u64;
        if dropped > 0 {
            bytes.extend(format!("\n[{dropped} bytes were dropped here.]\n").bytes());
        }
        bytes.extend_from_slice(tail.bytes_after(0));
        if more_may_come {
            let begun = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            self.push(&bytes.split_off(bytes.len() - begun));
        }
        // Said at the end too, which is what the model is shown.
        if dropped > 0 {
            bytes.extend(format!("\n[{count} bytes of output in all.]").bytes());
        }
        String::from_utf8_lossy(&bytes).replace('\0', "\u{fffd}")
    }
}
