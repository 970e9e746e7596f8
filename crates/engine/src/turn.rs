//! The turn loop.

use std::{
    collections::HashSet,
    sync::{OnceLock, atomic::AtomicUsize},
};

use parking_lot::Mutex;
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use turnhouse_gate::audit::Durability;
use turnhouse_host::Scope;
use turnhouse_protocol::{Content, Ending, ErrorCode, EventKind, TurnError};
use turnhouse_tools::Workspace;

use crate::{
    Engine, Halt, History, Journal, Ledger, Lineage, Model, Task, TurnSpec,
    agents::Origin,
    budget::Spent,
    call::Answer,
    context::{Gauge, Size},
    dispatch::{Requested, Seen},
    library::Index,
    offer::Offer,
    prompt,
    schema::Mismatch,
    workflow::Report,
};

/// How often a reply that misses the output schema is asked for again.
const MAX_CORRECTIONS: u32 = 2;

type Notice = dyn Fn(&str, String) + Send + Sync;

/// Shared by the calls of a round, which run at the same time. No lock is held across a wait.
pub(crate) struct Turn<'a, J> {
    pub(crate) engine: &'a Engine,
    pub(crate) spec: &'a TurnSpec,
    pub(crate) journal: &'a J,
    pub(crate) workspace: Workspace,
    pub(crate) system: String,
    pub(crate) history: Mutex<History>,
    pub(crate) ledger: &'a Mutex<Ledger>,
    pub(crate) spent: Mutex<Spent>,
    pub(crate) seen: Mutex<Seen>,
    pub(crate) gauge: Mutex<Gauge>,
    pub(crate) fallbacks_taken: AtomicUsize,
    pub(crate) lineage: Lineage,
    /// Read once, so that the tools' descriptions stay as a provider has cached them.
    pub(crate) index: OnceLock<Index>,
    /// Set by a call that ends the turn, so that the others stop too.
    pub(crate) aborted: SetOnce<Halt>,
    deadline: Option<Instant>,
    notice: Box<Notice>,
}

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
        self.begin(prompt).await?;
        let mut prompts = [vec![prompt.clone()], self.steered(false).await?].concat();
        let mut corrections = 0;
        loop {
            let (offer, calls) = self.round(&prompts).await?;
            if !calls.is_empty() {
                self.spent.lock().check_another_round(&self.spec.budget)?;
                let terminate = self.dispatch_all(&offer, &calls).await?;
                prompts = self.journal.steering(terminate).await;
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
    async fn round(&self, prompts: &[Content]) -> Result<(Offer, Vec<Requested>), Halt> {
        let context = self.hooks_context(prompts).await?;
        let (Answer { mut reply, cost }, offer) = self.ask_model(&context).await?;
        let calls = self.seen.lock().calls_of(&mut reply);
        let (content, usage) = (Content::from(reply.content.clone()), reply.usage);
        let model = self.model().id.clone();
        let is_fallback = model != self.spec.model.id;
        self.record([EventKind::assistant_message(model, reply, cost, is_fallback)]).await?;
        self.unless_stopped(self.engine.host.on_message_complete(&content, self.scope())).await?;
        self.spent.lock().round(&self.spec.budget, usage, cost, json_bytes(&content))?;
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

    /// Adds the steering prompts to the history, and gives them.
    async fn steered(&self, is_ending: bool) -> Result<Vec<Content>, Halt> {
        let prompts = self.journal.steering(is_ending).await;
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

    async fn prepare(
        engine: &'a Engine,
        spec: &'a TurnSpec,
        journal: &'a J,
        ledger: &'a Mutex<Ledger>,
    ) -> Result<Self, Halt> {
        let deadline = spec.budget.turn_timeout.map(|timeout| Instant::now() + timeout);
        let mut history = journal.history().await?;
        let root = || Lineage::root(&spec.session_id, std::mem::take(&mut history.allowed));
        let lineage = spec.lineage.clone().unwrap_or_else(root);
        let workspace =
            Workspace::open(spec.workspace.clone(), &lineage.family.link).map_err(|error| {
                let message = format!(
                    "the session's folder {} cannot be opened: {error}",
                    spec.workspace.root.display()
                );
                TurnError::new(ErrorCode::WorkspaceUnavailable, message)
            })?;
        let system = match &spec.system {
            Some(system) => system.clone(),
            None => prompt::default_system_prompt(&workspace).await,
        };
        Ok(Self {
            engine,
            spec,
            journal,
            workspace,
            system,
            history: history.into(),
            ledger,
            spent: Spent::toward(lineage.family.total.clone()).into(),
            seen: Mutex::default(),
            gauge: Mutex::default(),
            fallbacks_taken: AtomicUsize::new(0),
            lineage,
            index: OnceLock::new(),
            aborted: SetOnce::new(),
            deadline,
            notice: once_each(journal.clone()),
        })
    }

    pub(crate) fn scope(&self) -> Scope<'_> {
        Scope {
            session_id: Some(&self.spec.session_id),
            workspace: self.workspace.local_path(),
            held: &self.lineage.held,
            notice: &*self.notice,
            ..Scope::NONE
        }
    }

    pub(crate) fn notice(&self, about: &Model, message: String) {
        (self.notice)(about.id.plugin(), message);
    }

    /// Never raced against a cancel: the ledger must see exactly what was stored.
    pub(crate) async fn record(
        &self,
        events: impl IntoIterator<Item = EventKind>,
    ) -> Result<(), Halt> {
        let events: Vec<_> = events.into_iter().collect();
        self.journal.record(&events).await?;
        for event in events {
            self.ledger.lock().observe(&event);
            self.history.lock().observe(event);
        }
        Ok(())
    }

    pub(crate) fn unless_stopped<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Halt>> {
        self.unless_stopped_or(&self.spec.cancel, work)
    }

    /// `stop` ends only a part of the turn, which sees that as a cancel. Stops are looked at first,
    /// so the turn's clock wins over a narrower one that has also run out.
    pub(crate) fn unless_stopped_or<T>(
        &self,
        stop: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Halt>> {
        // Nearly every wait is in here, so this keeps all of the turn's futures small.
        let work = Box::pin(work);
        async move {
            tokio::select! {
                biased;
                halt = self.engine.stopped(&self.spec.cancel) => Err(halt),
                () = self.expired() => Err(self.spec.budget.expiry().into()),
                halt = self.aborted.wait() => Err(halt.clone()),
                () = stop.cancelled() => Err(Halt::Canceled),
                done = work => Ok(done),
            }
        }
    }

    async fn expired(&self) {
        match self.deadline {
            Some(deadline) if deadline > Instant::now() => sleep_until(deadline).await,
            Some(_) => {}
            None => std::future::pending().await,
        }
    }

    /// Stops the rest of the turn too, unless only the part that `stop` ends was canceled.
    pub(crate) fn halt_with(&self, stop: &CancellationToken, halt: Halt) -> Halt {
        if !(stop.is_cancelled() && matches!(halt, Halt::Canceled)) {
            let _ = self.aborted.set(halt.clone());
        }
        halt
    }
}

fn invalid_output(Mismatch(problems): Mismatch) -> TurnError {
    let message = "the reply does not match output_schema; simplify it, or use a stronger model";
    let mut error = TurnError::new(ErrorCode::OutputInvalid, message);
    // It may name keys that the model wrote.
    error.detail = Some(problems);
    error
}

/// Shows each notice once a turn, however many rounds give it.
fn once_each(journal: impl Journal) -> Box<Notice> {
    let shown = Mutex::new(HashSet::new());
    Box::new(move |extension, message| {
        if shown.lock().insert(message.clone()) {
            journal.show(EventKind::notice(extension, message));
        }
    })
}

pub(crate) fn json_bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
