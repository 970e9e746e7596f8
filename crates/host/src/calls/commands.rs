//! What the user runs in an extension by name: a command, or a prompt.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;
use turnhouse_gate::{Action, Gate};
use turnhouse_protocol::{
    Method,
    api::{CommandOutput, ExtensionInvoke, Invoked},
    extension::{GetPrompt, InvokeCommand, PromptSpec, PromptText},
};
use turnhouse_rpc::Listener;

use super::slot::Slot;
use crate::{
    depth::nests_too_deep,
    discovery::Discovery,
    error::{Fault, HostError},
    supervisor::{registry::Registry, scope::Scope},
    synaps::v1::COMMAND_OUTPUT,
};

const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_EVENTS: usize = 1024;
const MAX_OUTPUT_BYTES: usize = 256 * 1024;

/// Runs extensions' commands, and collects what they print.
pub(crate) struct Commands {
    pub(crate) registry: Arc<Registry>,
    pub(crate) discovery: Discovery,
    pub(crate) gate: Arc<Gate>,
}

impl Commands {
    pub(crate) async fn invoke(
        &self,
        request: &ExtensionInvoke,
        scope: Scope<'_>,
    ) -> Result<Invoked, HostError> {
        if !self.discovery.exists(&request.id) {
            return Err(HostError::NoExtension(request.id.clone()));
        }
        let collected = Arc::<Mutex<Invoked>>::default();
        let result = self.run(request, collected.clone(), scope).await;
        let mut invoked = std::mem::take(&mut *collected.lock());
        match result {
            Ok(result) => invoked.result = result,
            Err(error) => invoked.error = Some(error.into()),
        }
        Ok(invoked)
    }

    /// Each extension's prompts. Unless it is to `start` them, it has only those of the extensions that have run.
    pub(crate) async fn prompts(&self, start: bool, scope: Scope<'_>) -> Vec<(String, PromptSpec)> {
        let of = async |id: String| {
            let trusted = self.registry.trusted(&id, None, scope).ok()?;
            let registration = if start {
                trusted.registration_soon(scope).await.ok()
            } else {
                trusted.known_registration()
            };
            Some(Vec::from_iter(
                registration?.prompts.iter().map(|prompt| (id.clone(), prompt.clone())),
            ))
        };
        let ids = self.registry.with_tools(scope).unwrap_or_default();
        join_all(ids.into_iter().map(of)).await.into_iter().flatten().flatten().collect()
    }

    pub(crate) async fn prompt(
        &self,
        id: &str,
        request: &GetPrompt,
        scope: Scope<'_>,
    ) -> Result<String, HostError> {
        self.send(id, request, None, scope).await.map(|prompt: PromptText| prompt.text)
    }

    async fn run(
        &self,
        request: &ExtensionInvoke,
        collected: Arc<Mutex<Invoked>>,
        scope: Scope<'_>,
    ) -> Result<Value, HostError> {
        let mut params = InvokeCommand::default();
        params.command.clone_from(&request.command);
        params.args.clone_from(&request.args);
        params.request_id = format!("{:016x}", fastrand::u64(..));
        let listener = collector(params.request_id.clone(), collected);
        let result = self.send(&request.id, &params, Some(listener), scope).await?;
        if nests_too_deep(&result) {
            let fault = Fault::BadReply("is nested too deeply");
            return Err(HostError::Sidecar { id: request.id.clone(), fault, detail: None });
        }
        Ok(result)
    }

    async fn send<M: Method>(
        &self,
        id: &str,
        params: &M,
        listener: Option<Listener>,
        scope: Scope<'_>,
    ) -> Result<M::Output, HostError> {
        let sidecar = self.registry.sidecar(id, None, scope).await?;
        let (slot, _) = Slot::acquire_or_follow(&self.registry, sidecar, scope).await?;
        let extension = slot.process.extension().clone();
        let permit = self.gate.admit_command(id).await?;
        let response =
            timeout(TIMEOUT, slot.request(permit, Action::Command, M::NAME, params, listener))
                .await;
        response.map_err(|_| extension.fault(Fault::Slow(TIMEOUT), None))?
    }
}

/// Adds the command's output to `collected`, up to the limits.
fn collector(request_id: String, collected: Arc<Mutex<Invoked>>) -> Listener {
    let mut bytes = 0;
    Box::new(move |method, params| {
        let Some(output) = read_output(method, params, &request_id) else { return };
        let mut collected = collected.lock();
        bytes += params.get().len();
        collected.truncated |= bytes > MAX_OUTPUT_BYTES || collected.output.len() == MAX_EVENTS;
        if !collected.truncated {
            collected.output.push(output);
        }
    })
}

fn read_output(method: &str, params: &RawValue, request_id: &str) -> Option<CommandOutput> {
    let params: Value = serde_json::from_str(params.get()).ok()?;
    let line = |kind, key: &str| Some(json!({"kind": kind, "content": params[key].as_str()?}));
    let event = match method {
        COMMAND_OUTPUT if params["request_id"] == request_id => {
            params.get("event").unwrap_or(&params).clone()
        }
        "task.start" => line("system", "label")?,
        "task.log" => line("system", "line")?,
        "task.done" => line("error", "error")?,
        _ => return None,
    };
    serde_json::from_value(event).ok().filter(|output: &CommandOutput| output.kind != "done")
}
