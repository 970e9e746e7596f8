//! The messages that the bridge sends to the editor.

use std::sync::Arc;

use agent_client_protocol_schema::v1::{
    PermissionOption, RequestPermissionRequest, SessionId, SessionNotification, SessionUpdate,
    ToolCallUpdate,
};
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};
use tokio_util::sync::CancellationToken;

use crate::permission::chosen;

/// The sending half of the JSON-RPC link to the editor.
pub trait Transport: Send + Sync {
    /// Sends a notification. That fails only once the editor has gone, and then its turns are
    /// canceled anyway, so no failure is reported.
    fn notify(&self, method: &'static str, params: Box<RawValue>) -> BoxFuture<'_, ()>;

    /// Sends a request, and returns as soon as it is sent. `None` if it could not be.
    fn request(
        &self,
        method: &'static str,
        params: Box<RawValue>,
    ) -> BoxFuture<'_, Option<SentRequest>>;
}

/// A request that the editor has yet to answer.
pub struct SentRequest {
    /// Its JSON-RPC id, by which it can be withdrawn.
    pub id: u64,
    /// Its result, or `None` if the editor answered with an error or has gone.
    pub result: BoxFuture<'static, Option<Box<RawValue>>>,
}

/// The editor's view of one session.
pub(crate) struct Editor {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) session_id: SessionId,
}

impl Editor {
    pub(crate) async fn show(&self, updates: impl IntoIterator<Item = SessionUpdate>) {
        for update in updates {
            let params = SessionNotification::new(self.session_id.clone(), update);
            self.notify("session/update", params).await;
        }
    }

    pub(crate) async fn request_permission(
        &self,
        call: ToolCallUpdate,
        options: Vec<PermissionOption>,
    ) -> Option<SentRequest> {
        let params = RequestPermissionRequest::new(self.session_id.clone(), call, options);
        self.transport.request("session/request_permission", to_raw_value(&params).ok()?).await
    }

    /// Asks, and gives the id of the option that the user chooses. A cancel withdraws the question.
    pub(crate) async fn choose(
        &self,
        call: ToolCallUpdate,
        options: Vec<PermissionOption>,
        cancel: &CancellationToken,
    ) -> Option<String> {
        let sent = self.request_permission(call, options).await?;
        let answer = cancel.run_until_cancelled(sent.result).await;
        if answer.is_none() {
            self.withdraw(sent.id).await;
        }
        chosen(&answer??)
    }

    /// Tells the editor that a request needs no answer any more.
    pub(crate) async fn withdraw(&self, request_id: u64) {
        self.notify("$/cancel_request", json!({"requestId": request_id})).await;
    }

    async fn notify(&self, method: &'static str, params: impl Serialize) {
        if let Ok(params) = to_raw_value(&params) {
            self.transport.notify(method, params).await;
        }
    }
}
