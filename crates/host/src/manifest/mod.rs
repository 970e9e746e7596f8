//! An extension's `extension.json`, or the `plugin.json` of Synaps.

mod discovery;
pub mod permission;
mod rules;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use discovery::{check_id, installed, is_installed, is_segment};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use turnhouse_gate::Candidate;
use turnhouse_gate::trust::{Access, Hook, Sandbox, WorkspaceAccess};
use turnhouse_home::{Home, text};
use turnhouse_protocol::extension::HookKind;

use crate::mcp::McpServer;

const OWN_FILE: &str = "extension.json";
const SYNAPS_FILE: &str = ".synaps-plugin/plugin.json";

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("{} has neither {OWN_FILE} nor {SYNAPS_FILE}", .0.display())]
    Missing(PathBuf),
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}: {}", path.display(), text::suggest_key(&source.to_string()))]
    Malformed { path: PathBuf, source: serde_json::Error },
    #[error("its plugin.json has no `extension` key, so there is no program for Turnhouse to run")]
    NoExtension,
    #[error("its manifest has protocol_version {0}, and this Turnhouse speaks versions 1 and 2")]
    Version(u32),
    #[error("in its manifest, {0}")]
    Rule(&'static str),
    #[error("there is no permission `{typed}`; the nearest is `{nearest}`")]
    Permission { typed: String, nearest: &'static str },
    #[error("its hook {0} needs the permission {1}")]
    HookPermission(HookKind, &'static str),
    #[error("its config key `{key}` {problem}")]
    ConfigKey { key: String, problem: &'static str },
    #[error("it asks for the variable {0}, which is not an extension's to have")]
    ReservedSecret(String),
    #[error("the sandbox path `{0}` must start with / or ~/ and hold no `..`")]
    SandboxPath(String),
    #[error("its name is that of a bundled sidecar; rename its folder")]
    Bundled,
    #[error("an MCP server and another extension cannot have the same name; rename one")]
    Clash,
    #[error("its name differs from {0} only in case, - or _; rename its folder")]
    Twin(String),
    #[error(
        "its name must be 1 to 64 bytes with no colon, slash or space, and not that of a hidden or backup file; rename its folder"
    )]
    Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V1 = 1,
    V2 = 2,
}

#[derive(Clone, Debug)]
pub struct Manifest {
    pub protocol: Protocol,
    pub command: String,
    pub args: Vec<String>,
    pub access: Access,
    /// The commands that `ext invoke` can run.
    pub commands: Vec<String>,
    /// It has a step for Synaps's installer, which Turnhouse does not run.
    pub has_setup: bool,
    pub(crate) config: Vec<ConfigKey>,
    /// The entry of the config that this stands for, if it is not a folder's.
    pub server: Option<McpServer>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub(crate) struct ConfigKey {
    pub(crate) key: String,
    #[serde(default)]
    pub(crate) required: bool,
    pub(crate) default: Option<Value>,
    pub(crate) secret_env: Option<String>,
    pub(crate) host_context: Option<HostContext>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HostContext {
    ProjectRoot,
}

/// Other keys are for Synaps's installer and terminal, or for starting late, and are ignored.
#[derive(Deserialize, JsonSchema)]
struct Written {
    protocol_version: Option<u32>,
    runtime: Option<String>,
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    permissions: Vec<String>,
    #[serde(default)]
    hooks: Vec<Hook>,
    #[serde(default)]
    config: Vec<ConfigKey>,
    #[serde(default)]
    sandbox: Sandbox,
    #[serde(default)]
    commands: Value,
    setup: Option<Value>,
}

#[derive(Deserialize)]
struct SynapsPlugin {
    extension: Option<Written>,
    #[serde(default)]
    commands: Value,
}

impl Manifest {
    /// The manifest of an installed extension. `bundled` names the ids that are taken.
    pub fn load(home: &Home, id: &str, bundled: &[&str]) -> Result<Self, ManifestError> {
        check_id(home, id, bundled)?;
        Self::read(&home.extensions().join(id), id)
    }

    pub(crate) fn candidate(&self) -> Candidate {
        Candidate { asks: self.access.clone(), entry: self.server.as_ref().map(McpServer::digest) }
    }

    pub fn read(folder: &Path, id: &str) -> Result<Self, ManifestError> {
        let (own, synaps) = (folder.join(OWN_FILE), folder.join(SYNAPS_FILE));
        let written = if own.exists() {
            parse(&own)?
        } else if synaps.exists() {
            let SynapsPlugin { extension, commands } = parse(&synaps)?;
            Written { commands, ..extension.ok_or(ManifestError::NoExtension)? }
        } else {
            return Err(ManifestError::Missing(folder.to_owned()));
        };
        let manifest = written.into_manifest()?;
        rules::check(&manifest, id)?;
        Ok(manifest)
    }
}

impl Written {
    fn into_manifest(mut self) -> Result<Manifest, ManifestError> {
        let protocol = match self.protocol_version {
            None | Some(1) => Protocol::V1,
            Some(2) => Protocol::V2,
            Some(other) => return Err(ManifestError::Version(other)),
        };
        if self.runtime.is_some_and(|runtime| runtime != "process") {
            return Err(ManifestError::Rule("the only `runtime` is \"process\""));
        }
        for key in &mut self.config {
            key.key = key.key.trim().to_owned();
            // Synaps passes over a name that is not one, and its extensions may rely on that.
            key.secret_env.take_if(|name| !rules::is_variable(name));
        }
        // One that is told where the project is has to be started for each, and means to read it.
        let project = self.config.iter().any(|key| key.host_context.is_some());
        if project {
            self.sandbox.workspace.get_or_insert(WorkspaceAccess::Read);
        }
        let access = Access {
            permissions: self.permissions.into_iter().collect(),
            sandbox: self.sandbox,
            project,
            hooks: self.hooks,
            secrets: self.config.iter().filter_map(|key| key.secret_env.clone()).collect(),
        };
        let interactive = self
            .commands
            .as_array()
            .into_iter()
            .flatten()
            .filter(|command| command["interactive"] == true);
        let commands =
            interactive.filter_map(|command| command["name"].as_str()).map(str::to_owned).collect();
        let Self { command, args, config, setup, .. } = self;
        Ok(Manifest {
            protocol,
            command,
            args,
            access,
            commands,
            has_setup: setup.is_some(),
            config,
            server: None,
        })
    }
}

pub fn schema() -> Value {
    let mut schema = turnhouse_protocol::schema::of_file::<Written>("extension.json");
    schema["properties"]["permissions"]["items"]["enum"] =
        permission::ALL.map(|(name, _)| name).into();
    schema["properties"]["protocol_version"] = serde_json::json!({"enum": [1, 2]});
    schema
}

fn parse<T: DeserializeOwned>(path: &Path) -> Result<T, ManifestError> {
    let text = text::read_settings(path)
        .map_err(|source| ManifestError::Read { path: path.to_owned(), source })?;
    serde_json::from_str(&text)
        .map_err(|source| ManifestError::Malformed { path: path.to_owned(), source })
}

/// A name as it stands in an environment variable.
pub(crate) fn shouted(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}

/// The start of the variables that set an extension's config.
pub(crate) fn override_prefix(id: &str) -> String {
    format!("SYNAPS_EXTENSION_{}_", shouted(id))
}
