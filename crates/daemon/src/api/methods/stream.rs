//! `model.stream`: one call to a model, as a subscription. Also `model.count_tokens`.

use std::sync::Arc;

use jsonrpsee::core::{SubscriptionResult, server::SubscriptionSink};
use serde_json::value::to_raw_value;
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;
use turnhouse_engine::LoneCall;
use turnhouse_host::Delta;
use turnhouse_protocol::{
    EventKind, Limits,
    api::{MODEL_EVENT, MODEL_UNSUBSCRIBE, ModelCountTokens, ModelEvent, ModelStream, TokenCount},
};
use turnhouse_sessions::LiveFeed;

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        outlet::Outlet,
        table::{Feed, RegisterResult, Table},
        validate,
    },
    daemon::Daemon,
};

/// Raw events can be neither merged nor dropped. What bounds them is `max_response_bytes`, which
/// ends a call long before it has sent this many.
const MAX_RAW_EVENTS: usize = 1 << 28;

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.method(count_tokens)?;
    table.subscription(MODEL_EVENT, MODEL_UNSUBSCRIBE, accept)
}

struct ModelCall {
    daemon: Arc<Daemon>,
    call: Box<LoneCall>,
    asked: ModelStream,
    caller: Caller,
    /// Makes a drain wait for the call.
    counted: TaskTrackerToken,
}

/// Where a call's events go.
struct Subscriber<'a> {
    outlet: &'a Outlet,
    sink: &'a SubscriptionSink,
    /// It waits for the next event, so that the two share a write.
    started: Option<ModelEvent>,
}

async fn count_tokens(
    daemon: Arc<Daemon>,
    ModelCountTokens(asked): ModelCountTokens,
    caller: Caller,
) -> Result<TokenCount, ApiError> {
    validate::stream(&asked)?;
    super::policy::key_of(&daemon, asked.token.as_ref())?;
    let budget = daemon.config().turn_budget(&Limits::default());
    let mut count = TokenCount::default();
    count.input_tokens = caller.wait(daemon.engine.count_tokens(asked, &budget)).await?;
    Ok(count)
}

async fn accept(
    daemon: Arc<Daemon>,
    mut asked: ModelStream,
    caller: Caller,
) -> Result<Box<ModelCall>, ApiError> {
    validate::stream(&asked)?;
    let counted = daemon.turns.admit_work()?;
    let mut requester = caller.requester(asked.traceparent.as_deref(), None);
    requester.key = super::policy::key_of(&daemon, asked.token.as_ref())?.map(|(name, _)| name);
    let env = asked.env.take().map(Arc::new).or_else(|| caller.env.load_full());
    let model = daemon.endpoints(env.as_deref()).model(asked.model.clone());
    let budget = daemon.config().turn_budget(&Limits::default());
    let call = LoneCall::new(model, requester, env, budget).into();
    Ok(Box::new(ModelCall { daemon, call, asked, caller, counted }))
}

impl Feed for Box<ModelCall> {
    async fn send_to(self, sink: SubscriptionSink) -> SubscriptionResult {
        let ModelCall { daemon, call, asked, caller, counted } = *self;
        let started = asked.controls.as_ref().map(|_| ModelEvent::started(call.id().to_owned()));
        let mut subscriber = Subscriber { outlet: &caller.outlet, sink: &sink, started };
        let deltas = Arc::new(LiveFeed::new(daemon.config().daemon.relay_bytes));
        let (raw, mut raw_events) =
            asked.original.as_ref().map(|_| mpsc::channel(MAX_RAW_EVENTS)).unzip();
        let show = {
            let deltas = deltas.clone();
            move |delta| match (delta, &raw) {
                (Delta::Text(text), _) => deltas.show(&EventKind::text_delta(text)),
                (Delta::Thinking(text), _) => deltas.show(&EventKind::thinking_delta(text)),
                (Delta::Raw(data), Some(raw)) => drop(raw.try_send(data)),
                _ => {}
            }
        };
        let called = Box::pin(async {
            let ending = daemon.engine.stream(&call, asked, show).await;
            deltas.close();
            // A subscriber that reads nothing must not hold up the daemon's stop.
            drop(counted);
            Ok(Box::new(ending))
        });
        let sent = async {
            let (ending, ()) =
                tokio::try_join!(called, subscriber.relay(&deltas, &mut raw_events))?;
            subscriber.send(ModelEvent::Finished(ending)).await
        };
        tokio::select! {
            () = sink.closed() => Ok(()),
            () = caller.gone.cancelled() => Ok(()),
            sent = sent => sent,
        }
    }
}

impl Subscriber<'_> {
    /// It ends at `lagged`: the ending has the whole reply, so deltas after a gap would be of no use.
    async fn relay(
        &mut self,
        deltas: &LiveFeed,
        raw_events: &mut Option<mpsc::Receiver<String>>,
    ) -> SubscriptionResult {
        loop {
            let event = tokio::select! {
                biased;
                Some(data) = async { raw_events.as_mut()?.recv().await } => ModelEvent::raw(data),
                delta = deltas.next() => match delta {
                    Some(EventKind::TextDelta { text, .. }) => ModelEvent::text_delta(text),
                    Some(EventKind::ThinkingDelta { text, .. }) => ModelEvent::thinking_delta(text),
                    Some(_) => return self.send(ModelEvent::lagged()).await,
                    // `recv` may also have paused only to let other tasks run.
                    None => match raw_events.as_mut().map(mpsc::Receiver::try_recv) {
                        Some(Ok(data)) => ModelEvent::raw(data),
                        _ => return Ok(()),
                    },
                },
            };
            self.send(event).await?;
        }
    }

    async fn send(&mut self, event: ModelEvent) -> SubscriptionResult {
        for event in self.started.take().into_iter().chain([event]) {
            self.outlet.notify(self.sink, to_raw_value(&event)?).await?;
        }
        Ok(())
    }
}
