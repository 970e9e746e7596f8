//! `session.subscribe`.

use std::sync::Arc;

use jsonrpsee::core::{SubscriptionResult, server::SubscriptionSink};
use turnhouse_protocol::api::{SESSION_EVENT, SESSION_UNSUBSCRIBE, SessionSubscribe};
use turnhouse_sessions::{SessionError, Subscription};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{Feed, RegisterResult, Table},
    },
    daemon::Daemon,
};

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.subscription(SESSION_EVENT, SESSION_UNSUBSCRIBE, subscribe)
}

struct SessionFeed {
    subscription: Subscription,
    caller: Caller,
}

async fn subscribe(
    daemon: Arc<Daemon>,
    params: SessionSubscribe,
    caller: Caller,
) -> Result<SessionFeed, ApiError> {
    let after = params.after.unwrap_or(0);
    let subscription =
        daemon.sessions.subscribe(&params.session_id.into(), after, params.approver).await?;
    Ok(SessionFeed { subscription, caller })
}

impl Feed for SessionFeed {
    async fn send_to(mut self, sink: SubscriptionSink) -> SubscriptionResult {
        let events = &mut self.subscription.events;
        loop {
            // A client that has closed its side still gets what its last requests caused.
            let is_last_pass = self.caller.finished.is_cancelled();
            while let Some(event) = events.take().await? {
                if self.caller.outlet.notify(&sink, event).await.is_err() {
                    return Ok(());
                }
            }
            if is_last_pass {
                return Ok(());
            }
            events.let_a_burst_merge().await;
            tokio::select! {
                exists = events.wait() => if !exists {
                    return Err(SessionError::NoSession.into());
                },
                () = self.caller.finished.cancelled() => {}
                () = sink.closed() => return Ok(()),
            }
        }
    }
}
