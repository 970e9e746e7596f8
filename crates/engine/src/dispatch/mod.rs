//! The one path of every tool call: was it on offer, hooks, approval, audit, run, hooks, bound the
//! output, record.

use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::timeout;
use turnhouse_gate::audit::{Decision, Durability, ToolRecord};
use turnhouse_home::text;
use turnhouse_host::{AfterTool, BeforeTool, Fault, HookedTool, HostError, ToolSlot};
use turnhouse_protocol::{
    Block, Content, EventKind, ToolUse,
    api::Approval,
    extension::{ToolCall, ToolOutput},
};
use turnhouse_tools::WorkspaceTool;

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
    decided_by: String,
    /// The call to make, or what the model is told instead.
    allowed: Result<Allowed<'a>, String>,
}

struct Allowed<'a> {
    tool: &'a Tool,
    input: Map<String, Value>,
    runner: Runner,
}

/// What will run a call, with nothing left to wait for.
enum Runner {
    Workspace(WorkspaceTool),
    Sidecar(ToolSlot),
}

impl<J: Journal> Turn<'_, J> {
    pub(crate) async fn dispatch(
        &mut self,
        offer: &Offer,
        call: &ToolUse,
    ) -> Result<Dispatched, Halt> {
        self.spent.tool_calls += 1;
        if self.spent.tool_calls > self.spec.budget.max_tool_calls {
            return Err(exceeded("max_tool_calls", self.spec.budget.max_tool_calls).into());
        }
        let verdict = self.unless_stopped(self.decide(offer, call)).await??;
        self.unless_stopped(self.audit(call, &verdict)).await??;
        self.record([EventKind::tool_started(&call.id, &call.name)]).await?;
        let output = match verdict.allowed {
            Ok(allowed) => self.unless_stopped(self.execute(&call.id, allowed)).await?,
            Err(reason) => ToolOutput::error(reason),
        };
        let (output, bytes) = self.bound(output);
        let terminate = output.terminate;
        self.record([EventKind::tool_finished(&call.id, output)]).await?;
        self.spend_output(bytes)?;
        Ok(Dispatched { terminate })
    }

    async fn decide<'o>(&self, offer: &'o Offer, call: &ToolUse) -> Result<Verdict<'o>, Halt> {
        let (host, name) = (&self.engine.host, &call.name);
        let deny =
            |by: &str, reason| Ok(Verdict { decided_by: by.to_owned(), allowed: Err(reason) });
        let Some(tool) = offer.find(name) else {
            let hint = text::nearest(name, offer.names())
                .map(|nearest| format!("The nearest is {nearest}"));
            return deny(
                "not_offered",
                format!(
                    "There is no tool named {name}. {}.",
                    hint.as_deref().unwrap_or("No tools are on offer")
                ),
            );
        };
        let hooked = HookedTool { name: &tool.spec().name, runtime_name: &tool.runtime_name() };
        let input = match host.before_tool_call(hooked, call.input.clone(), self.scope()).await? {
            BeforeTool::Proceed { input, confirm: None } => input,
            BeforeTool::Proceed { confirm: Some((by, question)), .. } => {
                let reason = format!(
                    "Denied: {by} wants the user asked, and there is nobody to ask: {question}"
                );
                return deny(&format!("hook:{by}"), reason);
            }
            BeforeTool::Blocked { by, reason } => {
                return deny(
                    &format!("hook:{by}"),
                    format!("Tool call blocked by extension: {reason}"),
                );
            }
        };
        let decided_by = match self.spec.approval {
            _ if tool.spec().read_only => "read_only",
            Approval::Auto => "mode:auto",
            Approval::ReadOnly => {
                return deny(
                    "mode:read_only",
                    format!("Denied: {name} is not read-only, and this session is."),
                );
            }
            _ => {
                let reason = "needs approval, and there is nobody to ask. The user can allow it with `--approval auto`";
                return deny("no_approver", format!("Denied: {name} {reason}."));
            }
        };
        let runner = match tool {
            Tool::Workspace(tool, _) => Runner::Workspace(*tool),
            Tool::Extension(tool) => match host.reserve_tool(tool, self.scope()).await {
                Ok(slot) => Runner::Sidecar(slot),
                Err(error) => {
                    return deny("unavailable", format!("The call did not run: {error}."));
                }
            },
        };
        Ok(Verdict {
            decided_by: decided_by.to_owned(),
            allowed: Ok(Allowed { tool, input, runner }),
        })
    }

    async fn audit(&self, call: &ToolUse, verdict: &Verdict<'_>) -> Result<(), Halt> {
        let record = ToolRecord {
            call_id: identifier(&call.id),
            session_id: self.spec.session_id.clone(),
            turn_id: self.spec.turn_id.clone(),
            name: identifier(&call.name),
            decision: if verdict.allowed.is_ok() { Decision::Allow } else { Decision::Deny },
            decided_by: verdict.decided_by.clone(),
        };
        let has_effects =
            verdict.allowed.as_ref().is_ok_and(|allowed| !allowed.tool.spec().read_only);
        let durability = if has_effects { Durability::Synced } else { Durability::Written };
        Ok(self.engine.gate.record_tool(record, durability).await?)
    }

    async fn execute(
        &self,
        call_id: &str,
        Allowed { tool, input, runner }: Allowed<'_>,
    ) -> ToolOutput {
        let own_limit = tool.spec().timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let limit = own_limit.min(self.spec.budget.tool_timeout);
        let mut output = timeout(limit, self.run_tool(call_id, runner, input.clone()))
            .await
            .unwrap_or_else(|_| {
                ToolOutput::error(format!(
                    "The call timed out after {limit:?}, and its outcome is unknown."
                ))
            });
        let hooked = HookedTool { name: &tool.spec().name, runtime_name: &tool.runtime_name() };
        match self.engine.host.after_tool_call(hooked, &input, &output.content, self.scope()).await
        {
            AfterTool::Keep => {}
            // `display` could show what the hook took out.
            AfterTool::Replace(text) => (output.content, output.display) = (text.into(), None),
            AfterTool::Withhold(reason) => {
                output =
                    ToolOutput::error(format!("The call ran, but its output is withheld: {reason}"))
            }
        }
        output
    }

    async fn run_tool(
        &self,
        call_id: &str,
        runner: Runner,
        input: Map<String, Value>,
    ) -> ToolOutput {
        let slot = match runner {
            Runner::Workspace(tool) => {
                return tool
                    .run(&self.workspace, input, self.spec.budget.max_tool_output_bytes)
                    .await;
            }
            Runner::Sidecar(slot) => slot,
        };
        let mut params = ToolCall::default();
        (params.input, params.call_id) = (input, call_id.to_owned());
        params.session_id = Some(self.spec.session_id.clone());
        params.caller.root_session_id.clone_from(&self.spec.session_id);
        params.cwd = self.workspace.path().to_owned();
        let (journal, call_id) = (self.journal.clone(), call_id.to_owned());
        let show_progress =
            move |message| journal.show(EventKind::tool_progress(&call_id, message));
        slot.call(params, show_progress).await.unwrap_or_else(|error| failure(&error))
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

fn failure(error: &HostError) -> ToolOutput {
    ToolOutput::error(match (error, error.detail()) {
        (HostError::Sidecar { fault: Fault::Reported(_), .. }, Some(detail)) => {
            format!("The tool failed: {detail}")
        }
        (HostError::Sidecar { fault: Fault::RequestTooLarge(_), .. }, _) => {
            "The call did not run: its input is too large.".into()
        }
        _ => format!("The call's outcome is unknown: {error}."),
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
