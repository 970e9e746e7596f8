//! Puts a turn's parts together.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_gate::Gate;
use turnhouse_home::{Durability, Home};
use turnhouse_host::{Delta, Host, HostError};
use turnhouse_protocol::{
    Message, TurnStatus,
    api::{ModelEnding, ModelStream},
};
use turnhouse_telemetry::{Parent, Span};
use turnhouse_workspace::session::ShellSessions;

use crate::{
    budget::TurnBudget,
    context::{Context, Rejections},
    dispatch::{DispatchParts, Dispatcher, Health, ToolConfig},
    documents,
    halt::Halt,
    history::History,
    journal::Journal,
    ledger::{Closing, Ledger},
    lone::{self, LoneCall, LoneRequest},
    model::{GatedProviders, ModelCaller, Providers, Witness},
    running::{RunningTurn, Surroundings},
    spec::TurnSpec,
    stop::Stop,
    tool::ToolSource,
    turn::{Task, TurnLoop},
};

const MAX_FILES_NAMED: usize = 100;
/// A turn ends without its list of files, if a node takes longer to give that.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);

/// Runs turns, any number at once. It owns what they all share: the config of tools, each tool's
/// health, and what servers have lately rejected.
pub struct Engine {
    host: Arc<Host>,
    providers: GatedProviders,
    config: ArcSwap<ToolConfig>,
    health: Health,
    rejections: Rejections,
    /// Where child processes get their temporary folders.
    scratch: PathBuf,
    shells: Arc<ShellSessions>,
    interrupt: CancellationToken,
}

impl Engine {
    /// `host` runs the hooks.
    pub fn new(
        gate: Arc<Gate>,
        host: Arc<Host>,
        providers: impl Providers + 'static,
        config: ToolConfig,
        home: &Home,
        shells: Arc<ShellSessions>,
    ) -> Self {
        Self {
            host: host.clone(),
            providers: GatedProviders {
                gate,
                host,
                providers: Box::new(providers),
                witness: Witness::new(home),
            },
            config: ArcSwap::from_pointee(config),
            health: Health::default(),
            rejections: Rejections::default(),
            scratch: home.scratch(),
            shells,
            interrupt: CancellationToken::new(),
        }
    }

    /// It holds from each turn's next tool call.
    pub fn set_tool_config(&self, config: ToolConfig) {
        self.config.store(config.into());
    }

    /// Whether a copy is kept of each request from now on.
    pub fn set_capture(&self, is_on: bool) {
        self.providers.witness.captures.store(is_on, std::sync::atomic::Ordering::Relaxed);
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    /// Canceling it ends every turn as `interrupted`.
    pub fn interrupt(&self) -> &CancellationToken {
        &self.interrupt
    }

    /// Gives each PDF in a history that a client has brought its text, as a prompt's is given.
    pub async fn read_documents(
        &self,
        messages: &mut [Message],
        budget: &TurnBudget,
    ) -> Vec<String> {
        documents::read_all(messages, budget.max_request_bytes, &self.scratch).await
    }

    /// Runs a turn. It never fails: how it went is in the closing, which the caller stores.
    pub async fn run(
        &self,
        spec: Box<TurnSpec>,
        task: Task,
        journal: Arc<dyn Journal>,
        tools: &dyn ToolSource,
    ) -> Closing {
        let above = spec.parent.as_ref().map_or(&spec.requester.trace, |lineage| &lineage.trace);
        let span = Span::turn(above, &spec.session_id, &spec.turn_id);
        let closing = match Box::pin(self.open(spec, journal, span.as_parent())).await {
            Ok((turn, history)) => {
                let outcome = self.assemble(&turn, history, tools).run(task).await;
                Box::pin(self.close(turn, outcome)).await
            }
            Err(halt) => Ledger::default().close(Err(halt)),
        };
        if closing.ending.status != TurnStatus::Canceled {
            span.end(closing.ending.error.as_ref().map(|error| error.code));
        }
        closing
    }

    /// A client's turn also says what it and its children have changed, and were denied.
    async fn close(&self, turn: Box<RunningTurn>, outcome: Result<(), Halt>) -> Closing {
        let RunningTurn { spec, lineage, workspace, recorder, .. } = *turn;
        let mut closing = recorder.close(outcome);
        if spec.parent.is_none() {
            let listed = timeout(LISTING_PATIENCE, workspace.changes_of_the_turn()).await;
            let ending = &mut closing.ending;
            ending.files = listed.unwrap_or_default().files;
            ending.more_files = ending.files.len().saturating_sub(MAX_FILES_NAMED) as u64;
            ending.files.truncate(MAX_FILES_NAMED);
            ending.denied_calls = lineage.family.denials.load(Ordering::Relaxed) as u64;
            let shell = self.shells.of(&spec.session_id);
            // Nobody vouches for a command that would outlive a lease.
            if spec.requester.lease.is_some() { shell.end().await } else { shell.end_turn().await }
        }
        closing
    }

    /// Makes one call for a client that runs its own loop. `show` is given the reply's live events,
    /// and must not wait. Dropping the future cancels the call.
    pub async fn stream(
        &self,
        call: &LoneCall,
        asked: ModelStream,
        show: impl Fn(Delta) + Clone + Send + 'static,
    ) -> ModelEnding {
        let made = async {
            let request = Box::pin(LoneRequest::read(asked, &call.budget, &self.scratch)).await;
            call.make(&self.providers, request, show).await
        };
        let ending = self.interrupt.run_until_cancelled(Box::pin(made)).await;
        // The call has happened either way. The log keeps its outcome until that can be written.
        let _ = self.providers.gate.flush(Durability::Written).await;
        ending.unwrap_or_else(|| lone::ending(Err(HostError::Stopping)))
    }

    /// An estimate, which is the one that budgets go by.
    pub async fn count_tokens(&self, asked: ModelStream, budget: &TurnBudget) -> u64 {
        LoneRequest::read(asked, budget, &self.scratch).await.input_tokens()
    }

    async fn open(
        &self,
        spec: Box<TurnSpec>,
        journal: Arc<dyn Journal>,
        trace: Parent,
    ) -> Result<(Box<RunningTurn>, History), Halt> {
        let requester = spec.parent.as_ref().map_or(&spec.requester, |it| &it.family.requester);
        let lease = requester.lease.clone();
        let stop = Stop::new(spec.cancel.clone(), self.interrupt.clone(), lease, &spec.budget);
        let mut history = journal.history().await?;
        let allowed = std::mem::take(&mut history.allowed);
        let around = Surroundings {
            gate: &self.providers.gate,
            host: &self.host,
            shells: &self.shells,
            config: &self.config.load_full(),
        };
        Ok((RunningTurn::open(*spec, journal, stop, allowed, trace, around).await?.into(), history))
    }

    fn assemble<'a>(
        &'a self,
        turn: &'a RunningTurn,
        history: History,
        tools: &'a dyn ToolSource,
    ) -> TurnLoop<'a> {
        let Self { host, providers, config, health, rejections, .. } = self;
        let TurnSpec { model, fallbacks, reflection, .. } = &turn.spec;
        let reflection = reflection.as_ref().map(|it| ModelCaller::new(providers, turn, it, &[]));
        let services =
            DispatchParts { turn, gate: &providers.gate, host, config, health, reflection };
        TurnLoop {
            turn,
            host,
            caller: ModelCaller::new(providers, turn, model, fallbacks),
            context: Context::new(turn, history, tools, host, rejections),
            dispatcher: Dispatcher::new(services),
        }
    }
}
