//! An extension's `extension.json`, or the `plugin.json` of Synaps.

use std::{collections::BTreeSet, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use turnhouse_gate::{
    Candidate,
    trust::{Access, Hook, Sandbox, WorkspaceAccess},
};
use turnhouse_home::{Home, paths, template, text};

use super::{
    config_key::ConfigKey,
    error::ManifestError,
    folders::check_id,
    permission::{self, REGISTER_TOOLS},
    rules,
};
use crate::{
    mcp::{McpSandbox, McpServer},
    synaps::Protocol,
};

const OWN_FILE: &str = "extension.json";
const SYNAPS_FILE: &str = ".synaps-plugin/plugin.json";

/// How an extension is started and what it asks for, checked against the rules.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub protocol: Protocol,
    pub command: String,
    pub args: Vec<String>,
    pub access: Access,
    /// The commands that `ext invoke` can run.
    pub commands: Vec<String>,
    /// Whether it has a step for Synaps's installer, which Turnhouse does not run.
    pub has_setup: bool,
    pub(crate) config: Vec<ConfigKey>,
    /// The `[mcp.NAME]` entry that this was made from, if it was not read from a folder.
    pub server: Option<McpServer>,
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
    /// Its providers are given a local address and a token, in place of an endpoint's own and its key.
    #[serde(default)]
    key_relay: bool,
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

    /// What the gate compares with the grant.
    pub(crate) fn candidate(&self) -> Candidate {
        Candidate { asks: self.access.clone(), entry: self.server.as_ref().map(McpServer::digest) }
    }

    /// Reads and checks the manifest in `folder`, which need not be installed.
    pub fn read(folder: &Path, id: &str) -> Result<Self, ManifestError> {
        let own = folder.join(OWN_FILE);
        let synaps = folder.join(SYNAPS_FILE);
        let written = if own.exists() {
            parse(&own)?
        } else if synaps.exists() {
            let SynapsPlugin { extension, commands } = parse(&synaps)?;
            Written { commands, ..extension.ok_or(ManifestError::NoExtension)? }
        } else {
            return Err(ManifestError::Missing(folder.to_owned()));
        };
        let manifest = written.into_manifest()?;
        rules::check(id, &manifest.command, &manifest.access, &manifest.config)?;
        Ok(manifest)
    }

    /// The manifest that an `[mcp.NAME]` entry stands for.
    pub fn of_server(server: &McpServer) -> Self {
        let McpSandbox { read, write, workspace, .. } = server.sandbox.clone();
        let sandbox = Sandbox { read, write, workspace, network: server.network() };
        let secrets = server.variables().filter(|name| !template::is_public(name));
        let command = server.command.clone().unwrap_or_default();
        Self {
            protocol: Protocol::V2,
            command: paths::expand(&command).map_or(command, |path| path.display().to_string()),
            args: server.args.clone(),
            access: Access {
                permissions: BTreeSet::from([REGISTER_TOOLS.to_owned()]),
                sandbox,
                secrets: secrets.map(str::to_owned).collect(),
                ..Access::default()
            },
            commands: Vec::new(),
            has_setup: false,
            config: Vec::new(),
            server: Some(server.clone()),
        }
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
            // Synaps ignores an invalid variable name, and its extensions may rely on that.
            key.secret_env.take_if(|name| !rules::is_variable(name));
        }
        // An extension that asks where the project is means to read it, so it needs the workspace.
        let project = self.config.iter().any(|key| key.host_context.is_some());
        if project {
            self.sandbox.workspace.get_or_insert(WorkspaceAccess::Read);
        }
        let access = Access {
            permissions: self.permissions.into_iter().collect(),
            sandbox: self.sandbox,
            project,
            key_relay: self.key_relay,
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

/// The JSON Schema of `extension.json`.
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
