//! What the audit log says of a provider call: its intent, on whose behalf it is made, and its outcome.
//! As in every record, no field can hold a prompt, a reply or a secret.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};
use turnhouse_home::text::is_plain_word;
use turnhouse_protocol::{Cost, ErrorCode, ModelId, Usage};

use crate::{
    address::Address,
    budget::{Account, Charge},
    glob::Glob,
};

/// One provider call, as its intent and its outcome both describe it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    call_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turn_id: Option<String>,
    pub plugin_id: String,
    pub provider_id: String,
    pub model_id: String,
    pub tools_exposed: bool,
    pub streamed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Loss>,
    /// The origin of its endpoint. A sidecar with none decides for itself where it connects.
    #[serde(skip_serializing_if = "Option::is_none")]
    destination: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proxy: Option<String>,
    /// None in a record of 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    caller: Option<Caller>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_digest: Option<String>,
    /// What it holds of the budgets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reserved: Option<Charge>,
    /// The only models that its turn may call.
    #[serde(skip)]
    pub only_models: Option<Arc<[Glob]>>,
    /// Its turn has a lease, which bounds how long it waits for a team's database that is away.
    #[serde(skip)]
    pub is_leased: bool,
}

/// On whose behalf a call is made.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Caller {
    user: Arc<str>,
    machine: Arc<str>,
    /// None for a turn that was queued before the daemon started.
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<String>,
    /// The name of the application's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    /// The session's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<String>,
}

static THIS_PROCESS: LazyLock<Caller> = LazyLock::new(|| {
    let known = |name: Result<String, _>| name.unwrap_or("?".into()).into();
    Caller {
        user: known(whoami::username()),
        machine: known(whoami::hostname()),
        client: None,
        key: None,
        project: None,
    }
});

/// The actor of what a command does by itself.
pub fn this_user() -> String {
    format!("user:{}", THIS_PROCESS.user)
}

/// Something that a call went without, because the model or its provider could not take it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Tools,
    Images,
    /// The PDFs were replaced by their text.
    Pdfs,
    Streaming,
    /// A field of the caller's request, by its name.
    #[serde(untagged)]
    Field(String),
}

impl Loss {
    /// Adds these fields to `losses`. A caller names them, so their number is bounded, and a name
    /// that could be more than a name becomes `?`.
    pub fn add_fields(losses: &mut Vec<Self>, names: &[String]) {
        const MAX_LOSSES: usize = 64;
        for name in names {
            let is_plain = is_plain_word(name, 64, "-_.");
            let loss = Self::Field(if is_plain { name.clone() } else { "?".into() });
            if losses.len() < MAX_LOSSES && !losses.contains(&loss) {
                losses.push(loss);
            }
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Tools => "tools",
            Self::Images => "images",
            Self::Pdfs => "pdfs",
            Self::Streaming => "streaming",
            Self::Field(name) => name,
        }
    }
}

impl Intent {
    /// A call that a turn makes, with a new id.
    pub fn in_turn(
        session_id: &str,
        turn_id: &str,
        model: &ModelId,
        client: Option<String>,
    ) -> Self {
        Self {
            session_id: Some(session_id.to_owned()),
            turn_id: Some(turn_id.to_owned()),
            ..Self::new(model, client)
        }
    }

    /// A call outside any turn, with a new id.
    pub fn new(model: &ModelId, client: Option<String>) -> Self {
        Self {
            call_id: uuid::Uuid::now_v7().to_string(),
            session_id: None,
            turn_id: None,
            plugin_id: model.plugin().to_owned(),
            provider_id: model.provider().to_owned(),
            model_id: model.model().to_owned(),
            tools_exposed: false,
            streamed: false,
            losses: Vec::new(),
            destination: None,
            proxy: None,
            caller: Some(Caller { client, ..THIS_PROCESS.clone() }),
            request_bytes: None,
            request_digest: None,
            reserved: None,
            only_models: None,
            is_leased: false,
        }
    }

    /// Adds where the call goes, and for which folder.
    pub fn addressed(self, address: Address<'_>, project: Option<&Path>) -> Self {
        let project = project.map(|path| path.display().to_string());
        Self {
            destination: address.destination(),
            proxy: address.proxy_origin(),
            caller: self.caller.map(|caller| Caller { project, ..caller }),
            ..self
        }
    }

    /// Names the application's key that the call is made with.
    pub fn with_key(self, key: Option<String>) -> Self {
        Self { caller: self.caller.map(|caller| Caller { key, ..caller }), ..self }
    }

    pub(crate) fn model(&self) -> String {
        format!("{}:{}:{}", self.plugin_id, self.provider_id, self.model_id)
    }

    pub(crate) fn key(&self) -> Option<&str> {
        self.caller.as_ref()?.key.as_deref()
    }

    pub(crate) fn account(&self) -> Account {
        let project = self.caller.as_ref().and_then(|caller| caller.project.clone());
        Account { model: self.model(), project, key: self.key().map(str::to_owned) }
    }

    pub fn id(&self) -> &str {
        &self.call_id
    }
}

/// How a provider call ended.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct IntentOutcome {
    #[serde(rename = "outcome")]
    pub(crate) kind: OutcomeKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error_class: Option<ErrorCode>,
    pub(crate) tools_requested: usize,
    pub(crate) duration_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) first_event_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) request_id: Option<String>,
    #[serde(flatten)]
    pub(crate) cost: Option<Cost>,
    /// What it has taken of the budgets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) charged: Option<Charge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OutcomeKind {
    Ok,
    Error,
    Canceled,
    /// The gate refused the call, so it has no intent.
    Blocked,
    /// The daemon stopped or crashed during the call.
    Interrupted,
}

impl IntentOutcome {
    pub(crate) fn new(kind: OutcomeKind, error_class: Option<ErrorCode>) -> Self {
        Self {
            kind,
            error_class,
            tools_requested: 0,
            duration_ms: 0,
            first_event_ms: None,
            usage: None,
            request_id: None,
            cost: None,
            charged: None,
        }
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(OutcomeKind::Interrupted, Some(ErrorCode::Interrupted))
    }
}
