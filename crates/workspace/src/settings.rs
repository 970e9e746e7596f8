use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use turnhouse_gate::{
    policy::{Line, Policy},
    trust::Network,
};
use turnhouse_process::Limits;
use turnhouse_protocol::api::Environment;

use crate::{
    call::{Consent, Target},
    error::OperationError,
    operation::{Operand, Operation, OperationKind},
    triggers,
};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;
const IDLE: Duration = Duration::from_secs(4 * 60 * 60);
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

/// All that is decided about a workspace before a turn opens it.
#[derive(Clone, Default)]
pub struct WorkspaceSettings {
    pub root: PathBuf,
    /// The top of the repository that the session began in. None above it counts, so a command gains
    /// nothing by removing its `.git`.
    pub repository: Option<PathBuf>,
    /// Canonical folders that tools may use as they do `root`.
    pub added: Vec<PathBuf>,
    /// Canonical paths that no tool may reach, even inside `root`.
    pub private: Vec<PathBuf>,
    /// Where output that was too long is kept. `read` can read this one private folder.
    pub spill: PathBuf,
    /// Where each session gets a temporary folder.
    pub scratch: PathBuf,
    /// The stem of the lock files through which several processes take turns to write.
    pub locks: Option<PathBuf>,
    pub secret_files: SecretFiles,
    /// The file with the user's own instructions for models.
    pub instructions: PathBuf,
    /// Every `shell` command is then held to `read_only`.
    pub is_read_only: bool,
    /// The folders of skills, and of extensions that have some. Commands may read them, to run their scripts.
    pub skill_folders: Vec<PathBuf>,
    pub shell: ShellSettings,
    /// Those of a configured workspace.
    pub restrictions: Option<Restrictions>,
    /// The client's environment, unfiltered.
    pub env: Environment,
    /// On a node, the node's own, which has the proxy that leads out of its network.
    pub node_env: Option<Environment>,
    /// The variables that hold providers' keys.
    pub key_variables: Vec<String>,
    /// The canonical paths of the files that do.
    pub key_files: Vec<PathBuf>,
    /// How to reach the machine that `root` is on, if it is not this one.
    pub remote: Option<Remote>,
}

impl WorkspaceSettings {
    /// The most that is written, edited or sent as an image or a PDF.
    pub(crate) fn max_file_bytes(&self) -> u64 {
        self.restrictions.as_ref().and_then(|it| it.max_file_bytes).unwrap_or(MAX_FILE_BYTES)
    }

    /// Whether a file tool may use what is at this path.
    pub(crate) fn admit(&self, located: &Path, is_folder: bool) -> Result<(), OperationError> {
        let relative = located.strip_prefix(&self.root).map_err(|_| OperationError::Outside)?;
        if self.private.iter().any(|private| located.starts_with(private)) {
            return Err(OperationError::Private);
        }
        let is_key = self.key_files.iter().any(|file| file == located);
        if is_key || self.secret_files.covers(relative, is_folder) {
            Err(OperationError::Secret)
        } else {
            Ok(())
        }
    }

    /// Whether `secret_files` would cover a file at this path from the root.
    pub(crate) fn names_a_secret(&self, relative: &Path) -> bool {
        self.secret_files.covers(relative, false)
    }

    /// What can be refused without a look at the folder. Both ends of a link check it.
    pub(crate) fn check(&self, operation: &Operation) -> Result<(), OperationError> {
        let Some(restrictions) = &self.restrictions else { return Ok(()) };
        if !restrictions.allows(operation.kind()) {
            return Err(OperationError::Operation);
        }
        let check_size = |text: &str| match self.max_file_bytes() {
            limit if text.len() as u64 > limit => Err(OperationError::TooLarge(limit)),
            _ => Ok(()),
        };
        match operation {
            Operation::Write(write) => check_size(&write.content),
            Operation::Edit(edit) => check_size(&edit.new),
            Operation::Command(command) if !restrictions.commands.contains_key(&command.id) => {
                Err(OperationError::NoCommand)
            }
            Operation::Command(command) => {
                match command.env.keys().find(|name| !restrictions.env_allow.contains(name)) {
                    Some(name) => Err(OperationError::Variable(name.clone())),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// What the operation would act on. `locate` says where a path leads.
    pub(crate) fn target(
        &self,
        operation: &Operation,
        locate: impl FnOnce(&str) -> Option<PathBuf>,
    ) -> Target {
        let written = match operation.operand() {
            Operand::Path(written) => written,
            Operand::Command(command) if !operation.may_write() => {
                return Target { consent: Consent::Needless, ..Target::of(command) };
            }
            Operand::Command(command) => return Target::of(command),
            Operand::Process => return Target { consent: Consent::Needless, ..Target::of("") },
        };
        let path = locate(written);
        let relative = path.as_deref().map(|path| path.strip_prefix(&self.root).unwrap_or(path));
        let subject = relative.map(|path| path.display().to_string()).unwrap_or_default();
        let is_a_trigger = !operation.kind().is_read_only()
            && (is_gits_own(subject.as_ref())
                || path.as_deref().is_some_and(|path| self.is_a_hook(path)));
        Target {
            subject,
            path,
            consent: if is_a_trigger { Consent::Always } else { Consent::Usual },
        }
    }

    /// Hooks may be kept outside `.git`. Only the machine that has the folder can tell.
    fn is_a_hook(&self, path: &Path) -> bool {
        self.remote.is_none()
            && triggers::paths(self).iter().any(|trigger| path.starts_with(trigger))
    }

    /// What commands may reach, in words for the model.
    pub fn reach(&self) -> String {
        let ShellSettings { read, write, network, sandbox, .. } = &self.shell;
        if self.is_read_only {
            return "It can only read: it writes nothing but $TMPDIR, and has no network.".into();
        }
        if !sandbox {
            return String::new();
        }
        let and = |paths: &[&[PathBuf]]| {
            String::from_iter(paths.concat().iter().map(|path| format!(", {}", path.display())))
        };
        let network = match network {
            Network::Any(true) if self.shell.proxy_only => {
                "It may reach the hosts that the administrator allows".to_owned()
            }
            Network::Any(true) => "It may use the network".to_owned(),
            Network::List(entries) if !entries.is_empty() => {
                let entries = Vec::from_iter(entries.iter().map(ToString::to_string)).join(", ");
                let others = if network.only_ports().is_some() {
                    ""
                } else {
                    ", and its own servers on localhost. The user is asked about other hosts"
                };
                format!("It may reach {entries}{others}")
            }
            _ => "It may reach its own servers on localhost. The user is asked about other hosts"
                .to_owned(),
        };
        format!(
            "It runs in a sandbox: it writes the workspace{} and $TMPDIR, and also reads the repository{} and the system. {network}.",
            and(&[&self.added, write]),
            and(&[read]),
        )
    }
}

fn is_gits_own(path: &Path) -> bool {
    path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
}

/// How to reach a workspace on another machine.
#[derive(Clone)]
pub struct Remote {
    /// The workspace's name in the config.
    pub name: String,
    /// The whole command that starts a node and carries its stdio.
    pub command: Vec<String>,
    /// After this long with nothing from the other end, the link is taken to be lost.
    pub silence: Duration,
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
    /// Whether every connection has to pass the proxy, however much `network` allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proxy_only: bool,
    pub limits: Limits,
    /// After this long with no command, a session's processes and its temporary folder go.
    pub idle: Duration,
}

impl Default for ShellSettings {
    fn default() -> Self {
        Self {
            read: vec![],
            write: vec![],
            network: Network::default(),
            env: vec![],
            sandbox: true,
            proxy_only: false,
            limits: Limits::default(),
            idle: IDLE,
        }
    }
}

impl ShellSettings {
    /// Takes away what the policy forbids.
    pub fn narrow(&mut self, policy: &Policy) {
        self.sandbox |= policy.sandbox_requirement().is_some();
        self.proxy_only |= policy.proxy_requirement().is_some();
    }

    /// The policy's line that these fall short of, if it has become stricter since they were narrowed.
    pub fn breach<'a>(&self, policy: &'a Policy) -> Option<&'a Line> {
        let of_sandbox = policy.sandbox_requirement().filter(|_| !self.sandbox);
        of_sandbox.or(policy.proxy_requirement().filter(|_| !self.proxy_only && self.is_direct()))
    }

    /// Whether `network` can be enforced with no proxy.
    fn is_direct(&self) -> bool {
        self.network == Network::Any(true) || self.network.only_ports().is_some()
    }
}

/// What a `[workspaces.NAME]` of the config takes away.
#[derive(Clone, Default, Serialize, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Restrictions {
    /// Unset, all are allowed.
    pub operations: Option<Vec<OperationKind>>,
    pub env_allow: Vec<String>,
    pub commands: BTreeMap<String, Vec<String>>,
    pub max_file_bytes: Option<u64>,
    pub max_output_bytes: Option<usize>,
    pub timeout: Option<Duration>,
}

impl Restrictions {
    pub fn allows(&self, tool: OperationKind) -> bool {
        let tool = if tool == OperationKind::Process { OperationKind::Shell } else { tool };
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

    /// As `covers`, for a walk that has tested the folders above it.
    pub(crate) fn names(&self, relative: &Path, is_folder: bool) -> bool {
        self.lists.iter().any(|list| list.matched(relative, is_folder).is_ignore())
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
