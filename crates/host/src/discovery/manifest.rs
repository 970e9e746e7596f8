//! What an extension runs and asks for: from its `extension.json`, from the `plugin.json` of Synaps, or from
//! the parts of a bundle.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use turnhouse_gate::{
    Candidate,
    trust::{Access, Hook, Sandbox, WorkspaceAccess},
};
use turnhouse_home::{Home, paths, template, text};
use turnhouse_plugin::{
    Contents, Skill,
    manifests::{OWN, SYNAPS},
};

use super::{
    bundle,
    config_key::ConfigKey,
    error::ManifestError,
    folders::check_id,
    permission::{self, REGISTER_TOOLS},
    rules,
    setup::Setup,
};
use crate::{
    mcp::{McpSandbox, McpServer},
    synaps::Protocol,
};

/// How an extension is started and what it asks for, checked against the rules.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub protocol: Protocol,
    pub runs: Runs,
    /// Empty unless it runs a program of its own.
    pub command: String,
    pub args: Vec<String>,
    pub access: Access,
    /// The commands that `ext invoke` can run.
    pub commands: Vec<String>,
    pub contents: Contents,
    /// As it is written. Only an install reads it, so a faulty one stops nothing that is installed.
    setup: Option<Value>,
    pub(crate) config: Vec<ConfigKey>,
    /// The `[mcp.NAME]` entry that this was made from, if it was not read from a folder.
    pub server: Option<McpServer>,
}

/// What an extension's process is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runs {
    /// Its own, which speaks the extension protocol.
    Program,
    /// Turnhouse's, which starts its MCP servers and its command hooks.
    Bridge,
    /// It is only text.
    Nothing,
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
    /// Run once by `ext install`, in place of the usual build.
    #[schemars(with = "Option<Setup>")]
    setup: Option<Value>,
}

#[derive(Deserialize)]
struct SynapsPlugin {
    extension: Option<Written>,
    #[serde(default)]
    commands: Value,
    #[serde(default)]
    provides: Value,
}

impl Manifest {
    /// The manifest of an installed extension. `bundled` names the ids that are taken.
    pub fn load(home: &Home, id: &str, bundled: &[&str]) -> Result<Self, ManifestError> {
        check_id(home, id, bundled)?;
        Self::read(&home.extension(id), id)
    }

    /// What the gate compares with the grant.
    pub(crate) fn candidate(&self) -> Candidate {
        Candidate { asks: self.access.clone(), entry: self.server.as_ref().map(McpServer::digest) }
    }

    /// Reads and checks the manifest in `folder`, which need not be installed.
    pub fn read(folder: &Path, id: &str) -> Result<Self, ManifestError> {
        let own = folder.join(OWN);
        let synaps = folder.join(SYNAPS);
        let mut setup = None;
        let written = if own.exists() {
            let loose: Value = parse(&own)?;
            setup = loose.get("setup").cloned();
            let is_for_a_program =
                ["command", "permissions", "args"].iter().any(|key| loose.get(key).is_some());
            is_for_a_program.then(|| parse::<Written>(&own)).transpose()?
        } else if synaps.exists() {
            let SynapsPlugin { extension, commands, provides } = parse(&synaps)?;
            extension.map(|written| {
                // A plugin whose program is also its terminal's sidecar declares the build there.
                let setup = written.setup.or_else(|| provides.pointer("/sidecar/setup").cloned());
                Written { commands, setup, ..written }
            })
        } else {
            None
        };
        let mut manifest = match written {
            Some(written) => {
                // The program does not depend on its texts, so it runs even if those cannot be used.
                let without = |error| Contents {
                    unsupported: vec![format!("its skills, commands and agents: {error}")],
                    ..Contents::default()
                };
                written.into_manifest(Contents::read(folder, true).unwrap_or_else(without))?
            }
            None => Self::of_bundle(id, Contents::read(folder, false)?, setup)?,
        };
        // A skill with no name has its folder's, and that of an installed version means nothing.
        let is_unnamed = |skill: &&mut Skill| {
            !skill.is_named && folder.canonicalize().is_ok_and(|it| it == skill.folder)
        };
        manifest
            .contents
            .texts
            .skills
            .iter_mut()
            .filter(is_unnamed)
            .for_each(|skill| skill.name = id.to_owned());
        manifest.access.texts = !manifest.contents.texts.is_empty();
        rules::check(id, &manifest.access, &manifest.config)?;
        Ok(manifest)
    }

    /// The manifest that an `[mcp.NAME]` entry stands for.
    pub fn of_server(server: &McpServer) -> Self {
        let McpSandbox { read, write, workspace, .. } = server.sandbox.clone();
        let sandbox = Sandbox { read, write, workspace, network: server.network() };
        let secrets = server.variables().filter(|name| !template::is_public(name));
        Self {
            protocol: Protocol::V2,
            runs: Runs::Bridge,
            command: String::new(),
            args: Vec::new(),
            access: Access {
                permissions: BTreeSet::from([REGISTER_TOOLS.to_owned()]),
                sandbox,
                secrets: secrets.map(str::to_owned).collect(),
                ..Access::default()
            },
            commands: Vec::new(),
            contents: Contents::default(),
            setup: None,
            config: Vec::new(),
            server: Some(server.clone()),
        }
    }

    /// Its MCP servers, by name. That of a config's entry is empty, and its command has `~` expanded.
    pub fn servers(&self) -> BTreeMap<String, McpServer> {
        let Some(mut server) = self.server.clone() else { return bundle::servers(&self.contents) };
        server.command = server
            .command
            .map(|it| paths::expand(&it).map_or(it, |path| path.display().to_string()));
        BTreeMap::from([(String::new(), server)])
    }

    /// Each program that is started for it, with its arguments. Of a hook's command line it has the first.
    pub fn programs(&self) -> Vec<(String, Vec<String>)> {
        let own = (self.runs == Runs::Program).then(|| (self.command.clone(), self.args.clone()));
        let servers = self.servers().into_values().filter_map(|it| Some((it.command?, it.args)));
        let first_words =
            self.contents.hooks.iter().filter_map(|it| it.command.split_whitespace().next());
        let is_a_name =
            |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        own.into_iter()
            .chain(servers)
            .chain(first_words.filter(is_a_name).map(|it| (it.into(), Vec::new())))
            .collect()
    }

    pub fn setup(&self) -> Result<Option<Setup>, ManifestError> {
        self.setup.as_ref().map(Setup::parse).transpose()
    }

    /// `setup` is that of an `extension.json` with no `command`.
    fn of_bundle(
        id: &str,
        contents: Contents,
        setup: Option<Value>,
    ) -> Result<Self, ManifestError> {
        if !contents.runs_anything() && contents.texts.is_empty() {
            return Err(ManifestError::Empty(contents.unsupported));
        }
        let config = bundle::config(id, &contents);
        Ok(Self {
            protocol: Protocol::V2,
            runs: if contents.runs_anything() { Runs::Bridge } else { Runs::Nothing },
            command: String::new(),
            args: Vec::new(),
            access: bundle::access(&contents, &config),
            commands: Vec::new(),
            contents,
            setup,
            config,
            server: None,
        })
    }
}

impl Written {
    fn into_manifest(mut self, contents: Contents) -> Result<Manifest, ManifestError> {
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
            texts: false,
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
        rules::check_program(&command, &access)?;
        Ok(Manifest {
            protocol,
            runs: Runs::Program,
            command,
            args,
            access,
            commands,
            contents,
            setup,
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
    for key in ["name", "version", "description"] {
        schema["properties"][key] = serde_json::json!({"type": "string"});
    }
    schema
}

fn parse<T: DeserializeOwned>(path: &Path) -> Result<T, ManifestError> {
    let text = text::read_settings(path)
        .map_err(|source| ManifestError::Read { path: path.to_owned(), source })?;
    serde_json::from_str(&text)
        .map_err(|source| ManifestError::Malformed { path: path.to_owned(), source })
}
