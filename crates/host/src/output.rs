use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

const KEPT_BYTES: usize = 2048;

/// The end of what a sidecar wrote outside the protocol. It is kept in memory only, since it may
/// quote a prompt.
#[derive(Clone, Default)]
pub(crate) struct Output(Arc<Mutex<VecDeque<u8>>>);

impl Output {
    pub(crate) fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(&bytes[bytes.len().saturating_sub(KEPT_BYTES)..]);
        let excess = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..excess);
    }

    /// Reads by bytes, not lines, so that nothing the sidecar writes can fill the pipe.
    pub(crate) async fn drain(self, mut stream: impl AsyncRead + Unpin) {
        let mut buffer = vec![0; 8192];
        while let Ok(read @ 1..) = stream.read(&mut buffer).await {
            self.push(&buffer[..read]);
        }
    }

    pub(crate) fn tail(&self) -> String {
        String::from_utf8_lossy(self.0.lock().make_contiguous()).trim().to_owned()
    }
}
