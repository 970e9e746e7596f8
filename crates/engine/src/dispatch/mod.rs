//! The one path of every tool call. `dispatch` and `attempt` hold its steps, in order.

mod admission;
mod approval;
mod input;
mod nested;
mod output;
mod run;
mod schedule;
mod seen;

use std::{
    borrow::Cow,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use futures_util::future::join_all;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use turnhouse_gate::{
    ToolPermit, ToolScope,
    audit::{Decision, Durability, ToolRecord},
};
use turnhouse_host::{AfterTool, BeforeTool, HookedTool, Scope};
use turnhouse_protocol::{EventKind, ToolUse, TurnError, extension::ToolOutput};
use turnhouse_tools::Ran;

pub use self::nested::NestedLimits;
pub(crate) use self::seen::Seen;
use self::{
    admission::Flaw,
    approval::Verdict,
    nested::{Parent, Tree},
    schedule::{Schedule, Ticket},
};
use crate::{
    Halt, Journal,
    attachments::with_documents_as_text,
    offer::{Kind, Offer, Tool},
    turn::Turn,
};

type Input = Map<String, Value>;

const NOBODY: usize = usize::MAX;

/// A call that the model made.
pub(crate) struct Requested {
    call: ToolUse,
    flaw: Option<Flaw>,
}

/// What the calls of one round share with the calls that they make.
struct Round<'a> {
    offer: &'a Offer,
    schedule: Schedule,
    /// The number of the earliest call that has asked to end the turn, or else `NOBODY`.
    terminated_by: AtomicUsize,
    /// Ends the turn once each call has its result.
    failure: OnceLock<TurnError>,
}

/// A call on its way through.
struct Dispatch<'a> {
    call: &'a ToolUse,
    ticket: &'a Ticket<'a>,
    round: &'a Round<'a>,
    tree: &'a Tree,
    max_output_bytes: usize,
    /// None for a call of the model's.
    parent: Option<&'a Parent<'a>>,
    /// Withdraws this call, while the turn goes on.
    stop: CancellationToken,
    is_announced: AtomicBool,
    has_run: AtomicBool,
    has_children: AtomicBool,
}

struct Attempted {
    output: ToolOutput,
    /// Another input might work, and trying one can do no harm.
    is_correctable: bool,
}

impl<'a> Dispatch<'a> {
    fn new(
        call: &'a ToolUse,
        ticket: &'a Ticket<'a>,
        round: &'a Round<'a>,
        tree: &'a Tree,
        max_output_bytes: usize,
    ) -> Self {
        let (parent, stop) = (None, CancellationToken::new());
        let (is_announced, has_run, has_children) = Default::default();
        Self {
            call,
            ticket,
            round,
            tree,
            max_output_bytes,
            parent,
            stop,
            is_announced,
            has_run,
            has_children,
        }
    }

    /// What its children did is not undone, so only a promise of its own lets a parent run twice.
    fn is_repeatable(&self, tool: &Tool) -> bool {
        tool.is_repeatable() && (tool.spec.idempotent || !self.has_children.load(Relaxed))
    }
}

impl<J: Journal> Turn<'_, J> {
    /// Gives whether a tool asked to end the turn.
    pub(crate) async fn dispatch_all(
        &self,
        offer: &Offer,
        calls: &[Requested],
    ) -> Result<bool, Halt> {
        let budget = &self.spec.budget;
        let allowed = self.spent.lock().calls(budget, calls.len());
        let schedule = Schedule::new(
            budget.max_parallel_tools,
            self.engine.policy.load().nested.max_active.get(),
        );
        let round =
            &Round { offer, schedule, terminated_by: NOBODY.into(), failure: OnceLock::new() };
        let dispatched = calls[..allowed].iter().map(|requested| {
            let (ticket, tree) = (round.schedule.ticket(None), Tree::default());
            async move {
                let on =
                    Dispatch::new(&requested.call, &ticket, round, &tree, self.max_output_bytes());
                // Before the ticket is dropped, so that no later call gets in.
                self.answer_model(&on, requested.flaw)
                    .await
                    .map_err(|halt| self.halt_with(&on.stop, halt))
            }
        });
        join_all(dispatched).await.into_iter().collect::<Result<(), _>>()?;
        if let Some(failure) = round.failure.get() {
            Err(failure.clone().into())
        } else if allowed < calls.len() {
            Err(budget.too_many_calls().into())
        } else {
            Ok(round.terminated_by.load(Relaxed) != NOBODY)
        }
    }

    async fn answer_model(&self, on: &Dispatch<'_>, flaw: Option<Flaw>) -> Result<(), Halt> {
        self.unless_stopped(on.ticket.front()).await?;
        let mut output = self.dispatch(on, flaw).await?;
        let repeats = self.seen.lock().repeats(on.call, &output);
        output = self.bound(output, on.max_output_bytes).await;
        if let Some(warning) = repeats.warning() {
            output = output::with_note(output, &warning);
        }
        let bytes = crate::context::json_bytes(&output.content);
        self.record([EventKind::tool_finished(&on.call.id, output)]).await?;
        self.spent.lock().output(&self.spec.budget, bytes)?;
        Ok(repeats.check()?)
    }

    async fn dispatch(&self, on: &Dispatch<'_>, flaw: Option<Flaw>) -> Result<ToolOutput, Halt> {
        let tool = match self.admit(on, flaw) {
            Ok(tool) => tool,
            Err(refusal) => return self.refuse(on, refusal.code(), refusal.to_string()).await,
        };
        let first = self.attempt(on, tool, on.call.input.clone()).await?;
        let output = match self.correction(on, tool, &first).await? {
            Some(input) => {
                let note = format!(
                    "The call failed, and was made again with the input {}.",
                    Value::from(input.clone())
                );
                output::with_note(self.attempt(on, tool, input).await?.output, &note)
            }
            None => first.output,
        };
        if output.terminate {
            on.round.terminated_by.fetch_min(on.ticket.number(), Relaxed);
        }
        Ok(output)
    }

    async fn attempt(
        &self,
        on: &Dispatch<'_>,
        tool: &Tool,
        mut input: Input,
    ) -> Result<Attempted, Halt> {
        // Rules and hooks' filters match its JSON, so the model must not choose the keys' order.
        input.sort_keys();
        input.values_mut().for_each(Value::sort_all_objects);
        let (host, scope) = (&self.engine.host, self.scope_of(on));
        let hooked = HookedTool { name: &tool.spec.name, runtime_name: &tool.runtime_name };
        let is_final = |output| Attempted { output, is_correctable: false };
        if let Err(reason) = input::validate(tool, &input, scope) {
            return Ok(Attempted {
                output: self.refuse(on, "schema", reason).await?,
                is_correctable: true,
            });
        }
        if let Some(pause) = self.engine.health.open_for(&tool.runtime_name) {
            let reason = format!(
                "This tool keeps breaking down, so it is not called for another {} s.",
                pause.as_secs() + 1
            );
            return self.refuse(on, "breaker", reason).await.map(is_final);
        }

        // What its children would touch is not known, so it cannot tell which calls it may pass.
        if matches!(&tool.kind, Kind::Extension(extension) if extension.may_nest) {
            self.unless_stopped_or(&on.stop, on.ticket.earlier_ones_started()).await?;
        }
        let footprint = self.footprint(on, tool, &input);
        let clear = on.ticket.clear(&footprint, || !host.hooks_tool_calls());
        self.unless_stopped_or(&on.stop, clear).await?;
        if on.parent.is_some() && on.round.terminated_by.load(Relaxed) < on.ticket.number() {
            let reason = "This call did not run: a tool has asked to end the turn.";
            return self.refuse(on, "terminate", reason.into()).await.map(is_final);
        }
        let before = host.before_tool_call(hooked, input.clone(), scope);
        let (hooked_input, confirm) = match self.unless_stopped_or(&on.stop, before).await?? {
            BeforeTool::Proceed { input, confirm } => (input, confirm),
            BeforeTool::Blocked { by, reason } => {
                let reason = format!("Tool call blocked by extension: {reason}");
                return self.refuse(on, &format!("hook:{by}"), reason).await.map(is_final);
            }
        };
        if hooked_input != input
            && let Err(reason) = input::validate(tool, &hooked_input, scope)
        {
            let reason = format!("A hook changed the input. {reason}");
            return self.refuse(on, "schema", reason).await.map(is_final);
        }
        let input = &hooked_input;
        if let Kind::Workspace(kind) = tool.kind
            && let Some(reason) = self.workspace.refusal(kind, input)
        {
            let output = self.refuse(on, "workspace", reason).await?;
            return Ok(Attempted { output, is_correctable: tool.is_repeatable() });
        }
        let footprint = self.footprint(on, tool, input);
        self.unless_stopped_or(&on.stop, on.ticket.clear(&footprint, || true)).await?;

        let (mut target, mut was_redirected) = (self.target(tool, input), false);
        let mut output = loop {
            let decided_by = match self.approve(on, tool, input, &target, confirm.clone()).await? {
                Verdict::Allowed { by } => by,
                Verdict::Denied { by, reason } => {
                    return self.refuse(on, &by, reason).await.map(is_final);
                }
            };
            match self.run_with_retries(on, tool, input, &target, &decided_by).await? {
                Ran::Done(output) => break output,
                // Rules are about where a path really leads. Only a node knows its links, and one
                // here may have changed since the call was approved.
                Ran::Elsewhere(real) if !was_redirected => (target, was_redirected) = (real, true),
                Ran::Elsewhere(_) => {
                    break ToolOutput::error("The call did not run: its path keeps changing.");
                }
            }
        };

        let is_correctable = output.is_error && on.is_repeatable(tool);
        self.unless_stopped_or(&on.stop, self.read_documents(&mut output.content)).await?;
        let as_text = with_documents_as_text(&output.content);
        let after = host.after_tool_call(hooked, input, &as_text, output.display.as_ref(), scope);
        match self.unless_stopped_or(&on.stop, after).await? {
            // A tool gets a PDF's text. So does the model if that is long, since text can be paged.
            kept @ (AfterTool::Keep | AfterTool::DropDisplay) => {
                if matches!(kept, AfterTool::DropDisplay) {
                    output.display = None;
                }
                if let Cow::Owned(as_text) = as_text
                    && (on.parent.is_some() || as_text.text().len() > on.max_output_bytes)
                {
                    output.content = as_text;
                }
            }
            // `display` could show what the hook took out.
            AfterTool::Replace(text) => (output.content, output.display) = (text.into(), None),
            AfterTool::Withhold(reason) => {
                return Ok(is_final(ToolOutput::error(format!(
                    "The call ran, but its output is withheld: {reason}"
                ))));
            }
        }
        if self.engine.policy.load().record_calls
            && !output.is_error
            && !matches!(tool.kind, Kind::Memory(_))
        {
            self.remember_call(&tool.spec.name, input).await?;
        }
        Ok(Attempted { output, is_correctable })
    }

    async fn refuse(
        &self,
        on: &Dispatch<'_>,
        by: &str,
        reason: String,
    ) -> Result<ToolOutput, Halt> {
        let record = self.audit_record(on, Decision::Deny, by);
        let recorded = self.engine.gate.record_tool(record, Durability::Written);
        self.unless_stopped_or(&on.stop, recorded).await??;
        self.announce(on).await?;
        Ok(ToolOutput::error(reason))
    }

    async fn permit(
        &self,
        on: &Dispatch<'_>,
        by: &str,
        scope: ToolScope,
    ) -> Result<ToolPermit, Halt> {
        let record = self.audit_record(on, Decision::Allow, by);
        let admitted = self.engine.gate.admit_tool(record, scope);
        let permit = self.unless_stopped_or(&on.stop, admitted).await??;
        self.announce(on).await?;
        Ok(permit)
    }

    fn audit_record(&self, on: &Dispatch<'_>, decision: Decision, by: &str) -> ToolRecord {
        let ToolUse { id, name, .. } = on.call;
        ToolRecord {
            call_id: identifier(id),
            parent_id: self.parent_id(on).as_deref().map(identifier),
            session_id: self.spec.session_id.clone(),
            turn_id: self.spec.turn_id.clone(),
            name: identifier(name),
            runtime_name: on
                .round
                .offer
                .find(name)
                .filter(|tool| matches!(tool.kind, Kind::Extension(_)))
                .map(|tool| tool.runtime_name.clone()),
            decision,
            decided_by: by.to_owned(),
        }
    }

    /// Announces a call of the model's, once its decision is on record.
    async fn announce(&self, on: &Dispatch<'_>) -> Result<(), Halt> {
        let ToolUse { id, name, .. } = on.call;
        if on.parent.is_none() && !on.is_announced.swap(true, Relaxed) {
            self.record([EventKind::tool_started(id, name)]).await?;
        }
        Ok(())
    }

    /// The call that made this one, or that started the agent which did.
    fn parent_id(&self, on: &Dispatch<'_>) -> Option<String> {
        let nested = on.parent.map(|parent| parent.on.call.id.clone());
        nested.or_else(|| self.lineage.parent_call_id.clone())
    }

    fn scope_of<'a>(&'a self, on: &Dispatch<'a>) -> Scope<'a> {
        let scope = self.scope();
        Scope { held: on.parent.map_or(scope.held, |parent| &parent.held), ..scope }
    }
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
