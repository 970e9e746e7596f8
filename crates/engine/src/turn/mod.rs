//! The turn loop.
//!
//! A turn spends most of its life waiting for a model, and its future is as large as its largest
//! step. So the steps that are larger than that wait are boxed.

mod recovery;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tracing::{Instrument, debug_span};
use turnhouse_host::{Answer, Host};
use turnhouse_protocol::{Content, ErrorCode, EventKind, TurnError};

use crate::{
    context::Context,
    dispatch::{Dispatcher, Requested},
    halt::Halt,
    model::ModelCaller,
    running::RunningTurn,
    schema::Mismatch,
    size::json_bytes,
    tool::ToolSet,
};

/// How often a reply that misses the output schema is asked for again.
const MAX_CORRECTIONS: u32 = 2;

/// What a turn is to do.
pub enum Task {
    /// Answer a prompt, with as many rounds of tool calls as that takes.
    Answer(Content),
    /// Summarise the whole history.
    Compact,
    /// Run something else in place of the loop, such as a workflow.
    Run(Box<dyn Procedure>),
}

/// A turn's work, where that is not a conversation with one model.
pub trait Procedure: Send + Sync {
    fn run<'a>(
        &'a self,
        turn: &'a RunningTurn,
        caller: &'a ModelCaller<'a>,
    ) -> BoxFuture<'a, Result<(), Halt>>;
}

/// Drives a turn's parts. It keeps no state of its own, and none of the parts knows of it.
pub(crate) struct TurnLoop<'a> {
    pub(crate) turn: &'a RunningTurn,
    pub(crate) host: &'a Host,
    pub(crate) caller: ModelCaller<'a>,
    pub(crate) context: Context<'a>,
    pub(crate) dispatcher: Dispatcher<'a>,
}

/// What is left to do after a round.
enum Next {
    /// Another round, with these prompts new to the model.
    Round(Vec<Content>),
    Done,
}

impl TurnLoop<'_> {
    pub(crate) async fn run(&mut self, task: Task) -> Result<(), Halt> {
        self.turn.recorder.record(EventKind::turn_started());
        match task {
            Task::Answer(prompt) => self.answer(prompt).await,
            Task::Compact => {
                let summary = Box::pin(self.context.compact_all(&self.caller)).await?;
                self.turn.recorder.set_text(summary);
                Ok(())
            }
            Task::Run(procedure) => procedure.run(self.turn, &self.caller).await,
        }
    }

    async fn answer(&mut self, prompt: Content) -> Result<(), Halt> {
        let mut prompts = vec![Box::pin(self.add_prompt(prompt)).await?];
        prompts.extend(self.add_steering(false).await);
        let mut corrections = 0;
        for number in 1_u64.. {
            let round = self.round(&prompts, &mut corrections);
            match round.instrument(debug_span!("round", number)).await? {
                Next::Round(new) => prompts = new,
                Next::Done => break,
            }
        }
        Ok(())
    }

    /// One reply, and then its tool calls. `prompts` are those that the model has not seen yet.
    async fn round(&mut self, prompts: &[Content], corrections: &mut u32) -> Result<Next, Halt> {
        let (tools, calls) = self.add_reply(prompts).await?;
        if !calls.is_empty() {
            // No call runs unless the model will get to see its result.
            self.turn.meter.check_another_round()?;
            return Box::pin(self.add_results(&tools, &calls)).await;
        }

        let prompts = match self.read_output() {
            Ok(()) => {
                let steered = self.add_steering(true).await;
                if steered.is_empty() {
                    return Ok(Next::Done);
                }
                self.turn.recorder.set_output(None);
                steered
            }
            Err(mismatch) if *corrections < MAX_CORRECTIONS => {
                *corrections += 1;
                self.context.record([EventKind::user_message(mismatch.to_string().into())]);
                Vec::new()
            }
            Err(mismatch) => return Err(invalid_output(mismatch)),
        };
        self.turn.meter.check_another_round()?;
        Ok(Next::Round(prompts))
    }

    /// Adds the turn's prompt to the history, and gives it with its PDFs read.
    async fn add_prompt(&mut self, mut prompt: Content) -> Result<Content, Halt> {
        let turn = self.turn;
        turn.stop.guard(turn.read_documents(&mut prompt)).await?;
        // A prompt that the gate or the budget refuses stays out, or a later turn would send it.
        // So does one that is too long, or the next turn would have to summarise it.
        if let Some(route) = self.caller.sole_route().await? {
            self.context.check_prompt(&self.caller, &route, &prompt)?;
        }
        let mut events = Vec::new();
        if self.context.history().is_empty() {
            let injected = turn.stop.guard(self.host.on_session_start(turn.scope())).await?;
            events.extend(injected.map(EventKind::injected));
        }
        events.push(EventKind::user_message(prompt.clone()));
        self.context.record(events);
        Ok(prompt)
    }

    /// Adds the model's next reply to the history. Gives its calls, and the tools that they may use.
    async fn add_reply(
        &mut self,
        prompts: &[Content],
    ) -> Result<(Arc<ToolSet>, Vec<Requested>), Halt> {
        let turn = self.turn;
        let mut additions = Vec::new();
        for prompt in prompts {
            additions
                .extend(turn.stop.guard(self.host.before_message(prompt, turn.scope())).await??);
        }
        let (Answer { mut reply, cost, .. }, tools) =
            recovery::ask(turn, &mut self.caller, &mut self.context, &additions).await?;

        let calls = self.dispatcher.calls_of(&mut reply);
        let content = Content::from(reply.content.clone());
        let usage = reply.usage;
        let model = self.caller.model().id.clone();
        let is_fallback = model != turn.spec.model.id;
        let message = EventKind::assistant_message(model, reply, None, is_fallback);
        self.context.record([message.costing(cost.clone()).in_window(self.context.window())]);
        turn.stop.guard(self.host.on_message_complete(&content, turn.scope())).await?;

        turn.meter.add_round();
        turn.meter.add_usage(usage, cost.as_ref())?;
        turn.meter.add_output(json_bytes(&content))?;
        Ok((tools, calls))
    }

    /// Runs the reply's calls, and adds their results to the history.
    async fn add_results(&mut self, tools: &ToolSet, calls: &[Requested]) -> Result<Next, Halt> {
        let room = |calls| self.context.room_for_each_result(calls);
        let asked_to_end = self.dispatcher.run_round(tools, calls, room).await?;
        let steered = self.take_steering(asked_to_end).await;
        // They go in the message with the results, so that the roles still alternate.
        self.context.record(self.turn.recorder.results(&steered));
        let config = self.dispatcher.config();
        let rules = &*config.rules_in(&self.turn.workspace).under(&self.turn.policy()?);
        let news = self.turn.briefing.news(self.turn, rules, &self.context.history().instructed);
        let news = self.turn.stop.guard(news).await?;
        self.context.record(news.into_iter().chain(self.turn.briefing.found_tools()));
        if asked_to_end && steered.is_empty() {
            self.read_output().map_err(invalid_output)?;
            return Ok(Next::Done);
        }
        Ok(Next::Round(steered))
    }

    /// Adds the prompts that clients have steered the turn with to the history, and gives them.
    async fn add_steering(&mut self, is_ending: bool) -> Vec<Content> {
        let prompts = self.take_steering(is_ending).await;
        self.context.record(prompts.iter().cloned().map(EventKind::user_message));
        prompts
    }

    /// These prompts are accepted already, so a cancel must not lose them.
    async fn take_steering(&self, is_ending: bool) -> Vec<Content> {
        let mut prompts = self.turn.recorder.journal().take_steering(is_ending).await;
        for prompt in &mut prompts {
            let _ = self.turn.stop.guard(self.turn.read_documents(prompt)).await;
        }
        prompts
    }

    /// Reads the last reply as the turn's structured output, if it is to have one.
    fn read_output(&self) -> Result<(), Mismatch> {
        let RunningTurn { spec, recorder, .. } = self.turn;
        if let Some(schema) = &spec.output_schema {
            recorder.set_output(Some(schema.read(&recorder.text())?));
        }
        Ok(())
    }
}

fn invalid_output(Mismatch(problems): Mismatch) -> Halt {
    let message = "the reply does not match output_schema; simplify it, or use a stronger model";
    let mut error = TurnError::new(ErrorCode::OutputInvalid, message);
    // They may name keys that the model wrote, which no error message does.
    error.detail = Some(problems);
    error.into()
}
