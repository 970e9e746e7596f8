//! `command.invoke`: a command that the user runs in an extension.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;
use turnhouse_gate::{Action, Gate};
use turnhouse_protocol::api::{CommandOutput, ExtensionInvoke, Invoked};
use turnhouse_rpc::Listener;

use super::slot::Slot;
use crate::{
    depth::nests_too_deep,
    discovery::Discovery,
    error::{Fault, HostError},
    supervisor::{registry::Registry, scope::Scope},
    synaps::v1::COMMAND_OUTPUT,
};

const METHOD: &str = "command.invoke";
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
    pub(crate) async fn invoke(&self, request: &ExtensionInvoke) -> Result<Invoked, HostError> {
        if !self.discovery.exists(&request.id) {
            return Err(HostError::NoExtension(request.id.clone()));
        }
        let collected = Arc::<Mutex<Invoked>>::default();
        let result = self.run(request, collected.clone()).await;
        let mut invoked = std::mem::take(&mut *collected.lock());
        match result {
            Ok(result) => invoked.result = result,
            Err(error) => invoked.error = Some(error.into()),
        }
        Ok(invoked)
    }

    async fn run(
        &self,
        request: &ExtensionInvoke,
        collected: Arc<Mutex<Invoked>>,
    ) -> Result<Value, HostError> {
        let scope = Scope { workspace: request.cwd.as_deref(), ..Scope::NONE };
        let sidecar = self.registry.sidecar(&request.id, None, scope).await?;
        let (slot, _) = Slot::acquire_or_follow(&self.registry, sidecar, scope).await?;
        let extension = slot.process.extension().clone();
        let request_id = format!("{:016x}", fastrand::u64(..));
        let params =
            json!({"command": request.command, "args": request.args, "request_id": request_id});
        let permit = self.gate.admit_command(&request.id).await?;
        let listener = collector(request_id, collected);
        let response = slot.request(permit, Action::Command, METHOD, &params, Some(listener));
        let response = timeout(TIMEOUT, response).await;
        let result: Value = response.map_err(|_| extension.fault(Fault::Slow(TIMEOUT), None))??;
        if nests_too_deep(&result) {
            Err(extension.fault(Fault::BadReply("is nested too deeply"), None))
        } else {
            Ok(result)
        }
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
