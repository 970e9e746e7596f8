use std::{collections::VecDeque, path::Path, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use turnhouse_gate::{
    Gate, Step,
    audit::{Role, Writer},
    trust::Trust,
};
use turnhouse_home::{Durability, Home};
use turnhouse_host::{Answer, Host, HostError, Scope, Timing};
use turnhouse_protocol::{
    Block, BlockKind, Content, Ending, ErrorCode, EventKind, Limits, Message, TurnError,
    api::Decision,
    extension::{ModelSpec, ToolOutput, ToolSpec},
};
use turnhouse_settings::Settings;
use turnhouse_workspace::WorkspaceSettings;

use crate::{
    ApprovalAnswer, Breaker, Engine, History, Journal, Model, Providers, Rules, Task, ToolConfig,
    TurnBudget, TurnId, TurnSpec,
    model::{Provider, ProviderCall, Route},
    tool::{
        Definition, Delegation, Outcome, Registered, Reservation, Subject, Tool, ToolSet,
        ToolSource,
    },
};

const BUNDLED: &[&str] = &["scripted"];

/// One session, and an engine to run its turns.
pub(super) struct Fixture {
    pub(super) model: ScriptedModel,
    pub(super) journal: Arc<MemoryJournal>,
    pub(super) home: Home,
    engine: Engine,
    tools: Tools,
    folder: TempDir,
}

impl Fixture {
    /// The model gives these replies in order, each a list of blocks.
    pub(super) fn new(replies: impl IntoIterator<Item = Value>) -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(&folder.path().join("home"));
        home.create().unwrap();
        Trust::create_if_new(&home).unwrap();
        let log = Writer::spawn_alone(&home, Role::Daemon { rotate_bytes: u64::MAX }).unwrap();
        let gate = Arc::new(Gate::new(&home, BUNDLED, |_| Ok(()), log));
        let host = Arc::new(Host::new(
            home.clone(),
            gate.clone(),
            &[],
            no_extensions(),
            Default::default(),
        ));
        let model = ScriptedModel::default();
        model.0.lock().replies = replies.into_iter().collect();
        let policy = ToolConfig {
            project_rules: Default::default(),
            rules: Rules::default(),
            retries: 0,
            breaker: Breaker { threshold: 5, pause: Duration::ZERO },
            record_calls: false,
            grace: Duration::ZERO,
            nested: Default::default(),
        };
        let journal = Arc::new(MemoryJournal { gate: gate.clone(), state: Mutex::default() });
        let shells = turnhouse_workspace::session::ShellSessions::new(
            gate.clone(),
            turnhouse_workspace::Undo::new(home.undo(), Default::default()).into(),
        );
        let engine = Engine::new(gate, host, model.clone(), policy, &home, shells);
        Self { model, journal, home, engine, tools: Tools::new(), folder }
    }

    pub(super) async fn run(&self, prompt: &str) -> Ending {
        self.run_with(prompt, |_| {}).await
    }

    /// Runs a turn, and stores its closing as a session would.
    pub(super) async fn run_with(
        &self,
        prompt: &str,
        change: impl FnOnce(&mut TurnSpec),
    ) -> Ending {
        let mut spec = TurnSpec {
            session_id: "session".into(),
            turn_id: TurnId::generate(),
            requester: Default::default(),
            settings: Settings::default(),
            model: Model {
                id: "scripted:test:model".parse().unwrap(),
                destination: Default::default(),
                configured: Default::default(),
                first_token: None,
                idle: None,
            },
            fallbacks: Vec::new(),
            reflection: None,
            workspace: WorkspaceSettings { root: self.folder.path().into(), ..Default::default() },
            output_schema: None,
            budget: budget(json!({})),
            cancel: CancellationToken::new(),
            parent: None,
        };
        change(&mut spec);
        self.journal.state.lock().turn_id = spec.turn_id.to_string();
        let task = Task::Answer(prompt.into());
        let closing = self.engine.run(spec.into(), task, self.journal.clone(), &self.tools).await;
        self.journal.store(&closing.events);
        self.journal.store(&[EventKind::TurnFinished(closing.ending.clone())]);
        self.journal.gate.flush(Durability::Written).await.unwrap();
        closing.ending
    }

    /// The calls that have run, as `TOOL TEXT`.
    pub(super) fn ran(&self) -> Vec<String> {
        self.tools.ran.lock().clone()
    }
}

pub(super) fn budget(limits: Value) -> TurnBudget {
    TurnBudget::new(&serde_json::from_value(limits).unwrap(), &Limits::default(), 1 << 20)
}

pub(super) fn says(text: &str) -> Value {
    json!([{"type": "text", "text": text}])
}

/// A reply that calls each tool with its text, which is also the call's id.
pub(super) fn calls(all: &[(&str, &str)]) -> Value {
    let call = |(name, text): &(&str, &str)| json!({"type": "tool_use", "id": text, "name": name, "input": {"text": text}});
    all.iter().map(call).collect()
}

fn no_extensions() -> turnhouse_host::Settings {
    let never = Duration::from_secs(3600);
    turnhouse_host::Settings {
        plugins: Default::default(),
        timing: Timing {
            handshake: never,
            start_wait: never,
            hook: never,
            grace: never,
            idle_stop: never,
        },
        max_frame_bytes: 1 << 20,
    }
}

#[derive(Clone, Default)]
pub(super) struct ScriptedModel(Arc<Mutex<Script>>);

#[derive(Default)]
struct Script {
    replies: VecDeque<Value>,
    requests: Vec<Vec<String>>,
}

impl ScriptedModel {
    /// The messages of each request so far, as `outline` gives them.
    pub(super) fn requests(&self) -> Vec<Vec<String>> {
        self.0.lock().requests.clone()
    }
}

/// A message on one line.
pub(crate) fn outline(message: &Message) -> String {
    let blocks = match &message.content {
        Content::Text(text) => &[Block::text(text)],
        content => content.blocks(),
    };
    let parts = blocks.iter().map(|block| match (&block.kind, json!(block)) {
        (BlockKind::ToolResult { content, .. }, json) => {
            let label = if json["is_error"] == true { "error" } else { "result" };
            format!("{label}({})", content.text())
        }
        (_, json) if json["type"] == "tool_use" => {
            format!("call({})", json["id"].as_str().unwrap())
        }
        (_, json) => json["text"].as_str().or(json["type"].as_str()).unwrap().to_owned(),
    });
    format!("{}: {}", json!(message.role).as_str().unwrap(), Vec::from_iter(parts).join(" + "))
}

impl Providers for ScriptedModel {
    fn route<'a>(&'a self, _: &'a Model, _: Scope<'a>) -> BoxFuture<'a, Result<Route, HostError>> {
        let mut spec = ModelSpec::new("scripted");
        spec.capabilities.tool_use = true;
        Box::pin(async {
            Ok(Route {
                spec,
                pricing: Default::default(),
                wire_apis: Vec::new(),
                provider: Box::new(self.clone()),
            })
        })
    }
}

impl Provider for ScriptedModel {
    fn streams(&self, _: bool) -> bool {
        true
    }

    fn call<'a>(
        &'a self,
        call: ProviderCall<'a>,
    ) -> BoxFuture<'a, Result<Option<Answer>, HostError>> {
        Box::pin(async move {
            let permit = call.permit.await?;
            let content = {
                let mut script = self.0.lock();
                script.requests.push(call.request.messages.iter().map(|it| outline(it)).collect());
                script.replies.pop_front().expect("the script has no reply left")
            };
            permit.succeed(0, None, None);
            let reply =
                json!({"content": content, "usage": {"input_tokens": 10, "output_tokens": 1}});
            Ok(Some(Answer {
                reply: serde_json::from_value(reply).unwrap(),
                cost: None,
                discarded: None,
            }))
        })
    }
}

pub(super) struct MemoryJournal {
    gate: Arc<Gate>,
    pub(super) state: Mutex<JournalState>,
}

#[derive(Default)]
pub(super) struct JournalState {
    /// The user's answers to requests for approval, in order. With none left, there is nobody to ask.
    pub(super) answers: VecDeque<Decision>,
    /// What the turn is steered with after its next reply.
    pub(super) steering: Vec<Content>,
    /// The commit of an event of this type fails, and so do all later ones.
    pub(super) fails_at: Option<&'static str>,
    /// Is canceled once an event of this type has been stored.
    pub(super) cancels_at: Option<(&'static str, CancellationToken)>,
    has_failed: bool,
    turn_id: String,
    events: Vec<(String, EventKind)>,
}

fn type_of(event: &EventKind) -> String {
    json!(event)["type"].as_str().unwrap().to_owned()
}

impl MemoryJournal {
    /// The type of each stored event.
    pub(super) fn types(&self) -> Vec<String> {
        self.state.lock().events.iter().map(|(_, event)| type_of(event)).collect()
    }

    fn store(&self, events: &[EventKind]) {
        let state = &mut *self.state.lock();
        for event in events {
            assert!(event.class().is_stored, "{event:?} is for showing only");
            state.events.push((state.turn_id.clone(), event.clone()));
            if let Some((_, cancel)) = state.cancels_at.take_if(|(at, _)| *at == type_of(event)) {
                cancel.cancel();
            }
        }
    }
}

impl Step for MemoryJournal {
    fn commit(&self, durability: Durability) -> BoxFuture<'_, Result<(), TurnError>> {
        Box::pin(async move {
            self.gate.flush(durability).await?;
            match self.state.lock().has_failed {
                true => Err(TurnError::new(ErrorCode::Storage, "the disk is full")),
                false => Ok(()),
            }
        })
    }
}

impl Journal for MemoryJournal {
    fn history(&self) -> BoxFuture<'_, Result<History, TurnError>> {
        let mut history = History::default();
        for (turn_id, event) in &self.state.lock().events {
            history.observe(turn_id, event.clone());
        }
        Box::pin(async { Ok(history) })
    }

    fn record(&self, event: EventKind) {
        let mut state = self.state.lock();
        state.has_failed |= state.fails_at == Some(&type_of(&event));
        if !state.has_failed {
            drop(state);
            self.store(&[event]);
        }
    }

    fn show(&self, event: EventKind) {
        assert!(!event.class().is_stored, "{event:?} has to be stored");
    }

    fn take_steering(&self, _: bool) -> BoxFuture<'_, Vec<Content>> {
        let state = &mut *self.state.lock();
        let is_reply =
            |event: &EventKind| matches!(event, EventKind::Message { model: Some(_), .. });
        let has_reply = state.events.iter().any(|(_, event)| is_reply(event));
        let prompts = if has_reply { std::mem::take(&mut state.steering) } else { Vec::new() };
        Box::pin(async { prompts })
    }

    fn has_approver(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { !self.state.lock().answers.is_empty() })
    }

    fn expect_answer<'a>(
        &'a self,
        _: &'a str,
        _: bool,
    ) -> BoxFuture<'a, Option<oneshot::Receiver<ApprovalAnswer>>> {
        Box::pin(async {
            let decision = self.state.lock().answers.pop_front()?;
            let (sender, answer) = oneshot::channel();
            sender.send(ApprovalAnswer::new(decision, "test")).ok()?;
            Some(answer)
        })
    }

    fn expect_result<'a>(
        &'a self,
        _: &'a str,
    ) -> BoxFuture<'a, Result<oneshot::Receiver<ToolOutput>, TurnError>> {
        unreachable!("no tool here is a client's")
    }

    fn has_subscriber(&self) -> bool {
        false
    }

    fn remember_call<'a>(&'a self, _: &'a Path, _: String) -> BoxFuture<'a, Result<(), TurnError>> {
        unreachable!("the policy records no calls")
    }
}

/// `look` and `spend` are read-only, and `change` is not. `spend` reports tokens of its own, and
/// `crash` panics.
struct Tools {
    set: Arc<ToolSet>,
    ran: Arc<Mutex<Vec<String>>>,
}

struct Echo {
    ran: Arc<Mutex<Vec<String>>>,
}

impl Tools {
    fn new() -> Self {
        let ran = Arc::<Mutex<_>>::default();
        let register = |name: &str| {
            let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
            let mut spec = ToolSpec::new(name, "Gives its text back", schema);
            spec.read_only = name != "change";
            let definition = Definition {
                spec,
                runtime_name: name.to_owned(),
                extension: None,
                instructions: None,
                is_deferred: false,
                subject: Subject::Text,
                delegation: Delegation::Never,
                is_remembered: false,
            };
            Registered::new(definition, Echo { ran: Arc::clone(&ran) })
        };
        Self {
            set: ToolSet::new(["look", "change", "spend", "crash"].map(register).into()).into(),
            ran,
        }
    }
}

impl ToolSource for Tools {
    fn tools<'a>(&'a self, _: &'a crate::RunningTurn) -> BoxFuture<'a, Arc<ToolSet>> {
        Box::pin(async { self.set.clone() })
    }
}

impl Tool for Echo {
    fn reserve<'a>(&'a self, _: Scope<'a>) -> BoxFuture<'a, Result<Reservation<'a>, HostError>> {
        let reservation = Reservation::new(None, |permit, call| {
            let name = permit.scope().tool.clone();
            let text = call.input["text"].as_str().unwrap();
            self.ran.lock().push(format!("{name} {text}"));
            Box::pin(async move {
                assert_ne!(name, "crash");
                let mut output = ToolOutput::new(text);
                if name == "spend" {
                    output.usage = serde_json::from_value(json!({"input_tokens": 500})).unwrap();
                }
                Ok(Outcome::Answered(output))
            })
        });
        Box::pin(async { Ok(reservation) })
    }
}
