use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use turnhouse_process::sandbox::Network;
use turnhouse_protocol::api::Environment;

use crate::{Input, ToolError, WorkspaceTool, remote::Remote};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;
const DEFAULT_SECRETS: [&str; 15] = [
    ".env",
    ".env.*",
    "!.env.example",
    "!.env.sample",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    ".netrc",
    ".git-credentials",
    "**/.aws/credentials",
];

#[derive(Clone)]
pub struct Settings {
    pub root: PathBuf,
    /// Canonical paths that no tool may reach, even inside `root`.
    pub private: Vec<PathBuf>,
    /// Where output that was too long is kept. `read` can read this one private folder.
    pub spill: PathBuf,
    /// Where each command gets a temporary folder.
    pub scratch: PathBuf,
    /// The stem of the lock files through which several processes take turns to write.
    pub locks: Option<PathBuf>,
    pub secret_files: SecretFiles,
    pub shell: ShellSettings,
    /// Those of a configured workspace.
    pub restrictions: Option<Restrictions>,
    /// The client's environment, unfiltered.
    pub env: Environment,
    /// The variables that hold providers' keys.
    pub key_variables: Vec<String>,
    /// The canonical paths of the files that do.
    pub key_files: Vec<PathBuf>,
    /// How to reach the machine that `root` is on, if it is not this one.
    pub remote: Option<Remote>,
}

impl Settings {
    /// The most that is written, edited or sent as an image or a PDF.
    pub(crate) fn max_file_bytes(&self) -> u64 {
        self.restrictions.as_ref().and_then(|it| it.max_file_bytes).unwrap_or(MAX_FILE_BYTES)
    }

    /// Whether a file tool may use what is at this path.
    pub(crate) fn admit(&self, located: &Path, is_folder: bool) -> Result<(), ToolError> {
        let relative = located.strip_prefix(&self.root).map_err(|_| ToolError::Outside)?;
        if self.private.iter().any(|private| located.starts_with(private)) {
            return Err(ToolError::Private);
        }
        let is_key = self.key_files.iter().any(|file| file == located);
        if is_key || self.secret_files.covers(relative, is_folder) {
            Err(ToolError::Secret)
        } else {
            Ok(())
        }
    }

    /// What can be refused without a look at the folder. Both ends of a link check it.
    pub(crate) fn check(&self, tool: WorkspaceTool, input: &Input) -> Result<(), ToolError> {
        let Some(restrictions) = &self.restrictions else { return Ok(()) };
        let text = |key| input.get(key).and_then(Value::as_str).unwrap_or_default();
        let mut variables =
            input.get("env").and_then(Value::as_object).into_iter().flat_map(|env| env.keys());
        if !restrictions.allows(tool) {
            Err(ToolError::Operation)
        } else if tool == WorkspaceTool::Command && !restrictions.commands.contains_key(text("id"))
        {
            Err(ToolError::NoCommand)
        } else if let Some(name) = variables.find(|name| !restrictions.env_allow.contains(name)) {
            Err(ToolError::Variable(name.clone()))
        } else if text("content").len().max(text("new").len()) as u64 > self.max_file_bytes() {
            Err(ToolError::TooLarge(self.max_file_bytes()))
        } else {
            Ok(())
        }
    }
}

/// What commands get beyond the defaults.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShellSettings {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: Network,
    /// Variables that are passed on although their names suggest a secret.
    pub env: Vec<String>,
    pub sandbox: bool,
}

#[derive(Clone, Default, Serialize, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Restrictions {
    /// All of them, if none.
    pub operations: Option<Vec<WorkspaceTool>>,
    pub env_allow: Vec<String>,
    pub commands: BTreeMap<String, Vec<String>>,
    pub max_file_bytes: Option<u64>,
    pub max_output_bytes: Option<usize>,
    pub timeout: Option<Duration>,
}

impl Restrictions {
    pub(crate) fn allows(&self, tool: WorkspaceTool) -> bool {
        self.operations.as_ref().is_none_or(|allowed| allowed.contains(&tool))
    }
}

/// Patterns as in a `.gitignore`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
#[schemars(with = "Vec<String>")]
pub struct SecretFiles {
    patterns: Arc<[String]>,
    /// Kept apart, so that a `!` in one list lifts nothing in another.
    lists: Vec<Arc<Gitignore>>,
}

impl SecretFiles {
    pub(crate) fn covers(&self, relative: &Path, is_folder: bool) -> bool {
        let covers = |list: &Arc<Gitignore>| {
            list.matched_path_or_any_parents(relative, is_folder).is_ignore()
        };
        !relative.as_os_str().is_empty() && self.lists.iter().any(covers)
    }

    pub(crate) fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub(crate) fn and(mut self, other: Option<&Self>) -> Self {
        self.lists.extend(other.into_iter().flat_map(|other| other.lists.clone()));
        self
    }
}

impl TryFrom<Vec<String>> for SecretFiles {
    type Error = ignore::Error;

    fn try_from(patterns: Vec<String>) -> Result<Self, ignore::Error> {
        let mut builder = GitignoreBuilder::new("");
        patterns.iter().try_for_each(|pattern| builder.add_line(None, pattern).map(drop))?;
        Ok(Self { patterns: patterns.into(), lists: vec![builder.build()?.into()] })
    }
}

impl Default for SecretFiles {
    #[expect(clippy::expect_used, reason = "the patterns are constants, and every test loads them")]
    fn default() -> Self {
        DEFAULT_SECRETS.map(str::to_owned).to_vec().try_into().expect("valid patterns")
    }
}
