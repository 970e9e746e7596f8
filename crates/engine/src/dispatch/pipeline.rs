//! The steps of a tool call, in order. Every call takes them: the model's, a script's, a sidecar's.

use std::{borrow::Cow, sync::atomic::Ordering};

use serde_json::{Value, json};
use tracing::{Instrument, debug_span};
use turnhouse_home::text;
use turnhouse_host::{AfterTool, BeforeTool, HookedTool};
use turnhouse_protocol::extension::ToolOutput;
use turnhouse_workspace::Ran;

use super::{
    admission::{self, Flaw},
    approval::{self, ApprovalOutcome, HookQuestion},
    call::PendingCall,
    execute, output, reflection,
};
use crate::{
    documents::with_documents_as_text,
    halt::Halt,
    tool::{Delegation, Footprint, Input, Registered},
};

const MAX_REMEMBERED_BYTES: usize = 500;

/// The result of one attempt.
struct Attempt {
    output: ToolOutput,
    /// Another input might work, and trying one can do no harm.
    is_correctable: bool,
}

/// Why an attempt ends before its last step.
enum Exit {
    /// The call does not run. `by` names who decided that, for the audit log.
    Refused {
        by: String,
        reason: String,
        is_correctable: bool,
    },
    Halted(Halt),
}

impl From<Halt> for Exit {
    fn from(halt: Halt) -> Self {
        Self::Halted(halt)
    }
}

fn refused(by: impl Into<String>, reason: impl Into<String>) -> Exit {
    Exit::Refused { by: by.into(), reason: reason.into(), is_correctable: false }
}

/// A refusal that someone chose, and that the turn's ending counts.
fn denied(call: &PendingCall<'_>, by: String, reason: String) -> Exit {
    call.turn().lineage.family.denials.fetch_add(1, Ordering::Relaxed);
    refused(by, reason)
}

/// Gives the call's one result. A refusal is a result too; an error halts the turn.
pub(super) async fn dispatch(
    call: &PendingCall<'_>,
    flaw: Option<Flaw>,
) -> Result<ToolOutput, Halt> {
    let span = call.begin_trace();
    let output = result_of(call, flaw).await?;
    span.end(output.is_error.then_some("tool_error"));
    Ok(output)
}

async fn result_of(call: &PendingCall<'_>, flaw: Option<Flaw>) -> Result<ToolOutput, Halt> {
    let tool = match admission::admit(call, flaw) {
        Ok(tool) => tool,
        Err(why) => return call.refuse(why.code(), why.to_string()).await,
    };
    let Attempt { mut output, is_correctable } =
        attempt(call, tool, call.request.input.clone()).await?;
    if is_correctable && let Some(input) = reflection::correct(call, tool.spec(), &output).await? {
        let note = format!("The call failed, and was made again with the input {}.", json!(input));
        output = output::with_note(attempt(call, tool, input).await?.output, &note);
    }
    if output.terminate {
        call.round.terminate(call.ticket);
    }
    Ok(output)
}

async fn attempt(call: &PendingCall<'_>, tool: &Registered, input: Input) -> Result<Attempt, Halt> {
    let steps = async {
        let input = check(call, tool, input)?;
        wait_for_place(call, tool, &input).await?;
        let (input, question) = run_hooks_before(call, tool, input).await?;
        claim(call, tool, &input).await?;
        let output = approve_and_run(call, tool, &input, question).await?;
        Ok(finish(call, tool, &input, output).await?)
    };
    match steps.await {
        Ok(attempt) => Ok(attempt),
        Err(Exit::Refused { by, reason, is_correctable }) => {
            Ok(Attempt { output: call.refuse(&by, reason).await?, is_correctable })
        }
        Err(Exit::Halted(halt)) => Err(halt),
    }
}

/// The input must match the tool's schema, and the tool's circuit breaker must be closed.
fn check(call: &PendingCall<'_>, tool: &Registered, mut input: Input) -> Result<Input, Exit> {
    // Rules and hooks' filters match its JSON, so the model must not choose the keys' order.
    input.sort_keys();
    admission::drop_placeholders(tool, &mut input);
    input.values_mut().for_each(Value::sort_all_objects);
    if let Some(reason) = admission::schema_problems(call, tool, &input) {
        return Err(Exit::Refused { by: "schema".into(), reason, is_correctable: true });
    }
    if let Some(pause) = call.services().health.open_for(&tool.definition.runtime_name) {
        let seconds = pause.as_secs() + 1;
        let reason =
            format!("This tool keeps breaking down, so it is not called for another {seconds} s.");
        return Err(refused("breaker", reason));
    }
    Ok(input)
}

/// Waits for the earlier calls that this one depends on, so that hooks see what those have done.
async fn wait_for_place(
    call: &PendingCall<'_>,
    tool: &Registered,
    input: &Input,
) -> Result<(), Exit> {
    let waited = async {
        // What its nested calls would touch is not known, so it cannot tell which calls it may pass.
        if tool.definition.delegation == Delegation::Sometimes {
            call.ticket.earlier_ones_started().await;
        }
        let is_final = || !call.services().host.may_change_input();
        call.ticket.clear(&footprint(call, tool, input), is_final).await;
    };
    call.guard(waited).instrument(debug_span!("schedule")).await?;
    if call.parent.is_some() && call.round.was_terminated_before(call.ticket) {
        return Err(refused(
            "terminate",
            "This call did not run: a tool has asked to end the turn.",
        ));
    }
    Ok(())
}

/// Gives the input as the hooks have left it, and a hook's question for the user.
async fn run_hooks_before(
    call: &PendingCall<'_>,
    tool: &Registered,
    input: Input,
) -> Result<(Input, Option<HookQuestion>), Exit> {
    let hooks = call.services().host.before_tool_call(hooked(tool), input.clone(), call.scope());
    match call.guard(hooks).await?.map_err(Halt::from)? {
        BeforeTool::Blocked { by, reason } => Err(denied(
            call,
            format!("hook:{by}"),
            format!("Tool call blocked by extension: {reason}"),
        )),
        BeforeTool::Proceed { input: changed, confirm } => {
            if changed != input
                && let Some(reason) = admission::schema_problems(call, tool, &changed)
            {
                return Err(refused("schema", format!("A hook changed the input. {reason}")));
            }
            Ok((changed, confirm.map(|(hook, text)| HookQuestion { hook, text })))
        }
    }
}

/// Claims what the final input touches, which a hook may have changed.
async fn claim(call: &PendingCall<'_>, tool: &Registered, input: &Input) -> Result<(), Exit> {
    if let Some(reason) = tool.tool.refusal(input, &call.turn().workspace) {
        let is_correctable = tool.definition.is_repeatable();
        return Err(Exit::Refused { by: "workspace".into(), reason, is_correctable });
    }
    Ok(call.guard(call.ticket.clear(&footprint(call, tool, input), || true)).await?)
}

/// Rules are about where a path really leads. Only a node knows its own links, and one here may have
/// changed during the approval. So a call that finds another target is approved again, once.
async fn approve_and_run(
    call: &PendingCall<'_>,
    tool: &Registered,
    input: &Input,
    question: Option<HookQuestion>,
) -> Result<ToolOutput, Exit> {
    let mut target = tool.target(input, &call.turn().workspace);
    for _ in 0..2 {
        let by = match approval::approve(call, tool, input, &target, question.as_ref()).await? {
            ApprovalOutcome::Allowed { by } => by,
            ApprovalOutcome::Denied { by, reason } => return Err(denied(call, by, reason)),
            // The reason may quote the file, so it goes past the hooks as any output does.
            ApprovalOutcome::Inapplicable { reason } => {
                return Ok(call.refuse("workspace", reason).await?);
            }
        };
        match execute::run(call, tool, input, &target, &by).await? {
            Ran::Done(output) => return Ok(output),
            Ran::Redirected(real) => target = real,
        }
    }
    Ok(ToolOutput::error("The call did not run: its path keeps changing."))
}

/// Shows the output to the hooks. Nothing of it has been stored or spilled before this.
async fn finish(
    call: &PendingCall<'_>,
    tool: &Registered,
    input: &Input,
    mut output: ToolOutput,
) -> Result<Attempt, Halt> {
    let is_correctable = output.is_error && call.is_repeatable(&tool.definition);
    call.guard(call.turn().read_documents(&mut output.content)).await?;
    let as_text = with_documents_as_text(&output.content);
    let display = output.display.as_ref();
    let hooks = call.services().host.after_tool_call(
        hooked(tool),
        input,
        (&as_text, output.is_error),
        display,
        call.scope(),
    );
    match call.guard(hooks).await? {
        kept @ (AfterTool::Keep | AfterTool::DropDisplay) => {
            if matches!(kept, AfterTool::DropDisplay) {
                output.display = None;
            }
            // A tool gets a PDF's text. So does the model if that is long, since text can be paged.
            if let Cow::Owned(as_text) = as_text
                && (call.parent.is_some() || as_text.text().len() > call.max_output_bytes)
            {
                output.content = as_text;
            }
        }
        AfterTool::Replace(text) => {
            output.content = text.into();
            // It could show what the hook took out.
            output.display = None;
        }
        AfterTool::Withhold(reason) => {
            let output =
                ToolOutput::error(format!("The call ran, but its output is withheld: {reason}"));
            return Ok(Attempt { output, is_correctable: false });
        }
    }
    if !output.is_error
        && tool.definition.is_remembered
        && call.services().config.load().record_calls
    {
        remember(call, tool, input).await?;
    }
    Ok(Attempt { output, is_correctable })
}

/// Its output is left out: that is where secrets are.
async fn remember(call: &PendingCall<'_>, tool: &Registered, input: &Input) -> Result<(), Halt> {
    let turn = call.turn();
    let whole = format!("{} {}", tool.spec().name, json!(input));
    let text = text::cut(&whole, MAX_REMEMBERED_BYTES).to_owned();
    Ok(turn.recorder.journal().remember_call(&turn.workspace.identity(), text).await?)
}

fn footprint(call: &PendingCall<'_>, tool: &Registered, input: &Input) -> Footprint {
    // A corrected input could touch anything, and later calls must not have gone ahead of it.
    if reflection::applies_to(call) && tool.definition.is_repeatable() {
        return Footprint::Exclusive;
    }
    tool.tool.footprint(input, &call.turn().workspace)
}

fn hooked(tool: &Registered) -> HookedTool<'_> {
    HookedTool { name: &tool.spec().name, runtime_name: &tool.definition.runtime_name }
}
