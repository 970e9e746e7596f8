//! The turn loop.

mod state;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use turnhouse_gate::audit::Durability;
use turnhouse_host::Answer;
use turnhouse_protocol::{Content, Ending, ErrorCode, EventKind, TurnError};

pub(crate) use self::state::Turn;
use crate::{
    Engine, Halt, Journal, Task, TurnSpec,
    agents::Origin,
    context::{Size, json_bytes},
    dispatch::Requested,
    offer::Offer,
    schema::Mismatch,
    workflow::Report,
};

/// How often a reply that misses the output schema is asked for again.
const MAX_CORRECTIONS: u32 = 2;

impl Engine {
    /// Runs a turn. The caller stores what is returned: the last events, then the ending.
    pub async fn run(&self, spec: &TurnSpec, journal: &impl Journal) -> (Vec<EventKind>, Ending) {
        let ledger = Mutex::default();
        let outcome =
            async { Turn::prepare(self, spec, journal, &ledger).await?.run().await }.await;
        if outcome.is_err() {
            // A call that was dropped has queued its outcome, which belongs before the ending.
            let _ = self.gate.flush(Durability::Written).await;
        }
        ledger.into_inner().close(outcome)
    }

    /// Resolves when the turn is canceled, or the daemon stops.
    pub async fn stopped(&self, cancel: &CancellationToken) -> Halt {
        tokio::select! {
            biased;
            () = cancel.cancelled() => Halt::Canceled,
            () = self.interrupt.cancelled() => Halt::interrupted(),
        }
    }
}

impl<'a, J: Journal> Turn<'a, J> {
    async fn run(self) -> Result<(), Halt> {
        let outcome = self.perform().await;
        if self.spec.lineage.is_none() {
            self.lineage.family.link.close().await;
        }
        outcome
    }

    async fn perform(&self) -> Result<(), Halt> {
        self.record([EventKind::turn_started()]).await?;
        match &self.spec.task {
            Task::Answer(prompt) => self.answer(prompt).await,
            Task::Staged(prompt, stages, models) => self.run_stages(prompt, stages, models).await,
            Task::Compact => {
                let route = self.route(&self.spec.model).await.map_err(|failure| failure.halt)?;
                let summary = self.compact_all(&route).await?;
                self.ledger.lock().ending.text = summary;
                Ok(())
            }
            Task::Workflow(run) => {
                let origin = Origin { call_id: None, held: &[], stop: &self.spec.cancel };
                let Report { text, outputs, error } = self.run_workflow(origin, run).await?;
                let ending = &mut self.ledger.lock().ending;
                (ending.text, ending.output) = (text, Some(outputs.into()));
                error.map_or(Ok(()), |error| Err(error.into()))
            }
        }
    }

    async fn answer(&self, prompt: &Content) -> Result<(), Halt> {
        let mut prompt = prompt.clone();
        self.unless_stopped(self.read_documents(&mut prompt)).await?;
        self.begin(&prompt).await?;
        let mut prompts = [vec![prompt], self.steered(false).await?].concat();
        let mut corrections = 0;
        loop {
            let (offer, calls) = self.round(&prompts).await?;
            if !calls.is_empty() {
                self.spent.lock().check_another_round(&self.spec.budget)?;
                let terminate = self.dispatch_all(&offer, &calls).await?;
                prompts = self.steering(terminate).await;
                // In the message with the results, so that the roles still alternate.
                let results = self.ledger.lock().results(&prompts);
                self.record(results).await?;
                if terminate && prompts.is_empty() {
                    return Ok(self.take_output().map_err(invalid_output)?);
                }
                continue;
            }
            match self.take_output() {
                Ok(()) => {
                    prompts = self.steered(true).await?;
                    if prompts.is_empty() {
                        return Ok(());
                    }
                    self.ledger.lock().ending.output = None;
                }
                Err(mismatch) if corrections < MAX_CORRECTIONS => {
                    (corrections, prompts) = (corrections + 1, Vec::new());
                    self.record([EventKind::user_message(mismatch.to_string().into())]).await?;
                }
                Err(mismatch) => return Err(invalid_output(mismatch).into()),
            }
            self.spent.lock().check_another_round(&self.spec.budget)?;
        }
    }

    /// Gets the model's next reply and stores it. `prompts` are those that are new to it.
    async fn round(&self, prompts: &[Content]) -> Result<(Arc<Offer>, Vec<Requested>), Halt> {
        let context = self.hooks_context(prompts).await?;
        let (Answer { mut reply, cost, .. }, offer) = self.ask_model(&context).await?;
        let calls = self.seen.lock().calls_of(&mut reply);
        let (content, usage) = (Content::from(reply.content.clone()), reply.usage);
        let model = self.model().id.clone();
        let is_fallback = model != self.spec.model.id;
        let message = EventKind::assistant_message(model, reply, None, is_fallback);
        self.record([message.costing(cost.clone())]).await?;
        self.unless_stopped(self.engine.host.on_message_complete(&content, self.scope())).await?;
        self.spent.lock().round(&self.spec.budget, usage, cost.as_ref(), json_bytes(&content))?;
        Ok((offer, calls))
    }

    /// Reads the last reply as the turn's output, if it is to have one.
    fn take_output(&self) -> Result<(), Mismatch> {
        let ending = &mut self.ledger.lock().ending;
        let output = self.spec.output_schema.as_ref().map(|schema| schema.read(&ending.text));
        ending.output = output.transpose()?;
        Ok(())
    }

    /// Adds the prompt to the history.
    async fn begin(&self, prompt: &Content) -> Result<(), Halt> {
        // A prompt that the gate refuses stays out, or the next turn would send it after all.
        // So does one that is too long, or the next turn would have to summarise it.
        if let Some(route) = self.sole_route(&self.spec.model).await? {
            self.check_prompt(&route, Size::of_content(prompt), Size::of(&self.system))?;
        }
        let mut injected = None;
        if self.history.lock().is_empty() {
            injected = self.unless_stopped(self.engine.host.on_session_start(self.scope())).await?;
        }
        let prompt = EventKind::user_message(prompt.clone());
        self.record(injected.map(EventKind::injected).into_iter().chain([prompt])).await
    }

    /// Takes the steering prompts. They are accepted already, so a cancel must not lose them.
    async fn steering(&self, is_ending: bool) -> Vec<Content> {
        let mut prompts = self.journal.steering(is_ending).await;
        for prompt in &mut prompts {
            let _ = self.unless_stopped(self.read_documents(prompt)).await;
        }
        prompts
    }

    /// Adds the steering prompts to the history, and gives them.
    async fn steered(&self, is_ending: bool) -> Result<Vec<Content>, Halt> {
        let prompts = self.steering(is_ending).await;
        if !prompts.is_empty() {
            self.record(prompts.iter().cloned().map(EventKind::user_message)).await?;
        }
        Ok(prompts)
    }

    /// What hooks add to new prompts, for the next request only.
    async fn hooks_context(&self, prompts: &[Content]) -> Result<Vec<String>, Halt> {
        let mut context = Vec::new();
        for prompt in prompts {
            context.extend(
                self.unless_stopped(self.engine.host.before_message(prompt, self.scope())).await?,
            );
        }
        Ok(context)
    }
}

fn invalid_output(Mismatch(problems): Mismatch) -> TurnError {
    let message = "the reply does not match output_schema; simplify it, or use a stronger model";
    let mut error = TurnError::new(ErrorCode::OutputInvalid, message);
    // It may name keys that the model wrote.
    error.detail = Some(problems);
    error
}
