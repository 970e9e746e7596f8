//! An `[mcp.NAME]` entry of the config. The server runs under a bundled bridge, in one sandbox with
//! it, so that to the rest of the host it is a version 2 sidecar like any other.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::{NonZeroU32, NonZeroU64},
    ops::Range,
    path::Path,
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use turnhouse_gate::trust::{HostPort, Network, WorkspaceAccess};
use turnhouse_home::{paths, template};

use crate::secrets;
pub use crate::secrets::names_a_secret;

/// The bridge runs as `turnhouse sidecar` with this name.
pub const BRIDGE: &str = "mcp";
/// And so does the program that signs in to a server, and refreshes its token.
pub const SIGN_IN: &str = "mcp-sign-in";
/// Long, because a launcher downloads the server the first time that it starts.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// The first words of commands that fetch the code which they run.
const LAUNCHERS: [&[&str]; 11] = [
    &["npx"],
    &["npm", "exec"],
    &["pnpx"],
    &["pnpm", "dlx"],
    &["yarn", "dlx"],
    &["bunx"],
    &["deno", "run"],
    &["uvx"],
    &["uv", "run"],
    &["uv", "tool"],
    &["pipx", "run"],
];

/// Why an entry is invalid.
#[derive(Debug, thiserror::Error)]
pub enum McpError {
    #[error("an MCP server needs either `command` or `url`")]
    Kind,
    #[error("`{0}` is only for a server that has a `{1}`")]
    Misplaced(&'static str, &'static str),
    #[error("`command` is a program's name, or a path from / or ~/; its arguments go in `args`")]
    Command,
    #[error("`url` must start with http:// or https://")]
    Url,
    #[error("the path `{0}` must start with / or ~/ and hold no `..`")]
    Path(String),
    #[error("${{workspace}} needs `sandbox.workspace`, set to \"read\" or \"write\"")]
    Workspace,
}

// Its digest is that of its JSON, so a new key must be left out of that while it is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// The program that serves MCP on its stdio.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Where it serves streamable HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The only tools to offer, by the server's own names for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub exclude_tools: BTreeSet<String>,
    #[serde(skip_serializing_if = "McpSandbox::is_empty")]
    pub sandbox: McpSandbox,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timeout_ms: Option<NonZeroU32>,
    /// Its tools are offered only in the turns that name it, as an editor's do with its own servers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub opt_in: bool,
    // A limit gives no access, so changing one needs no new grant.
    #[serde(skip_serializing)]
    pub memory_bytes: Option<NonZeroU64>,
    #[serde(skip_serializing)]
    pub max_processes: Option<NonZeroU32>,
}

/// As a manifest's, but a network that is not set depends on the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpSandbox {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub read: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub write: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspaceAccess>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
}

impl McpSandbox {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl McpServer {
    /// Checks the rules that its shape cannot express.
    pub fn check(&self) -> Result<(), McpError> {
        match (&self.command, &self.url) {
            (Some(command), None) => self.check_program(command),
            (None, Some(url)) => self.check_address(url),
            _ => Err(McpError::Kind),
        }?;
        let cwd = self.cwd.iter().filter(|cwd| !cwd.starts_with("${"));
        let mut paths = self.sandbox.read.iter().chain(&self.sandbox.write).chain(cwd);
        if let Some(path) = paths.find(|path| paths::expand(path).is_none()) {
            return Err(McpError::Path(path.clone()));
        }
        let uses_workspace = self.variables().any(|name| name == template::WORKSPACE);
        if uses_workspace && self.sandbox.workspace.is_none() {
            return Err(McpError::Workspace);
        }
        Ok(())
    }

    fn check_program(&self, command: &str) -> Result<(), McpError> {
        let is_name = !command.is_empty() && !command.contains(['/', ' ']);
        if !is_name && paths::expand(command).is_none() {
            return Err(McpError::Command);
        }
        if self.headers.is_empty() { Ok(()) } else { Err(McpError::Misplaced("headers", "url")) }
    }

    fn check_address(&self, url: &str) -> Result<(), McpError> {
        if !["http://", "https://", "${"].iter().any(|start| url.starts_with(start)) {
            return Err(McpError::Url);
        }
        let set = [
            ("args", !self.args.is_empty()),
            ("env", !self.env.is_empty()),
            ("cwd", self.cwd.is_some()),
        ];
        let misplaced = set.into_iter().find(|(_, is_set)| *is_set);
        misplaced.map_or(Ok(()), |(key, _)| Err(McpError::Misplaced(key, "command")))
    }

    /// What a grant pins, as it does the digest of another extension's folder.
    pub fn digest(&self) -> String {
        let json = serde_json::to_vec(self).unwrap_or_default();
        format!("sha256:{}", hex::encode(Sha256::digest(json)))
    }

    /// The launcher that it is started with, such as `npx`.
    pub fn launcher(&self) -> Option<String> {
        let program = Path::new(self.command.as_ref()?).file_name()?.to_str()?;
        let starts = |words: &&[&str]| {
            words[0] == program
                && words[1..].iter().all(|word| self.args.iter().any(|arg| arg == word))
        };
        LAUNCHERS.into_iter().find(starts).map(|words| words.join(" "))
    }

    /// The values that look like secrets, and are written in the entry itself and not in a
    /// variable.
    pub(crate) fn written_secrets(&self) -> Vec<String> {
        let mut found = Vec::new();
        self.clone().visit_secrets(|text, places| {
            found.extend(places.into_iter().map(|place| text[place].to_owned()))
        });
        found
    }

    /// The entry as it may be shown. Each secret is hidden only where it is written, so that it can hide nothing else.
    pub fn with_secrets_hidden(mut self) -> Self {
        self.visit_secrets(|text, places| *text = secrets::hide(text, places, "[hidden]"));
        self
    }

    fn visit_secrets(&mut self, mut visit: impl FnMut(&mut String, Vec<Range<usize>>)) {
        let named =
            self.env.iter_mut().chain(&mut self.headers).map(|(name, value)| (&**name, value));
        for (name, value) in named.chain(self.url.iter_mut().map(|url| ("", url))) {
            let places = secrets::in_setting(name, value);
            visit(value, places);
        }
        let mut before = String::new();
        for argument in &mut self.args {
            let places = secrets::in_argument(&before, argument);
            before.clone_from(argument);
            visit(argument, places);
        }
    }

    pub(crate) fn start_timeout(&self) -> Duration {
        self.start_timeout_ms.map_or(START_TIMEOUT, |ms| Duration::from_millis(ms.get().into()))
    }

    /// Whether it is reached over HTTP, or is downloaded as it starts.
    pub(crate) fn needs_network(&self) -> bool {
        self.url.is_some() || self.launcher().is_some()
    }

    /// What it asks for: what the entry says, or else the host of its `url`, where that is known.
    pub(crate) fn network(&self) -> Network {
        let own_host = || Some(Network::from_iter([HostPort::of_url(self.url.as_ref()?)?]));
        self.sandbox.network.clone().or_else(own_host).unwrap_or(Network::Any(self.needs_network()))
    }

    /// The names in its `${NAME}` templates.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        let texts = self.args.iter().chain(self.env.values()).chain(self.headers.values());
        texts.chain(&self.cwd).chain(&self.url).flat_map(|text| template::variables(text))
    }
}
