//! What is sent to the editor about one session.

use agent_client_protocol_schema::v1::{
    PermissionOption, RequestPermissionRequest, SessionId, SessionNotification, SessionUpdate,
    ToolCallUpdate,
};
use serde_json::json;
use turnhouse_rpc::{CallError, Peer, Pending};

/// A send fails only once the editor has gone, and then its turns are canceled anyway.
pub(super) struct Editor {
    pub(super) peer: Peer,
    pub(super) session_id: SessionId,
}

impl Editor {
    pub(super) async fn show(&self, updates: impl IntoIterator<Item = SessionUpdate>) {
        for update in updates {
            let params = SessionNotification::new(self.session_id.clone(), update);
            let _ = self.peer.notify("session/update", &params).await;
        }
    }

    pub(super) async fn ask(
        &self,
        call: ToolCallUpdate,
        options: Vec<PermissionOption>,
    ) -> Result<Pending, CallError> {
        let params = RequestPermissionRequest::new(self.session_id.clone(), call, options);
        self.peer.request(self.peer.new_id(), "session/request_permission", &params, None).await
    }

    pub(super) async fn withdraw(&self, request_id: u64) {
        let _ = self.peer.notify("$/cancel_request", &json!({"requestId": request_id})).await;
    }
}
