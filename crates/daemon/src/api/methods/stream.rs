//! `model.stream`: one call to a model, as a subscription.

use std::sync::Arc;

use jsonrpsee::core::{SubscriptionResult, server::SubscriptionSink};
use serde_json::value::to_raw_value;
use tokio_util::task::task_tracker::TaskTrackerToken;
use turnhouse_engine::Requester;
use turnhouse_protocol::{
    EventKind, Limits,
    api::{MODEL_EVENT, MODEL_UNSUBSCRIBE, ModelEnding, ModelEvent, ModelStream},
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

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.subscription(MODEL_EVENT, MODEL_UNSUBSCRIBE, accept)
}

struct ModelCall {
    daemon: Arc<Daemon>,
    asked: ModelStream,
    caller: Caller,
    requester: Requester,
    /// Makes a drain wait for the call.
    counted: TaskTrackerToken,
}

async fn accept(
    daemon: Arc<Daemon>,
    asked: ModelStream,
    caller: Caller,
) -> Result<ModelCall, ApiError> {
    validate::stream(&asked)?;
    let counted = daemon.turns.admit_work()?;
    let mut requester = caller.requester(asked.traceparent.as_deref(), None);
    requester.key = super::policy::key_of(&daemon, asked.token.as_ref())?.map(|(name, _)| name);
    Ok(ModelCall { daemon, asked, caller, requester, counted })
}

impl Feed for ModelCall {
    async fn send_to(self, sink: SubscriptionSink) -> SubscriptionResult {
        let Self { daemon, asked, caller, requester, counted } = self;
        let deltas = Arc::new(LiveFeed::new(daemon.config().daemon.relay_bytes));
        let called = async {
            let ending = call(&daemon, asked, requester, deltas.clone()).await;
            deltas.close();
            // A subscriber that reads nothing must not hold up the daemon's stop.
            drop(counted);
            Ok(ending)
        };
        let sent = async {
            let (ending, ()) = tokio::try_join!(called, forward(&deltas, &caller.outlet, &sink))?;
            Ok(caller
                .outlet
                .notify(&sink, to_raw_value(&ModelEvent::Finished(ending.into()))?)
                .await?)
        };
        tokio::select! {
            () = sink.closed() => Ok(()),
            () = caller.gone.cancelled() => Ok(()),
            sent = sent => sent,
        }
    }
}

async fn call(
    daemon: &Daemon,
    asked: ModelStream,
    requester: Requester,
    deltas: Arc<LiveFeed>,
) -> ModelEnding {
    let model = daemon.endpoints(asked.env.as_ref()).model(asked.model.clone());
    let budget = daemon.config().turn_budget(&Limits::default());
    daemon
        .engine
        .stream(&model, (asked, requester), &budget, move |event| deltas.show(&event))
        .await
}

/// It ends at `lagged`: the ending has the whole reply, so deltas after a gap would be of no use.
async fn forward(
    deltas: &LiveFeed,
    outlet: &Outlet,
    sink: &SubscriptionSink,
) -> SubscriptionResult {
    while let Some(event) = deltas.next().await {
        let event = match event {
            EventKind::TextDelta { text, .. } => ModelEvent::text_delta(text),
            EventKind::ThinkingDelta { text, .. } => ModelEvent::thinking_delta(text),
            EventKind::Lagged { .. } => {
                return Ok(sink.send(to_raw_value(&ModelEvent::lagged())?).await?);
            }
            _ => continue,
        };
        outlet.notify(sink, to_raw_value(&event)?).await?;
    }
    Ok(())
}
