//! `model.stream`: one call to a model, as a subscription.

use std::{collections::VecDeque, sync::Arc};

use jsonrpsee::{
    core::{
        SubscriptionResult,
        server::{Extensions, PendingSubscriptionSink, SubscriptionSink},
    },
    types::Params,
};
use parking_lot::Mutex;
use serde_json::value::to_raw_value;
use tokio::sync::Notify;
use tokio_util::task::task_tracker::TaskTrackerToken;
use turnhouse_host::Delta;
use turnhouse_protocol::api::{ModelEvent, ModelStream};

use super::{ApiError, methods::arguments, validate};
use crate::sessions::Sessions;

/// What an event takes in memory besides its text.
const EVENT_BYTES: usize = 64;

/// The deltas that wait for the subscriber, who never slows the provider.
#[derive(Default)]
struct Mailbox {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<ModelEvent>,
    bytes: usize,
    has_lagged: bool,
}

pub(super) async fn stream(
    params: Params<'static>,
    pending: PendingSubscriptionSink,
    sessions: Arc<Sessions>,
    extensions: Extensions,
) -> SubscriptionResult {
    let accepted = arguments::<ModelStream>(&params, extensions).and_then(|(asked, caller)| {
        validate::stream(&asked)?;
        Ok::<_, ApiError>((asked, caller, sessions.admit_work()?))
    });
    drop(params);
    let (asked, caller, counted) = match accepted {
        Ok(accepted) => accepted,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };
    let sink = pending.accept().await?;
    tokio::select! {
        () = sink.closed() => Ok(()),
        () = caller.gone.cancelled() => Ok(()),
        sent = call(&sessions, asked, counted, &sink) => sent,
    }
}

async fn call(
    sessions: &Sessions,
    asked: ModelStream,
    counted: TaskTrackerToken,
    sink: &SubscriptionSink,
) -> SubscriptionResult {
    let (mailbox, bound) = (Arc::new(Mailbox::default()), sessions.config().daemon.relay_bytes);
    let model = sessions.endpoints(asked.env.as_ref()).model(asked.model.clone());
    let (budget, shown) = (sessions.config().budget(&Default::default()), mailbox.clone());
    let call = async {
        let show = move |delta| shown.post(delta, bound);
        let ending = sessions.engine.stream(&model, asked, &budget, show).await;
        mailbox.queue.lock().events.push_back(ModelEvent::Finished(ending.into()));
        mailbox.changed.notify_one();
        // A subscriber that reads nothing must not hold up the daemon's stop.
        drop(counted);
    };
    tokio::join!(call, mailbox.forward(sink)).1
}

impl Mailbox {
    fn post(&self, delta: Delta, bound: usize) {
        let queue = &mut *self.queue.lock();
        let (Delta::Text(more) | Delta::Thinking(more)) = &delta else { return };
        queue.bytes += more.len();
        match (queue.events.back_mut(), delta) {
            _ if queue.has_lagged => {}
            _ if queue.bytes > bound => {
                queue.has_lagged = true;
                queue.events.push_back(ModelEvent::lagged());
            }
            (Some(ModelEvent::TextDelta { text, .. }), Delta::Text(more))
            | (Some(ModelEvent::ThinkingDelta { text, .. }), Delta::Thinking(more)) => {
                *text += &more
            }
            (_, Delta::Text(text)) => queue.push(ModelEvent::text_delta(text)),
            (_, Delta::Thinking(text)) => queue.push(ModelEvent::thinking_delta(text)),
            (_, Delta::Progress { .. }) => {}
        }
        self.changed.notify_one();
    }

    async fn forward(&self, sink: &SubscriptionSink) -> SubscriptionResult {
        loop {
            self.changed.notified().await;
            let events = {
                let queue = &mut *self.queue.lock();
                queue.bytes = 0;
                std::mem::take(&mut queue.events)
            };
            for event in events {
                sink.send(to_raw_value(&event)?).await?;
                if let ModelEvent::Finished(_) = event {
                    return Ok(());
                }
            }
        }
    }
}

impl Queue {
    fn push(&mut self, event: ModelEvent) {
        self.bytes += EVENT_BYTES;
        self.events.push_back(event);
    }
}
