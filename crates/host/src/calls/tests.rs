//! Calls to a sidecar that lives in memory, with permits from a real gate.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use turnhouse_catalogue::Configured;
use turnhouse_gate::{
    Action, Candidate, Gate, ToolScope,
    audit::{Decision, Intent, Role, ToolRecord, Writer},
    trust::Trust,
};
use turnhouse_home::Home;
use turnhouse_protocol::extension::{Endpoint, ModelSpec, ToolCall, ToolSpec};
use turnhouse_rpc::{Framing, Inbox, Incoming, Options, Peer};

use super::{
    destination::EndpointResolver,
    provider::{ProviderSlot, ShownTools},
    route::SidecarRoute,
    slot::Slot,
    stream::StreamLimits,
    tool_call::ToolSlot,
    tool_list::ToolSnapshot,
};
use crate::{
    context::Context,
    error::HostError,
    extension::{Extension, connection::Connection, registration::Registration},
    launch::Launch,
    settings::{Settings, Timing},
    supervisor::{
        process::{Process, Sidecar},
        scope::Scope,
        spawn::spawn,
    },
    synaps::Protocol,
};

const MINUTE: Duration = Duration::from_secs(60);
const MODEL: &str = "acme:one:small";

/// The sidecar `acme`, which has the tool `peek` and answers every request alike. The gate also
/// trusts `other`.
struct Fixture {
    gate: Arc<Gate>,
    sidecar: Sidecar,
    resolver: EndpointResolver,
    /// The methods of the requests that have reached the sidecar.
    received: Arc<Mutex<Vec<String>>>,
    _folder: TempDir,
}

impl Fixture {
    fn new(slots: usize) -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(folder.path());
        home.create().unwrap();
        Trust::create_if_new(&home).unwrap();
        let bundled = &["acme", "other"];
        let gate = Gate::new(
            &home,
            bundled,
            |_| Ok(()),
            Writer::spawn_alone(&home, Role::Command).unwrap(),
        );
        let gate = Arc::new(gate);
        let context =
            Context::new(home.clone(), gate.clone(), bundled, settings(), Default::default());
        let extension = Arc::new(Extension::new("acme", Arc::new(context)));

        let start = |stream| {
            let (reader, writer) = tokio::io::split(stream);
            Peer::start(reader, writer, Options::new(Framing::ContentLength))
        };
        let (ours, theirs) = tokio::io::duplex(64 * 1024);
        let (peer, _) = start(ours);
        let received = Arc::<Mutex<Vec<String>>>::default();
        tokio::spawn(answer_all(start(theirs), received.clone()));

        let connection = Connection { extension, protocol: Protocol::V2, pid: 0, peer };
        let process = Arc::new(Process::new(connection, None));
        process.capacity.open(slots);
        let tools = Arc::new(vec![ToolSpec::new("peek", "Looks.", Value::Null)]).into();
        let registration = Arc::new(Registration {
            grant: None,
            providers: Vec::new(),
            tools,
            instructions: None,
            prompts: Vec::new(),
            notices: Vec::new(),
        });
        let sidecar = Sidecar { process, registration };
        Self { gate, sidecar, resolver: EndpointResolver::new(home), received, _folder: folder }
    }

    async fn slot(&self) -> Slot {
        Slot::acquire(&self.sidecar.process, None, &[]).await.unwrap().unwrap()
    }

    /// The route to `MODEL` at this address, which nothing connects to.
    async fn route(&self, base_url: &str) -> SidecarRoute {
        let mut spec = ModelSpec::new("small");
        let figures = turnhouse_catalogue::complete(&mut spec, &Configured::default(), None).await;
        let mut endpoint = Endpoint::default();
        endpoint.base_url = base_url.to_owned();
        let model = MODEL.parse().unwrap();
        SidecarRoute {
            wire_apis: Vec::new(),
            spec,
            figures,
            model,
            sidecar: self.sidecar.clone(),
            endpoint: Some(endpoint),
        }
    }

    async fn reserve<'a>(&'a self, route: &'a SidecarRoute) -> ProviderSlot<'a> {
        ProviderSlot::reserve(route, &self.resolver, Scope::NONE).await.unwrap().unwrap()
    }

    /// Asserts that a request was either answered, or refused for its permit and never sent.
    #[track_caller]
    fn assert_sent<T>(&self, result: Result<T, HostError>, is_allowed: bool) {
        let received = std::mem::take(&mut *self.received.lock());
        match result {
            Ok(_) => assert!(is_allowed && received.len() == 1, "{received:?}"),
            Err(HostError::WrongPermit(_)) => assert!(!is_allowed && received.is_empty()),
            Err(error) => panic!("{error}"),
        }
    }
}

fn settings() -> Settings {
    let timing = Timing {
        handshake: MINUTE,
        start_wait: MINUTE,
        hook: MINUTE,
        grace: MINUTE,
        idle_stop: MINUTE,
    };
    Settings { plugins: BTreeMap::new(), timing, max_frame_bytes: 1024 * 1024 }
}

/// Answers with what is both a provider's reply and a tool's output.
async fn answer_all((peer, mut inbox): (Peer, Inbox), received: Arc<Mutex<Vec<String>>>) {
    while let Some(Incoming::Request { id, method, .. }) = inbox.recv().await {
        received.lock().push(method);
        let result = json!({"content": [{"type": "text", "text": "Done."}]});
        peer.respond(&id, Ok(result)).await.unwrap();
    }
}

#[tokio::test]
async fn a_provider_call_needs_a_permit_for_its_model() {
    let fixture = Fixture::new(1);
    let route = fixture.route("mock").await;
    let limits = StreamLimits { first_event: MINUTE, idle: MINUTE, max_bytes: 1024 };
    let tools = ShownTools::default();
    let cases = [("other:one:small", false), ("acme:two:small", false), (MODEL, true)];
    for (permitted, is_allowed) in cases {
        let permit = fixture
            .gate
            .admit(
                Intent::new(&permitted.parse().unwrap(), None),
                Default::default(),
                Default::default,
                None,
            )
            .await
            .unwrap();
        let request = (Box::default(), &tools);
        let result = fixture.reserve(&route).await.call(permit, request, limits, drop).await;
        fixture.assert_sent(result, is_allowed);
    }
}

#[tokio::test]
async fn a_request_needs_a_permit_for_its_sidecar_and_action() {
    let fixture = Fixture::new(1);
    let cases = [
        ("other", Action::Command, false),
        ("acme", Action::Listing { provider: "one".into() }, false),
        ("acme", Action::Command, true),
    ];
    for (permitted, action, is_allowed) in cases {
        let permit = fixture.gate.admit_command(permitted).await.unwrap();
        let slot = fixture.slot().await;
        let result = slot.request::<Value>(permit, action, "any", &json!({}), None).await;
        fixture.assert_sent(result, is_allowed);
    }
}

#[tokio::test]
async fn a_tool_call_needs_a_permit_for_its_runtime_name() {
    let fixture = Fixture::new(1);
    let mut snapshot = ToolSnapshot::default();
    snapshot.add("acme".into(), fixture.sidecar.registration.clone());
    let tool = &snapshot.tools()[0];
    let cases = [
        ("other:peek", false),
        ("acme:poke", false),
        ("acme_peek", false),
        ("peek", false),
        ("acme:peek", true),
    ];
    for (permitted, is_allowed) in cases {
        let record = ToolRecord {
            call_id: "call".into(),
            parent_id: None,
            session_id: "session".into(),
            turn_id: "turn".into(),
            name: permitted.into(),
            runtime_name: None,
            decision: Decision::Allow,
            decided_by: "mode".into(),
        };
        let scope = ToolScope {
            tool: permitted.into(),
            subject: "{}".into(),
            is_read_only: true,
            was_explicit: false,
        };
        let permit = fixture.gate.admit_tool(record, scope, None).await.unwrap();
        let slot = ToolSlot::new(fixture.slot().await, tool);
        fixture.assert_sent(slot.call(permit, ToolCall::default(), drop).await, is_allowed);
    }
}

#[tokio::test]
async fn a_start_needs_a_permit_for_its_sidecar() {
    let fixture = Fixture::new(1);
    let extension = fixture.sidecar.process.extension();
    let mut launch = Launch::prepare(extension, None, &Default::default()).unwrap();
    launch.program.path = "/nonexistent".into();
    let cleared = fixture.gate.clear_spawn("other", &Candidate::default()).await.unwrap();
    let permit = fixture.gate.admit_spawn(cleared, launch.sandbox.clone()).await.unwrap();
    fixture.assert_sent(spawn(extension, permit, launch, MINUTE).await, false);
}

#[tokio::test]
async fn a_slow_endpoint_cannot_take_all_of_a_sidecars_slots() {
    let slots = 4096;
    let fixture = Fixture::new(slots);
    let slow = fixture.route("slow").await;
    let fast = fixture.route("fast").await;
    // Without `unconstrained`, tokio would make a reservation wait although there is room.
    let try_reserve = |route| tokio::task::unconstrained(fixture.reserve(route)).now_or_never();
    let stuck: Vec<_> = (0..slots).filter_map(|_| try_reserve(&slow)).collect();
    assert_eq!(stuck.len(), 2048);
    assert!(try_reserve(&fast).is_some());
}
