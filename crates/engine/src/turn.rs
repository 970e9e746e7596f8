//! The turn loop.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use turnhouse_gate::audit::Durability;
use turnhouse_host::Scope;
use turnhouse_protocol::{Content, Ending, ErrorCode, EventKind, ModelId, TurnError};
use turnhouse_tools::Workspace;

use crate::{Engine, Halt, History, Journal, Ledger, TurnSpec, budget::exceeded, prompt};

type Notice = dyn Fn(&str, String) + Send + Sync;

pub(crate) struct Turn<'a, J> {
    pub(crate) engine: &'a Engine,
    pub(crate) spec: &'a TurnSpec,
    pub(crate) journal: &'a J,
    pub(crate) model: &'a ModelId,
    pub(crate) workspace: Workspace,
    pub(crate) system: String,
    pub(crate) history: History,
    ledger: &'a mut Ledger,
    notice: Box<Notice>,
    pub(crate) spent: Spent,
}

#[derive(Default)]
pub(crate) struct Spent {
    pub(crate) tool_calls: u64,
    pub(crate) round_output_bytes: usize,
    output_bytes: u64,
}

impl Engine {
    /// Runs a turn. The caller stores what is returned: the last events, then the ending.
    pub async fn run(&self, spec: &TurnSpec, journal: &impl Journal) -> (Vec<EventKind>, Ending) {
        let mut ledger = Ledger::default();
        let outcome =
            async { Turn::prepare(self, spec, journal, &mut ledger).await?.run().await }.await;
        if outcome.is_err() {
            // A call that was dropped has queued its outcome, which belongs before the ending.
            let _ = self.gate.flush(Durability::Written).await;
        }
        ledger.close(outcome)
    }

    /// Resolves when the turn must stop.
    pub async fn stopped(&self, cancel: &CancellationToken) -> Halt {
        tokio::select! {
            biased;
            () = cancel.cancelled() => Halt::Canceled,
            () = self.interrupt.cancelled() => Halt::interrupted(),
        }
    }
}

impl<'a, J: Journal> Turn<'a, J> {
    async fn run(mut self) -> Result<(), Halt> {
        let (budget, host) = (self.spec.budget, &self.engine.host);
        let mut context = self.begin().await?;
        loop {
            let (reply, offer) = self.unless_stopped(self.ask_model(context.take())).await??;
            let content = Content::from(reply.content.clone());
            self.record([EventKind::assistant_message(self.model.clone(), reply)]).await?;
            self.unless_stopped(host.on_message_complete(&content, self.scope())).await?;
            self.spend_output(json_bytes(&content))?;
            if content.tool_uses().next().is_none() {
                return Ok(());
            }
            if self.ledger.rounds() >= budget.max_rounds {
                return Err(exceeded("max_rounds", budget.max_rounds).into());
            }

            let mut terminate = false;
            self.spent.round_output_bytes = 0;
            for call in content.tool_uses() {
                terminate |= self.dispatch(&offer, call).await?.terminate;
            }
            self.record(self.ledger.results()).await?;
            if terminate {
                return Ok(());
            }
        }
    }

    /// Adds the prompt to the history, and gives what hooks add to it for the first request.
    async fn begin(&mut self) -> Result<Option<String>, Halt> {
        let (host, prompt) = (&self.engine.host, &self.spec.prompt);
        self.record([EventKind::turn_started()]).await?;
        // A prompt that the gate refuses stays out, or the next turn would send it after all.
        self.unless_stopped(self.route()).await??;
        let mut injected = None;
        if self.history.is_empty() {
            injected = self.unless_stopped(host.on_session_start(self.scope())).await?;
        }
        self.record(
            injected
                .map(EventKind::injected)
                .into_iter()
                .chain([EventKind::user_message(prompt.clone())]),
        )
        .await?;
        self.unless_stopped(host.before_message(prompt, self.scope())).await
    }

    async fn prepare(
        engine: &'a Engine,
        spec: &'a TurnSpec,
        journal: &'a J,
        ledger: &'a mut Ledger,
    ) -> Result<Self, Halt> {
        let model = spec.model.as_ref().ok_or_else(|| {
            let message = "no model is set; name one with -m, or as `model` in config.toml \
                           (`turnhouse models` lists them, and script:mock:default needs no set-up)";
            TurnError::new(ErrorCode::ModelUnknown, message)
        })?;
        let workspace =
            Workspace::open(&spec.cwd, engine.home.private_paths()).map_err(|error| {
                let message = format!(
                    "the session's folder {} cannot be opened: {error}",
                    spec.cwd.display()
                );
                TurnError::new(ErrorCode::WorkspaceUnavailable, message)
            })?;
        let system = match &spec.system {
            Some(system) => system.clone(),
            None => prompt::default_system_prompt(&workspace).await,
        };
        let history = journal.history().await?;
        Ok(Self {
            engine,
            spec,
            journal,
            model,
            workspace,
            system,
            history,
            ledger,
            notice: once_each(journal.clone()),
            spent: Spent::default(),
        })
    }

    pub(crate) fn scope(&self) -> Scope<'_> {
        Scope {
            session_id: Some(&self.spec.session_id),
            workspace: Some(self.workspace.path()),
            notice: &*self.notice,
        }
    }

    /// Never raced against a cancel: the ledger must see exactly what was stored.
    pub(crate) async fn record(
        &mut self,
        events: impl IntoIterator<Item = EventKind>,
    ) -> Result<(), Halt> {
        let events: Vec<_> = events.into_iter().collect();
        self.journal.record(&events).await?;
        for event in events {
            self.ledger.observe(&event);
            self.history.observe(event);
        }
        Ok(())
    }

    pub(crate) async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        tokio::select! {
            biased;
            halt = self.engine.stopped(&self.spec.cancel) => Err(halt),
            done = work => Ok(done),
        }
    }

    pub(crate) fn spend_output(&mut self, bytes: usize) -> Result<(), TurnError> {
        let limit = self.spec.budget.max_turn_output_bytes;
        self.spent.output_bytes += bytes as u64;
        if self.spent.output_bytes > limit {
            Err(exceeded("max_turn_output_bytes", limit))
        } else {
            Ok(())
        }
    }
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
