//! `tools/call`, with its progress and its cancel.

use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientRequest,
        ProgressToken, RequestId,
    },
    service::PeerRequestOptions,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use turnhouse_sdk::{Progress, protocol::extension::ToolCall};

use crate::{error::BridgeError, listener::Listener};

/// Further reports are dropped while the host is behind.
const WAITING_REPORTS: usize = 16;

/// Calls a tool, and passes on its progress. Dropping the future cancels the call at the server.
pub(crate) async fn call(
    server: &Peer<RoleClient>,
    listener: &Listener,
    call: ToolCall,
    progress: &Progress,
) -> Result<Value, BridgeError> {
    let params = CallToolRequestParams::new(call.name).with_arguments(call.input);
    let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
    let sent = server.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
    let (reporter, mut reports) = mpsc::channel(WAITING_REPORTS);
    let token = sent.progress_token.clone();
    listener.progress.lock().insert(token.clone(), reporter);
    let mut open = OpenCall { server, listener, token, unanswered: Some(sent.id.clone()) };

    let mut answer = std::pin::pin!(sent.await_response());
    let answer = loop {
        tokio::select! {
            biased;
            Some(report) = reports.recv() => progress.report(&report).await,
            answer = &mut answer => break answer,
        }
    };
    open.unanswered = None;
    if matches!(answer, Err(ServiceError::TransportClosed)) && server.is_transport_closed() {
        // The bridge is about to end, which is how the host learns that the outcome is unknown.
        return std::future::pending().await;
    }
    let result = json!(answer?);
    if result["resultType"] == "input_required" { Err(BridgeError::NeedsInput) } else { Ok(result) }
}

/// A call in flight. Dropping it stops its progress, and cancels it if it has no answer.
struct OpenCall<'a> {
    server: &'a Peer<RoleClient>,
    listener: &'a Listener,
    token: ProgressToken,
    unanswered: Option<RequestId>,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.listener.progress.lock().remove(&self.token);
        if let Some(id) = self.unanswered.take() {
            let server = self.server.clone();
            let notice = CancelledNotificationParam::new(Some(id), None);
            tokio::spawn(async move { server.notify_cancelled(notice).await });
        }
    }
}
