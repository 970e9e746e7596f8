//! The one path of every tool call: was it on offer, approval, audit, run, bound, record.

use std::time::Duration;

use tokio::time::timeout;
use turnhouse_gate::audit::{Decision, Durability, ToolRecord};
use turnhouse_home::text;
use turnhouse_host::{ExtensionTool, Fault, HostError};
use turnhouse_protocol::{
    Block, Content, EventKind, ToolUse,
    api::Approval,
    extension::{ToolCall, ToolOutput},
};

use crate::{
    Halt, Journal, Offer,
    budget::exceeded,
    offer::Tool,
    turn::{Turn, json_bytes},
};

pub(crate) struct Dispatched {
    pub(crate) terminate: bool,
}

struct Verdict<'a> {
    decided_by: &'static str,
    /// The tool to run, or what the model is told instead.
    allowed: Result<&'a Tool, String>,
}

impl<J: Journal> Turn<'_, J> {
    pub(crate) async fn dispatch(
        &mut self,
        offer: &Offer,
        call: ToolUse,
    ) -> Result<Dispatched, Halt> {
        self.spent.tool_calls += 1;
        if self.spent.tool_calls > self.spec.budget.max_tool_calls {
            return Err(exceeded("max_tool_calls", self.spec.budget.max_tool_calls).into());
        }
        let verdict = decide(offer, &call.name, self.spec.approval);
        self.unless_stopped(self.audit(&call, &verdict)).await??;
        self.record([EventKind::tool_started(&call.id, &call.name)]).await?;
        let output = match verdict.allowed {
            Ok(tool) => self.unless_stopped(self.run_tool(tool, &call)).await?,
            Err(reason) => ToolOutput::error(reason),
        };
        let (output, bytes) = self.bound(output);
        let terminate = output.terminate;
        self.record([EventKind::tool_finished(&call.id, output)]).await?;
        self.spend_output(bytes)?;
        Ok(Dispatched { terminate })
    }

    async fn audit(&self, call: &ToolUse, verdict: &Verdict<'_>) -> Result<(), Halt> {
        let record = ToolRecord {
            call_id: identifier(&call.id),
            session_id: self.spec.session_id.clone(),
            turn_id: self.spec.turn_id.clone(),
            name: identifier(&call.name),
            decision: if verdict.allowed.is_ok() { Decision::Allow } else { Decision::Deny },
            decided_by: verdict.decided_by.to_owned(),
        };
        let has_effects = verdict.allowed.as_ref().is_ok_and(|tool| !tool.spec().read_only);
        let durability = if has_effects { Durability::Synced } else { Durability::Written };
        Ok(self.engine.gate.record_tool(record, durability).await?)
    }

    async fn run_tool(&self, tool: &Tool, call: &ToolUse) -> ToolOutput {
        let budget = &self.spec.budget;
        let own_limit = tool.spec().timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let limit = own_limit.min(budget.tool_timeout);
        let finished = match tool {
            Tool::Workspace(tool, _) => {
                let input = call.input.clone();
                timeout(limit, tool.run(&self.workspace, input, budget.max_tool_output_bytes))
                    .await
                    .ok()
            }
            Tool::Extension(tool) => self
                .run_in_sidecar(tool, call, limit)
                .await
                .unwrap_or_else(|error| Some(failure(&error))),
        };
        finished.unwrap_or_else(|| {
            ToolOutput::error(format!(
                "The call timed out after {limit:?}, and its outcome is unknown."
            ))
        })
    }

    /// None if it timed out. Waiting for room in the sidecar does not count as time.
    async fn run_in_sidecar(
        &self,
        tool: &ExtensionTool,
        call: &ToolUse,
        limit: Duration,
    ) -> Result<Option<ToolOutput>, HostError> {
        let mut params = ToolCall::default();
        params.input.clone_from(&call.input);
        params.call_id.clone_from(&call.id);
        params.session_id = Some(self.spec.session_id.clone());
        params.caller.root_session_id.clone_from(&self.spec.session_id);
        params.cwd = self.workspace.path().to_owned();
        let (journal, call_id) = (self.journal.clone(), call.id.clone());
        let show_progress =
            move |message| journal.show(EventKind::tool_progress(&call_id, message));
        let slot = self.engine.host.reserve_tool(tool).await?;
        timeout(limit, slot.call(params, show_progress)).await.ok().transpose()
    }

    /// Cuts the output to size, and gives the bytes that it will take.
    fn bound(&mut self, mut output: ToolOutput) -> (ToolOutput, usize) {
        let budget = &self.spec.budget;
        let limit = budget.max_tool_output_bytes;
        let text = output.content.text();
        if text.len() > limit {
            let kept = text::cut(&text, limit);
            let kept = format!("{kept}\n[{} more bytes were cut.]", text.len() - kept.len());
            let images = output.content.blocks().iter().filter(|block| block.as_text().is_none());
            output.content = match images.cloned().collect::<Vec<_>>() {
                images if images.is_empty() => kept.into(),
                images => Content::from([vec![Block::text(kept)], images].concat()),
            };
        }
        output.display.take_if(|display| json_bytes(display) > limit);
        let mut bytes = json_bytes(&output.content);
        if self.spent.round_output_bytes + bytes > budget.max_round_output_bytes {
            output = ToolOutput::error(
                "The call ran, but this round's results are too large to hold its output.",
            );
            bytes = json_bytes(&output.content);
        }
        self.spent.round_output_bytes += bytes;
        (output, bytes)
    }
}

fn decide<'a>(offer: &'a Offer, name: &str, approval: Approval) -> Verdict<'a> {
    let (decided_by, allowed) = match (offer.find(name), approval) {
        (None, _) => (
            "not_offered",
            Err(match text::nearest(name, offer.names()) {
                Some(nearest) => {
                    format!("There is no tool named {name}. The nearest is {nearest}.")
                }
                None => format!("There is no tool named {name}. No tools are on offer."),
            }),
        ),
        (Some(tool), _) if tool.spec().read_only => ("read_only", Ok(tool)),
        (Some(tool), Approval::Auto) => ("mode:auto", Ok(tool)),
        (Some(_), Approval::ReadOnly) => (
            "mode:read_only",
            Err(format!("Denied: {name} is not read-only, and this session is.")),
        ),
        (Some(_), _) => (
            "no_approver",
            Err(format!(
                "Denied: {name} needs approval, and there is nobody to ask. \
             The user can allow it with `--approval auto`."
            )),
        ),
    };
    Verdict { decided_by, allowed }
}

fn failure(error: &HostError) -> ToolOutput {
    ToolOutput::error(match (error, error.detail()) {
        (HostError::Sidecar { fault: Fault::Reported(_), .. }, Some(detail)) => {
            format!("The tool failed: {detail}")
        }
        (HostError::Sidecar { fault: Fault::Died(_) | Fault::BadReply(_), .. }, _) => {
            format!("The call's outcome is unknown: {error}.")
        }
        _ => format!("The call did not run: {error}."),
    })
}

/// The model wrote this, and could have put the conversation in it. Only a plain name is audited.
fn identifier(written: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:".contains(c);
    if written.len() <= 64 && written.chars().all(is_plain) {
        written.to_owned()
    } else {
        "?".to_owned()
    }
}
