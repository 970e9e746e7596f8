//! `command.invoke`: a command that the user runs in an extension.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;
use turnhouse_protocol::api::{CommandOutput, ExtensionInvoke, Invoked};
use turnhouse_rpc::Listener;

use crate::{Fault, Host, HostError, Scope, reply::nests_too_deep};

const METHOD: &str = "command.invoke";
const OUTPUT: &str = "command.output";
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_EVENTS: usize = 1024;
const MAX_OUTPUT_BYTES: usize = 256 * 1024;

pub(crate) fn is_output(method: &str) -> bool {
    method == OUTPUT || method.starts_with("task.")
}

impl Host {
    /// A failure is part of the result, beside whatever was printed before it.
    pub async fn invoke(&self, request: &ExtensionInvoke) -> Result<Invoked, HostError> {
        if !self.context.exists(&request.id) {
            return Err(HostError::NoExtension(request.id.clone()));
        }
        let collected = Arc::<Mutex<Invoked>>::default();
        let result = self.run_command(request, collected.clone()).await;
        let mut invoked = std::mem::take(&mut *collected.lock());
        match result {
            Ok(result) => invoked.result = result,
            Err(error) => invoked.error = Some(error.into()),
        }
        Ok(invoked)
    }

    async fn run_command(
        &self,
        request: &ExtensionInvoke,
        collected: Arc<Mutex<Invoked>>,
    ) -> Result<Value, HostError> {
        let scope = Scope { workspace: request.cwd.as_deref(), ..Scope::NONE };
        let (slot, _) = self.slot(self.sidecar(&request.id, None, scope).await?, scope).await?;
        let extension = slot.process.extension.clone();
        let request_id = format!("{:016x}", fastrand::u64(..));
        let params =
            json!({"command": request.command, "args": request.args, "request_id": request_id});
        let permit = self.context.gate.admit_command(&request.id).await?;
        let asked = timeout(
            TIMEOUT,
            slot.ask(permit, METHOD, &params, Some(collector(request_id, collected))),
        );
        let result: Value =
            asked.await.map_err(|_| extension.fault(Fault::Slow(TIMEOUT), None))??;
        if nests_too_deep(&result) {
            Err(extension.fault(Fault::BadReply("is nested too deeply"), None))
        } else {
            Ok(result)
        }
    }
}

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
        OUTPUT if params["request_id"] == request_id => {
            params.get("event").unwrap_or(&params).clone()
        }
        "task.start" => line("system", "label")?,
        "task.log" => line("system", "line")?,
        "task.done" => line("error", "error")?,
        _ => return None,
    };
    serde_json::from_value(event).ok().filter(|output: &CommandOutput| output.kind != "done")
}
