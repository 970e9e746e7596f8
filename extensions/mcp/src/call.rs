//! `tools/call`, with its progress, its questions and its cancel.

use std::time::Duration;

use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientRequest,
        ProgressToken, RequestId,
    },
    service::PeerRequestOptions,
};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};
use turnhouse_sdk::{Progress, protocol::extension::ToolCall};

use crate::{
    elicitation,
    error::BridgeError,
    listener::{Listener, Report, Watcher},
};

/// Further reports are dropped while the host is behind.
const WAITING_REPORTS: usize = 16;
const BETWEEN_ROUND_TRIPS: Duration = Duration::from_millis(250);

/// Calls a tool, and passes on its progress. Dropping the future cancels the call at the server.
pub(crate) async fn call(
    server: &Peer<RoleClient>,
    listener: &Listener,
    call: ToolCall,
    progress: &Progress,
) -> Result<Value, BridgeError> {
    let first = CallToolRequestParams::new(call.name).with_arguments(call.input);
    let mut params = first.clone();
    // The tool's time limit ends this, as it does any call that goes on for ever.
    loop {
        let result =
            round_trip(server, listener, params, &call.caller.root_session_id, progress).await?;
        if result["resultType"] != "input_required" {
            return Ok(result);
        }
        params = first.clone();
        params.request_state = result["requestState"].as_str().map(Into::into);
        for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
            if request["method"] != "elicitation/create" {
                return Err(BridgeError::NeedsInput);
            }
            let answer = elicitation::ask(&request["params"], progress).await;
            params.input_responses.get_or_insert_default().insert(key.clone(), answer);
        }
        // With no question, the server only asks to be called again with the state that it gave.
        if params.input_responses.is_none() && params.request_state.is_none() {
            return Err(BridgeError::NeedsInput);
        }
        sleep(BETWEEN_ROUND_TRIPS).await;
    }
}

async fn round_trip(
    server: &Peer<RoleClient>,
    listener: &Listener,
    params: CallToolRequestParams,
    session: &str,
    progress: &Progress,
) -> Result<Value, BridgeError> {
    let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
    let sent = server.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
    let (reporter, mut reports) = mpsc::channel(WAITING_REPORTS);
    let token = sent.progress_token.clone();
    listener.calls.lock().insert(token.clone(), Watcher { session: session.to_owned(), reporter });
    let mut open = OpenCall { server, listener, token, unanswered: Some(sent.id.clone()) };

    let mut answer = std::pin::pin!(sent.await_response());
    let answer = loop {
        tokio::select! {
            biased;
            Some(report) = reports.recv() => match report {
                Report::Progress(text) => progress.report(&text).await,
                Report::Question(params, reply) => tokio::select! {
                    said = elicitation::ask(&params, progress) => drop(reply.send(said)),
                    answer = &mut answer => break answer,
                },
            },
            answer = &mut answer => break answer,
        }
    };
    open.unanswered = None;
    if matches!(answer, Err(ServiceError::TransportClosed)) && server.is_transport_closed() {
        // The bridge is about to end, which is how the host learns that the outcome is unknown.
        return std::future::pending().await;
    }
    Ok(json!(answer?))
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
        self.listener.calls.lock().remove(&self.token);
        if let Some(id) = self.unanswered.take() {
            let server = self.server.clone();
            let notice = CancelledNotificationParam::new(Some(id), None);
            tokio::spawn(async move { server.notify_cancelled(notice).await });
        }
    }
}
