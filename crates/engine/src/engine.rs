//! Puts a turn's parts together.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_gate::{Gate, Refusal, audit::Intent};
use turnhouse_home::{Durability, Home};
use turnhouse_host::{Answer, Host, HostError, Scope, ShownTools};
use turnhouse_protocol::{
    EventKind, Message, TurnStatus,
    api::{ModelEnding, ModelStream, Period},
    extension::{ErrorData, ErrorKind},
};
use turnhouse_telemetry::{Parent, Span};
use turnhouse_workspace::session::ShellSessions;

use crate::{
    budget::TurnBudget,
    context::{Context, Exclusion, Rejections, adapt, request},
    dispatch::{DispatchParts, Dispatcher, Health, ToolConfig},
    documents,
    halt::Halt,
    history::History,
    journal::Journal,
    ledger::{Closing, Ledger},
    model::{GatedProviders, ModelCaller, Outgoing, Providers, Witness},
    requester::Requester,
    running::{RunningTurn, Surroundings},
    spec::{Model, TurnSpec},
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
        let mut notices = Vec::new();
        for message in messages {
            notices.extend(
                documents::read(&mut message.content, budget.max_request_bytes, &self.scratch)
                    .await,
            );
        }
        notices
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
            self.shells.of(&spec.session_id).end_turn().await;
        }
        closing
    }

    /// Makes one call for a client that runs its own loop. `show` is given the reply's live events,
    /// and must not wait. Dropping the future cancels the call.
    pub async fn stream(
        &self,
        model: &Model,
        (asked, requester): (ModelStream, Requester),
        budget: &TurnBudget,
        show: impl Fn(EventKind) + Clone + Send + 'static,
    ) -> ModelEnding {
        let mut ending = ModelEnding::default();
        let answered =
            self.interrupt.run_until_cancelled(self.call(model, (asked, requester), budget, show));
        let answered = answered.await.unwrap_or(Err(HostError::Stopping));
        // The call has happened either way. The log keeps its outcome until that can be written.
        let _ = self.providers.gate.flush(Durability::Written).await;
        let error = match answered {
            Ok(Answer { reply, cost, discarded }) => {
                ending.content = reply.content;
                ending.stop_reason = reply.stop_reason;
                ending.usage = reply.usage;
                ending.cost = cost.as_ref().map(|cost| cost.amount);
                ending.currency = cost.and_then(|cost| cost.currency);
                ending.notices = reply.notices;
                discarded
            }
            Err(error) => Some(error),
        };
        ending.reported = error.as_ref().and_then(reported);
        ending.error = error.map(Into::into);
        ending
    }

    async fn open(
        &self,
        spec: Box<TurnSpec>,
        journal: Arc<dyn Journal>,
        trace: Parent,
    ) -> Result<(Box<RunningTurn>, History), Halt> {
        let stop = Stop::new(spec.cancel.clone(), self.interrupt.clone(), &spec.budget);
        let mut history = journal.history().await?;
        let allowed = std::mem::take(&mut history.allowed);
        let around =
            Surroundings { gate: &self.providers.gate, host: &self.host, shells: &self.shells };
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

    /// The reply has the notices on what was taken out of the request.
    async fn call(
        &self,
        model: &Model,
        (asked, requester): (ModelStream, Requester),
        budget: &TurnBudget,
        show: impl Fn(EventKind) + Clone + Send + 'static,
    ) -> Result<Answer, HostError> {
        let sampling = asked.sampling.unwrap_or_default();
        let mut whole = request::new(&asked.system, sampling, asked.effort, asked.output_schema);
        let mut notices = Vec::new();
        let scope = Scope::of_client(asked.env.as_ref(), None);
        for mut message in asked.messages {
            let read =
                documents::read(&mut message.content, budget.max_request_bytes, &self.scratch);
            notices.extend(read.await);
            whole.messages.push(message.into());
        }
        let Requester { client, key, trace } = &requester;
        let intent = || Intent::new(&model.id, client.clone()).with_key(key.clone());
        loop {
            let route = &self.providers.route(model, key.as_deref(), intent, scope).await?;
            let mut request = Box::new(whole.clone());
            let wants_tools = !asked.tools.is_empty();
            let losses = adapt::fit(
                &mut request.messages,
                &model.id,
                route,
                &Exclusion::default(),
                wants_tools,
            );
            let tools = &ShownTools::new(if route.takes_tools() { &asked.tools } else { &[] });
            let show = show.clone();
            let show = Box::new(move |delta| show(request::live_event(delta)));
            let outgoing = Outgoing { model, route, request, tools, losses: losses.kinds, show };
            let sent = self.providers.send(outgoing, intent(), budget.stream, scope, trace);
            if let Some(mut answer) = sent.await? {
                answer.reply.notices = [notices, losses.notices, answer.reply.notices].concat();
                return Ok(answer);
            }
        }
    }
}

/// For a caller that would try again. To it, a rate of the gate's is like a provider's.
fn reported(error: &HostError) -> Option<ErrorData> {
    let HostError::Refused(Refusal::OverBudget(over)) = error else {
        return error.reported().cloned();
    };
    let mut data = ErrorData::default();
    data.retry_after_ms = over.wait.map(|seconds| seconds * 1000);
    if over.per == Period::Minute && over.wait.is_some() {
        data.kind = ErrorKind::RateLimited;
    }
    Some(data)
}
