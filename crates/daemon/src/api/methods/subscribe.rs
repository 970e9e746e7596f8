//! `session.subscribe` and `daemon.subscribe`.

use std::sync::Arc;

use jsonrpsee::core::{SubscriptionResult, server::SubscriptionSink};
use serde_json::value::{RawValue, to_raw_value};
use turnhouse_protocol::{
    Event, EventKind,
    api::{
        DAEMON_EVENT, DAEMON_UNSUBSCRIBE, DaemonSubscribe, SESSION_EVENT, SESSION_UNSUBSCRIBE,
        SessionSubscribe,
    },
};
use turnhouse_sessions::{ActivityFeed, Approver, Role, SessionError, Subscription};

use crate::{
    api::{
        caller::Caller,
        error::ApiError,
        table::{Feed, RegisterResult, Table},
    },
    daemon::Daemon,
};

pub(super) fn register(table: &mut Table) -> RegisterResult {
    table.subscription(SESSION_EVENT, SESSION_UNSUBSCRIBE, subscribe)?;
    table.subscription(DAEMON_EVENT, DAEMON_UNSUBSCRIBE, watch)
}

struct SessionFeed {
    subscription: Subscription,
    role: Role,
    caller: Caller,
}

async fn subscribe(
    daemon: Arc<Daemon>,
    params: SessionSubscribe,
    caller: Caller,
) -> Result<SessionFeed, ApiError> {
    let after = params.after.unwrap_or(0);
    let role = role(params.approver, params.widen)?;
    let subscription = daemon.sessions.subscribe(&params.session_id.into(), after, role).await?;
    caller.take_role(role);
    Ok(SessionFeed { subscription, role, caller })
}

fn role(is_approver: bool, widens: bool) -> Result<Role, ApiError> {
    match (is_approver, widens) {
        (false, true) => Err(ApiError::Params("widen needs approver".into())),
        (false, false) => Ok(Role::Watcher),
        (true, false) => Ok(Role::Approver),
        (true, true) => Ok(Role::Widener),
    }
}

impl Feed for SessionFeed {
    async fn send_to(mut self, sink: SubscriptionSink) -> SubscriptionResult {
        let events = &mut self.subscription.events;
        loop {
            // A client that has closed its side still gets what its last requests caused.
            let is_last_pass = self.caller.finished.is_cancelled();
            while let Some(event) = events.take().await? {
                if self.role == Role::Approver && asks_to_widen(&event) {
                    continue;
                }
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

/// An approver takes every request that it is sent as its own to answer, so it is not sent these.
fn asks_to_widen(event: &RawValue) -> bool {
    let asks = |event: Event| matches!(event.kind, EventKind::ApprovalRequested(it) if it.widens);
    event.get().contains(r#""widens":true"#) && serde_json::from_str(event.get()).is_ok_and(asks)
}

struct DaemonFeed {
    activity: ActivityFeed,
    _approver: Option<Approver>,
    caller: Caller,
}

async fn watch(
    daemon: Arc<Daemon>,
    params: DaemonSubscribe,
    caller: Caller,
) -> Result<DaemonFeed, ApiError> {
    let role = role(params.approver, params.widen)?;
    // First, so that no request waits for this subscriber without its being told.
    let activity = daemon.sessions.watch();
    let approver = (role != Role::Watcher).then(|| {
        caller.take_role(role);
        daemon.sessions.add_approver(role)
    });
    Ok(DaemonFeed { activity, _approver: approver, caller })
}

impl Feed for DaemonFeed {
    async fn send_to(mut self, sink: SubscriptionSink) -> SubscriptionResult {
        loop {
            let event = tokio::select! {
                biased;
                () = sink.closed() => None,
                event = self.activity.next() => event,
                () = self.caller.finished.cancelled() => None,
            };
            let Some(event) = event else { return Ok(()) };
            self.caller.outlet.notify(&sink, to_raw_value(&event)?).await?;
        }
    }
}
