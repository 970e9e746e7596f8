//! The turn loop.

use turnhouse_gate::audit::Durability;
use turnhouse_protocol::{BlockKind, Ending, ErrorCode, EventKind, ModelId, TurnError};
use turnhouse_tools::Workspace;

use crate::{Engine, Halt, History, Journal, Ledger, TurnSpec, budget::exceeded, prompt};

pub(crate) struct Turn<'a, J> {
    pub(crate) engine: &'a Engine,
    pub(crate) spec: &'a TurnSpec,
    pub(crate) journal: &'a J,
    pub(crate) model: &'a ModelId,
    pub(crate) workspace: Workspace,
    pub(crate) system: String,
    pub(crate) history: History,
    ledger: &'a mut Ledger,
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
    pub async fn stopped(&self, cancel: &tokio_util::sync::CancellationToken) -> Halt {
        tokio::select! {
            biased;
            () = cancel.cancelled() => Halt::Canceled,
            () = self.interrupt.cancelled() => Halt::interrupted(),
        }
    }
}

impl<'a, J: Journal> Turn<'a, J> {
    async fn run(mut self) -> Result<(), Halt> {
        let budget = self.spec.budget;
        self.record([EventKind::turn_started(), EventKind::user_message(self.spec.prompt.clone())])
            .await?;
        loop {
            let (reply, offer) = self.unless_stopped(self.ask_model()).await??;
            let calls: Vec<_> = (reply.content.iter())
                .filter_map(|block| match &block.kind {
                    BlockKind::ToolUse(call) => Some(call.clone()),
                    _ => None,
                })
                .collect();
            let reply_bytes = json_bytes(&reply.content);
            self.record([EventKind::assistant_message(self.model.clone(), reply)]).await?;
            if calls.is_empty() {
                return Ok(());
            }
            if self.ledger.rounds() >= budget.max_rounds {
                return Err(exceeded("max_rounds", budget.max_rounds).into());
            }
            self.spend_output(reply_bytes)?;

            let mut terminate = false;
            self.spent.round_output_bytes = 0;
            for call in calls {
                terminate |= self.dispatch(&offer, call).await?.terminate;
            }
            self.record(self.ledger.results()).await?;
            if terminate {
                return Ok(());
            }
        }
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
        let workspace = Workspace::open(&spec.cwd, &engine.private_paths).map_err(|error| {
            let message =
                format!("the session's folder {} cannot be opened: {error}", spec.cwd.display());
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
            spent: Spent::default(),
        })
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

pub(crate) fn json_bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
