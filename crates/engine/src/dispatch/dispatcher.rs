//! The calls that a model makes.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tracing::Instrument;
use turnhouse_protocol::{EventKind, extension::Reply};

use super::{
    call::{DispatchParts, PendingCall, Round},
    config::ToolConfig,
    output::{self, RoundOutput},
    pipeline,
    seen::{Repetitions, Requested, SeenIds},
};
use crate::{
    halt::Halt,
    size::json_bytes,
    tool::{CallTree, ToolSet},
};

/// Runs a turn's tool calls, and stores exactly one result for each that it finishes. It owns what
/// the turn has seen of them: their ids, and which keep giving the same result.
pub(crate) struct Dispatcher<'a> {
    services: DispatchParts<'a>,
    ids: SeenIds,
    repetitions: Mutex<Repetitions>,
}

impl<'a> Dispatcher<'a> {
    pub(crate) fn new(services: DispatchParts<'a>) -> Self {
        Self { services, ids: SeenIds::default(), repetitions: Mutex::default() }
    }

    pub(crate) fn config(&self) -> Arc<ToolConfig> {
        self.services.config.load_full()
    }

    /// The reply's calls. One that repeats an id is given another, in the reply too.
    pub(crate) fn calls_of(&mut self, reply: &mut Reply) -> Vec<Requested> {
        self.ids.calls_of(reply)
    }

    /// Runs the calls, side by side where they are independent. Gives whether one asked to end the
    /// turn. `room_for_each` says how long each result may be if there are so many.
    pub(crate) async fn run_round(
        &self,
        tools: &ToolSet,
        calls: &[Requested],
        room_for_each: impl Fn(usize) -> usize,
    ) -> Result<bool, Halt> {
        let turn = self.services.turn;
        let budget = &turn.spec.budget;
        let allowed = turn.meter.take_tool_calls(calls.len());
        let max_output_bytes = room_for_each(allowed).min(budget.max_tool_output_bytes);
        let round = &Round::new(&self.services, tools);
        let output = &RoundOutput::new(budget.max_round_output_bytes);

        let dispatched = calls[..allowed].iter().map(|requested| {
            // Tickets are taken here, before any call runs, so that they are in the calls' order.
            let ticket = round.schedule.ticket(None);
            async move {
                let tree = CallTree::new(self.services.config.load().nested);
                let call =
                    PendingCall::new(&requested.call, &ticket, round, &tree, max_output_bytes);
                let answered = self.answer(&call, requested, output).instrument(call.span()).await;
                // Before the ticket is dropped, so that no later call gets in.
                answered.map_err(|halt| turn.stop.propagate(&call.stop, halt))
            }
        });
        join_all(dispatched).await.into_iter().collect::<Result<(), _>>()?;

        if let Some(failure) = round.failure.get() {
            return Err(failure.clone().into());
        }
        if allowed < calls.len() {
            return Err(budget.too_many_calls().into());
        }
        Ok(round.is_terminated())
    }

    /// Takes one call through the pipeline, and stores its result.
    async fn answer(
        &self,
        call: &PendingCall<'_>,
        requested: &Requested,
        round_output: &RoundOutput,
    ) -> Result<(), Halt> {
        let turn = self.services.turn;
        turn.stop.guard(call.ticket.front()).await?;
        let result = pipeline::dispatch(call, requested.flaw).await?;

        let repeats = self.repetitions.lock().count(call.request, &result);
        let result = output::bound(result, call.max_output_bytes, &turn.workspace).await;
        let mut result = round_output.admit(result);
        if let Some(warning) = repeats.warning() {
            result = output::with_note(result, &warning);
        }
        let bytes = json_bytes(&result.content);
        turn.recorder.record(EventKind::tool_finished(&call.id, result));
        turn.meter.add_output(bytes)?;
        Ok(repeats.check()?)
    }
}
