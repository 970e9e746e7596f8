use jsonrpsee::core::server::{DisconnectError, MethodSink, SubscriptionSink};
use serde_json::value::RawValue;
use tokio::sync::mpsc;

const PLACES: usize = 64;
/// A message needs a free place for each of these that it has.
const PLACE_BYTES: usize = 512;

/// The queue of what a connection is about to write. What waits here has left the relay, and can be
/// neither merged nor dropped. So it takes many small messages, which then share a write, but a large
/// one only when it is nearly empty.
#[derive(Clone)]
pub(super) struct Outlet(mpsc::Sender<Box<RawValue>>);

impl Outlet {
    pub(super) fn new() -> (Self, mpsc::Receiver<Box<RawValue>>) {
        let (sender, outgoing) = mpsc::channel(PLACES);
        (Self(sender), outgoing)
    }

    pub(super) fn sink(&self) -> MethodSink {
        MethodSink::new(self.0.clone())
    }

    /// It is dropped if the client has gone.
    pub(super) async fn send(&self, reply: Box<RawValue>) {
        if let Some(place) = self.room_for(&reply).await {
            place.send(reply);
        }
    }

    /// Sends an event of the subscription that `sink` stands for.
    pub(super) async fn notify(
        &self,
        sink: &SubscriptionSink,
        event: Box<RawValue>,
    ) -> Result<(), DisconnectError> {
        if event.get().len() > PLACE_BYTES {
            self.room_for(&event).await;
        }
        sink.send(event).await
    }

    async fn room_for(&self, message: &RawValue) -> Option<mpsc::Permit<'_, Box<RawValue>>> {
        let places = message.get().len().div_ceil(PLACE_BYTES).clamp(1, PLACES - 1);
        self.0.reserve_many(places).await.ok()?.next()
    }
}
