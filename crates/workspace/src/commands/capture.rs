use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt};
use turnhouse_process::Tail;

const HEAD_BYTES: usize = 4 * 1024 * 1024;
const TAIL_BYTES: usize = 1024 * 1024;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// The start and the end of a command's output. It stays in memory, since nothing may reach the
/// disk before the hooks have seen it.
pub(super) struct Capture {
    head: Vec<u8>,
    tail: Tail,
}

impl Default for Capture {
    fn default() -> Self {
        Self { head: Vec::new(), tail: Tail::new(TAIL_BYTES) }
    }
}

impl Capture {
    pub(super) async fn read_all(
        &mut self,
        mut output: impl AsyncRead + Unpin,
        progress: &(dyn Fn(String) + Sync),
    ) {
        let (mut buffer, mut reported) = (vec![0; 64 * 1024], Instant::now());
        while let Ok(read @ 1..) = output.read(&mut buffer).await {
            let (for_head, for_tail) =
                buffer[..read].split_at(read.min(HEAD_BYTES - self.head.len()));
            self.head.extend_from_slice(for_head);
            self.tail.push(for_tail);
            if reported.elapsed() >= PROGRESS_EVERY {
                reported = Instant::now();
                progress(format!(
                    "{} bytes of output",
                    self.head.len() as u64 + self.tail.written()
                ));
            }
        }
    }

    pub(super) fn into_text(mut self) -> String {
        let written = self.tail.written();
        let tail = self.tail.bytes_after(0);
        let dropped = written - tail.len() as u64;
        if dropped > 0 {
            self.head.extend(format!("\n[{dropped} bytes were dropped here.]\n").bytes());
        }
        self.head.extend_from_slice(tail);
        // Said at the end too, which is what the model is shown.
        if dropped > 0 {
            self.head.extend(
                format!("\n[{} bytes of output in all.]", HEAD_BYTES as u64 + written).bytes(),
            );
        }
        String::from_utf8_lossy(&self.head).replace('\0', "\u{fffd}")
    }
}
