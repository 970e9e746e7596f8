//! A link can be lost with no end of file, so each end keeps telling the other that it is there.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::AsyncRead,
    time::{Instant, sleep, timeout},
};
use tokio_util::io::InspectReader;
use turnhouse_rpc::Peer;

use super::wire::ALIVE;

const BEATS: u32 = 4;

/// When the last byte came. Bytes count, since one large message may take long to arrive.
pub(super) struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub(super) fn of<R: AsyncRead>(reader: R) -> (Self, impl AsyncRead + use<R>) {
        let heard = Arc::new(Mutex::new(Instant::now()));
        (Self(heard.clone()), InspectReader::new(reader, move |_| *heard.lock() = Instant::now()))
    }

    /// Resolves when the other end has been silent for this long.
    pub(super) async fn keep(&self, peer: &Peer, silence: Duration) {
        let beat = silence / BEATS;
        while self.0.lock().elapsed() < silence {
            sleep(beat).await;
            let _ = timeout(beat, peer.notify(ALIVE, &())).await;
        }
    }
}
