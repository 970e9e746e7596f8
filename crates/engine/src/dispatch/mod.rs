//! The one path of every tool call. `dispatch` and `attempt` hold its steps, in order.

mod approval;
mod input;
mod output;
mod run;
mod schedule;
mod seen;

use futures_util::future::join_all;
use serde_json::{Map, Value};
use turnhouse_gate::audit::{Decision, Durability, ToolRecord};
use turnhouse_home::text;
use turnhouse_host::{AfterTool, BeforeTool, HookedTool};
use turnhouse_protocol::{EventKind, InputFault, ToolUse, extension::ToolOutput};

pub(crate) use self::seen::Seen;
use self::{
    approval::Verdict,
    schedule::{Schedule, Ticket},
};
use crate::{
    Halt, Journal,
    offer::{Kind, Offer, Tool},
    turn::Turn,
};

type Input = Map<String, Value>;

/// A call that the model made.
pub(crate) struct Requested {
    call: ToolUse,
    /// Its id was that of an earlier call in this turn.
    is_repeat: bool,
    fault: Option<InputFault>,
}

/// A call on its way through.
struct Dispatch<'a> {
    call: &'a ToolUse,
    ticket: &'a Ticket<'a>,
    has_started: bool,
}

struct Attempted {
    output: ToolOutput,
    /// Another input might work, and trying one can do no harm.
    is_correctable: bool,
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
        let schedule = Schedule::new(allowed, budget.max_parallel_tools);
        let dispatched =
            calls.iter().zip(schedule.tickets()).map(|(requested, ticket)| async move {
                // Before the ticket is dropped, so that no later call gets in.
                self.dispatch(offer, requested, &ticket)
                    .await
                    .inspect_err(|halt| drop(self.aborted.set(halt.clone())))
            });
        let terminates = join_all(dispatched).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        if allowed < calls.len() {
            Err(budget.too_many_calls().into())
        } else {
            Ok(terminates.contains(&true))
        }
    }

    async fn dispatch(
        &self,
        offer: &Offer,
        Requested { call, is_repeat, fault }: &Requested,
        ticket: &Ticket<'_>,
    ) -> Result<bool, Halt> {
        self.unless_stopped(ticket.front()).await?;
        let on = &mut Dispatch { call, ticket, has_started: false };
        let mut output = match offer.find(&call.name) {
            _ if *is_repeat => {
                self.refuse(
                    on,
                    "repeated_id",
                    "This call did not run: an earlier one had its id.".into(),
                )
                .await?
            }
            None => self.refuse(on, "not_offered", not_offered(offer, &call.name)).await?,
            Some(_) if let Some(fault) = fault => {
                self.refuse(on, "schema", unreadable(*fault).into()).await?
            }
            Some(tool) => {
                let first = self.attempt(on, tool, call.input.clone()).await?;
                match self.correction(tool, &call.input, &first).await? {
                    Some(input) => {
                        let note = format!(
                            "The call failed, and was made again with the input {}.",
                            Value::from(input.clone())
                        );
                        output::with_note(self.attempt(on, tool, input).await?.output, &note)
                    }
                    None => first.output,
                }
            }
        };
        let repeats = self.seen.lock().repeats(call, &output);
        output = self.bound(output).await;
        if let Some(warning) = repeats.warning() {
            output = output::with_note(output, &warning);
        }
        let (terminate, bytes) = (output.terminate, crate::turn::json_bytes(&output.content));
        self.record([EventKind::tool_finished(&call.id, output)]).await?;
        self.spent.lock().output(&self.spec.budget, bytes)?;
        repeats.check()?;
        Ok(terminate)
    }

    async fn attempt(
        &self,
        on: &mut Dispatch<'_>,
        tool: &Tool,
        input: Input,
    ) -> Result<Attempted, Halt> {
        let (host, hooked) = (
            &self.engine.host,
            HookedTool { name: &tool.spec.name, runtime_name: &tool.runtime_name },
        );
        let is_final = |output| Attempted { output, is_correctable: false };
        if let Err(reason) = input::validate(tool, &input, self.scope()) {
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

        self.unless_stopped(on.ticket.clear(&self.footprint(tool, &input))).await?;
        let (hooked_input, confirm) = match self
            .unless_stopped(host.before_tool_call(hooked, input.clone(), self.scope()))
            .await??
        {
            BeforeTool::Proceed { input, confirm } => (input, confirm),
            BeforeTool::Blocked { by, reason } => {
                return self
                    .refuse(
                        on,
                        &format!("hook:{by}"),
                        format!("Tool call blocked by extension: {reason}"),
                    )
                    .await
                    .map(is_final);
            }
        };
        if hooked_input != input
            && let Err(reason) = input::validate(tool, &hooked_input, self.scope())
        {
            return self
                .refuse(on, "schema", format!("A hook changed the input. {reason}"))
                .await
                .map(is_final);
        }
        let (input, footprint) = (&hooked_input, self.footprint(tool, &hooked_input));
        self.unless_stopped(on.ticket.clear(&footprint)).await?;

        let decided_by = match self.approve(on.call, tool, input, confirm).await? {
            Verdict::Allowed { by } => by,
            Verdict::Denied { by, reason } => {
                return self.refuse(on, &by, reason).await.map(is_final);
            }
        };
        let mut output = self.run_with_retries(on, tool, input, footprint, &decided_by).await?;

        let is_correctable = output.is_error && tool.is_repeatable();
        match self
            .unless_stopped(host.after_tool_call(hooked, input, &output.content, self.scope()))
            .await?
        {
            AfterTool::Keep => {}
            // `display` could show what the hook took out.
            AfterTool::Replace(text) => (output.content, output.display) = (text.into(), None),
            AfterTool::Withhold(reason) => {
                return Ok(is_final(ToolOutput::error(format!(
                    "The call ran, but its output is withheld: {reason}"
                ))));
            }
        }
        if self.engine.policy.record_calls
            && !output.is_error
            && !matches!(tool.kind, Kind::Memory(_))
        {
            self.remember_call(&tool.spec.name, input).await?;
        }
        Ok(Attempted { output, is_correctable })
    }

    async fn refuse(
        &self,
        on: &mut Dispatch<'_>,
        by: &str,
        reason: String,
    ) -> Result<ToolOutput, Halt> {
        self.audit(on, Decision::Deny, by, Durability::Written).await?;
        Ok(ToolOutput::error(reason))
    }

    /// Puts the decision on record, and then announces the call.
    async fn audit(
        &self,
        on: &mut Dispatch<'_>,
        decision: Decision,
        by: &str,
        durability: Durability,
    ) -> Result<(), Halt> {
        let ToolUse { id, name, .. } = on.call;
        let record = ToolRecord {
            call_id: identifier(id),
            session_id: self.spec.session_id.clone(),
            turn_id: self.spec.turn_id.clone(),
            name: identifier(name),
            decision,
            decided_by: by.to_owned(),
        };
        self.unless_stopped(self.engine.gate.record_tool(record, durability)).await??;
        if !std::mem::replace(&mut on.has_started, true) {
            self.record([EventKind::tool_started(id, name)]).await?;
        }
        Ok(())
    }
}

fn unreadable(fault: InputFault) -> &'static str {
    match fault {
        InputFault::Cut => {
            "This call did not run: the reply reached its token limit before the input was complete. Make the call again with a shorter input."
        }
        _ => "This call did not run: its input is not a valid JSON object. Make the call again.",
    }
}

fn not_offered(offer: &Offer, name: &str) -> String {
    match text::nearest(name, offer.names()) {
        Some(nearest) => format!("There is no tool named {name}. The nearest is {nearest}."),
        None => format!("There is no tool named {name}. No tools are on offer."),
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
