//! The writing half of a peer.

use std::io;

use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::{OwnedSemaphorePermit, mpsc},
};

use crate::{ByteBudget, Framing};

const QUEUE_BYTES: u32 = 256 * 1024;
const QUEUE_MESSAGES: usize = 1024;

/// A message, and its share of the queue's budget, which it holds until it has been written.
type Queued = (Vec<u8>, Option<OwnedSemaphorePermit>);

/// Hands whole messages to one writer, so that a sender that gives up never leaves half a frame.
pub(crate) struct Outbox {
    queue: mpsc::Sender<Queued>,
    budget: ByteBudget,
}

impl Outbox {
    /// The future writes until the stream fails or the outbox is dropped.
    pub(crate) fn new(
        mut stream: impl AsyncWrite + Unpin,
        framing: Framing,
    ) -> (Self, impl Future<Output = io::Result<()>>) {
        let (queue, mut queued) = mpsc::channel::<Queued>(QUEUE_MESSAGES);
        let write = async move {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, QUEUE_MESSAGES).await > 0 {
                let mut bytes = Vec::new();
                for (message, _room) in &mut batch {
                    framing.encode(&std::mem::take(message), &mut bytes);
                }
                stream.write_all(&bytes).await?;
                stream.flush().await?;
                batch.clear();
            }
            Ok(())
        };
        (Self { queue, budget: ByteBudget::new(QUEUE_BYTES) }, write)
    }

    /// Cancel safe. A message for a stream that has failed is dropped; the reader reports why.
    pub(crate) async fn send(&self, message: Vec<u8>) {
        let room = self.budget.take(message.len()).await;
        let _ = self.queue.send((message, room)).await;
    }
}
