//! The gate on a real trust.json and audit log, in a temporary home.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use turnhouse_home::{Durability, Home};
use turnhouse_protocol::{ErrorCode, ModelId, extension::HookKind};

use crate::{
    Action, Candidate, Gate, Refusal, ToolScope,
    audit::{self, Decision, Head, HookRef, Intent, Role, Snapshot, ToolRecord, Writer},
    trust::{self, Access, Grant, Network, Pin, Sandbox, Trust},
};

const HOOK: HookRef<'_> = HookRef { kind: HookKind::BeforeToolCall, session_id: None };

/// A home in which `builtin` is bundled, and `acme` has a grant.
struct Fixture {
    home: Home,
    gate: Gate,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(folder.path());
        home.create().unwrap();
        let mut trust = Trust::default();
        trust.grants.insert("acme".into(), Grant::new(Pin::Unpinned, Access::default(), false));
        trust.write(&home.trust_file()).unwrap();
        Self { gate: open(&home), home, _folder: folder }
    }

    /// Each record in the log: its `event`, and its `outcome` or `decision` if it has one.
    async fn records(&self) -> Vec<String> {
        self.gate.flush(Durability::Written).await.unwrap();
        let describe = |line: &str| {
            let record: Value = serde_json::from_str(line).unwrap();
            let words = ["event", "outcome", "decision"].map(|key| record[key].as_str());
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        fs::read_to_string(self.home.audit_log()).unwrap().lines().map(describe).collect()
    }
}

fn open(home: &Home) -> Gate {
    let log = Writer::spawn_alone(home, Role::Daemon { rotate_bytes: u64::MAX }).unwrap();
    Gate::new(home, &["builtin"], |_| Ok(()), log)
}

fn model(id: &str) -> ModelId {
    id.parse().unwrap()
}

fn call() -> Intent {
    Intent::new(&model("acme:one:small"), None)
}

/// Everything that there is a permit for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Spawn,
    Call,
    Listing,
    Hook,
    Command,
    Tool,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Spawn, Self::Call, Self::Listing, Self::Hook, Self::Command, Self::Tool];

    /// Asks for a permit of this kind for `acme`, and drops it.
    async fn admit(self, gate: &Gate) -> Result<(), Refusal> {
        match self {
            Self::Spawn => {
                let cleared = gate.clear_spawn("acme", &Candidate::default()).await?;
                gate.admit_spawn(cleared, None).await.map(drop)
            }
            Self::Call => {
                gate.admit(call(), Default::default(), Default::default, None).await.map(drop)
            }
            Self::Listing => gate.admit_listing("acme", "one", Default::default()).await.map(drop),
            Self::Hook => gate.admit_hook("acme", &HOOK, None).await.map(drop),
            Self::Command => gate.admit_command("acme").await.map(drop),
            Self::Tool => {
                let record = ToolRecord {
                    call_id: "call".into(),
                    parent_id: None,
                    session_id: "session".into(),
                    turn_id: "turn".into(),
                    name: "read".into(),
                    runtime_name: None,
                    decision: Decision::Allow,
                    decided_by: "mode".into(),
                };
                let scope = ToolScope {
                    tool: "read".into(),
                    subject: "a".into(),
                    is_read_only: true,
                    was_explicit: false,
                };
                gate.admit_tool(record, scope, None).await.map(drop)
            }
        }
    }
}

#[test]
fn what_trust_json_allows() {
    use ErrorCode::{TrustDisabled, TrustUnreadable, Untrusted};
    let granted = json!({"grants": {"acme": {"digest": "unpinned"}}});
    let switched = |target: &str, disabled: bool| {
        let mut trust = granted.clone();
        trust["disabled"] = json!({target: {"disabled": disabled}});
        trust
    };
    #[rustfmt::skip]
    let cases = [
        ("granted", granted.clone(), "acme", None),
        ("not granted", granted.clone(), "other", Some(Untrusted)),
        ("bundled", json!({}), "builtin", None),
        ("disabled", switched("acme", true), "acme", Some(TrustDisabled)),
        ("bundled and disabled", switched("builtin", true), "builtin", Some(TrustDisabled)),
        ("its provider is disabled", switched("acme:one", true), "acme", Some(TrustDisabled)),
        ("another provider is disabled", switched("acme:two", true), "acme", None),
        ("enabled again", switched("acme", false), "acme", None),
        ("not an object", json!([]), "builtin", Some(TrustUnreadable)),
        ("a misspelled key", json!({"disable": {}}), "builtin", Some(TrustUnreadable)),
        ("a later format", json!({"version": 2}), "builtin", Some(TrustUnreadable)),
    ];
    // One gate serves all cases, since an edit must hold at once.
    let Fixture { home, gate, .. } = &Fixture::new();
    for (name, trust, plugin, refusal) in cases {
        fs::write(home.trust_file(), trust.to_string()).unwrap();
        let found = gate.check(plugin, Some("one")).err().map(|refusal| refusal.code());
        assert_eq!(found, refusal, "{name}");
    }
}

#[test]
fn what_a_grant_covers() {
    let access = |json| serde_json::from_value::<Access>(json).unwrap();
    let sandbox = |json: Value| json!({"sandbox": json});
    let network = |json: Value| sandbox(json!({"network": json}));
    let hook = |tool: Option<&str>| json!({"hooks": [{"hook": "before_tool_call", "tool": tool}]});
    // In each pair, the first gives more than the second.
    let cases = [
        (json!({"permissions": ["a", "b"]}), json!({"permissions": ["a"]})),
        (json!({"secrets": ["TOKEN"]}), json!({})),
        (json!({"project": true}), json!({})),
        (hook(Some("read")), json!({})),
        (sandbox(json!({"read": ["/a"]})), json!({})),
        (sandbox(json!({"write": ["/a"]})), json!({})),
        (sandbox(json!({"workspace": "read"})), json!({})),
        (sandbox(json!({"workspace": "write"})), sandbox(json!({"workspace": "read"}))),
        (network(json!(true)), network(json!([443]))),
        (network(json!([80, 443])), network(json!([443]))),
        (network(json!([443])), network(json!(false))),
    ];
    for (wide, narrow) in cases {
        let wide = access(wide);
        let narrow = access(narrow);
        assert!(wide.covers(&wide) && wide.covers(&narrow), "{wide:?}");
        assert!(!narrow.covers(&wide), "{wide:?}");
    }
    assert!(!access(hook(Some("read"))).covers(&access(hook(None))));
}

#[tokio::test]
async fn a_start_needs_the_files_and_the_access_that_were_granted() {
    let Fixture { home, gate, .. } = &Fixture::new();
    let folder = home.extensions().join("acme");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("main.py"), "pass").unwrap();
    let current = Pin::Digest(trust::digest(&folder).await.unwrap());
    let other = Pin::Digest("sha256:other".into());
    let plain = Candidate::default;
    let greedy = || Candidate { asks: Access { project: true, ..Access::default() }, entry: None };
    let server = |digest: &str| Candidate { entry: Some(digest.into()), ..plain() };
    let cases = [
        (&current, plain(), None),
        (&other, plain(), Some(Refusal::Changed("acme".into()))),
        (&Pin::Unpinned, plain(), None),
        (&current, greedy(), Some(Refusal::AsksForMore("acme".into()))),
        (&Pin::Unpinned, greedy(), Some(Refusal::AsksForMore("acme".into()))),
        (&other, server("sha256:other"), None),
        (&other, server("sha256:edited"), Some(Refusal::EntryChanged("acme".into()))),
        (&Pin::Unpinned, server("sha256:other"), Some(Refusal::EntryChanged("acme".into()))),
    ];
    let message = |refusal: Refusal| refusal.to_string();
    for (pin, candidate, refusal) in cases {
        gate.grant("acme", Grant::new(pin.clone(), Access::default(), false)).await.unwrap();
        let found = gate.clear_spawn("acme", &candidate).await.err();
        assert_eq!(found.map(message), refusal.map(message), "{pin}");
    }
}

#[tokio::test]
async fn what_is_recorded_when_a_permit_is_given_or_refused() {
    let cases: [(Kind, &[&str], &[&str]); 5] = [
        (Kind::Spawn, &["spawn allow"], &["spawn deny"]),
        (
            Kind::Call,
            &["provider_intent", "provider_outcome canceled"],
            &["provider_outcome blocked"],
        ),
        (Kind::Listing, &["provider_listing"], &[]),
        (Kind::Hook, &["hook"], &[]),
        (Kind::Command, &["command"], &[]),
    ];
    for (kind, if_given, if_refused) in cases {
        let fixture = Fixture::new();
        kind.admit(&fixture.gate).await.unwrap();
        fixture.gate.revoke("acme", "user:test").await.unwrap().unwrap();
        let refusal = kind.admit(&fixture.gate).await.unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::Untrusted, "{kind:?}");
        assert_eq!(fixture.records().await, [if_given, &["trust"], if_refused].concat());
    }
}

#[tokio::test]
async fn there_is_no_permit_without_a_record() {
    let fixture = Fixture::new();
    fs::create_dir(fixture.home.audit_log()).unwrap();
    for kind in Kind::ALL {
        let refusal = kind.admit(&fixture.gate).await.unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::AuditUnavailable, "{kind:?}");
    }

    fs::remove_dir(fixture.home.audit_log()).unwrap();
    Kind::Tool.admit(&fixture.gate).await.unwrap();
    assert_eq!(fixture.records().await, ["tool allow"]);
}

#[tokio::test]
async fn without_the_log_trust_can_be_narrowed_but_not_widened() {
    let Fixture { home, gate, .. } = &Fixture::new();
    fs::create_dir(home.audit_log()).unwrap();
    let grant = Grant::new(Pin::Unpinned, Access::default(), false);
    assert!(gate.grant("other", grant).await.is_err());
    assert!(gate.disable("builtin", None, "user:test").await.unwrap().is_err());
    assert!(gate.enable("builtin").await.is_err());
    assert!(gate.revoke("acme", "user:test").await.unwrap().is_err());
    for plugin in ["other", "builtin", "acme"] {
        assert!(gate.check(plugin, None).is_err(), "{plugin}");
    }
}

#[tokio::test]
async fn a_call_has_one_outcome_however_it_ends() {
    let cases = [
        ("succeed", "ok"),
        ("discard", "error"),
        ("fail", "error"),
        ("drop", "canceled"),
        ("shutdown", "interrupted"),
        ("crash", "interrupted"),
    ];
    for (ending, outcome) in cases {
        let mut fixture = Fixture::new();
        let permit =
            fixture.gate.admit(call(), Default::default(), Default::default, None).await.unwrap();
        match ending {
            "succeed" => permit.succeed(0, None, None),
            "discard" => permit.discard(ErrorCode::Refused, None, None),
            "fail" => permit.fail(ErrorCode::Timeout),
            "drop" => drop(permit),
            "shutdown" => {
                fixture.gate.begin_shutdown();
                drop(permit);
            }
            _ => {
                std::mem::forget(permit);
                fixture.gate = open(&fixture.home);
            }
        }
        let expected = ["provider_intent".to_owned(), format!("provider_outcome {outcome}")];
        assert_eq!(fixture.records().await, expected, "{ending}");
    }
}

#[tokio::test]
async fn a_call_permit_is_for_one_model() {
    let fixture = Fixture::new();
    let permit =
        fixture.gate.admit(call(), Default::default(), Default::default, None).await.unwrap();
    let cases = [
        ("acme:one:small", true),
        ("builtin:one:small", false),
        ("acme:two:small", false),
        ("acme:one:large", false),
    ];
    for (id, is_allowed) in cases {
        assert_eq!(permit.check(&model(id)).is_ok(), is_allowed, "{id}");
    }
}

#[tokio::test]
async fn a_request_permit_is_for_one_action_in_one_sidecar() {
    let fixture = Fixture::new();
    let cases = [
        ("acme", Action::Hook(HookKind::BeforeToolCall), true),
        ("builtin", Action::Hook(HookKind::BeforeToolCall), false),
        ("acme", Action::Hook(HookKind::BeforeMessage), false),
        ("acme", Action::Command, false),
        ("acme", Action::Listing { provider: "one".into() }, false),
    ];
    for (plugin, action, is_allowed) in cases {
        let permit = fixture.gate.admit_hook("acme", &HOOK, None).await.unwrap();
        let redeemed = permit.redeem(plugin, action.clone());
        assert_eq!(redeemed.is_ok(), is_allowed, "{plugin} {action:?}");
    }
}

#[tokio::test]
async fn a_spawn_permit_is_for_one_sidecar_in_one_sandbox() {
    let Fixture { gate, .. } = &Fixture::new();
    let closed = Some(Sandbox::default());
    let online = Some(Sandbox { network: Network::Any(true), ..Sandbox::default() });
    let cases = [
        ("acme", closed.clone(), true),
        ("builtin", closed.clone(), false),
        ("acme", online, false),
        ("acme", None, false),
    ];
    for (plugin, sandbox, is_allowed) in cases {
        let cleared = gate.clear_spawn("acme", &Candidate::default()).await.unwrap();
        let permit = gate.admit_spawn(cleared, closed.clone()).await.unwrap();
        let redeemed = permit.redeem(plugin, sandbox.clone());
        assert_eq!(redeemed.is_ok(), is_allowed, "{plugin} {sandbox:?}");
    }
}

#[tokio::test]
async fn what_verify_finds_in_a_damaged_log() {
    let Fixture { home, gate, .. } = &Fixture::new();
    for _ in 0..3 {
        Kind::Command.admit(gate).await.unwrap();
    }
    let log = fs::read_to_string(home.audit_log()).unwrap();
    let lines: Vec<_> = log.split_inclusive('\n').collect();
    let [one, two, three] = lines[..] else { panic!("{log}") };
    let checkpoint = Head::of(3, three.trim_end().as_bytes());
    let edited = |line: &str| line.replace("acme", "ACME");
    #[rustfmt::skip]
    let cases = [
        ("sound", log.clone(), None),
        ("torn", format!("{log}{{\"seq\":4,"), None),
        ("edited", [one, &edited(two), three].concat(), Some((2, "edited"))),
        ("end edited", [one, two, &edited(three)].concat(), Some((3, "differs_from_checkpoint"))),
        ("removed", [one, three].concat(), Some((2, "out_of_place"))),
        ("swapped", [two, one, three].concat(), Some((1, "out_of_place"))),
        ("garbled", [one, "?\n", three].concat(), Some((2, "unreadable"))),
        ("cut", [one, two].concat(), Some((3, "cut_off"))),
    ];
    for (name, text, fault) in cases {
        fs::write(home.audit_log(), text).unwrap();
        let report = audit::verify(&Snapshot::take(home).unwrap(), Some(&checkpoint), 1).unwrap();
        let found = serde_json::to_value(report.fault).unwrap();
        assert_eq!(found["seq"].as_u64().zip(found["kind"].as_str()), fault, "{name}");
    }
}
