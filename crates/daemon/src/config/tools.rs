//! The sections of the config that are about tools.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::Breaker;
use turnhouse_gate::trust::Network;
use turnhouse_home::paths::UserPath;
use turnhouse_process::Limits;
use turnhouse_protocol::ModelId;
use turnhouse_workspace::{OperationKind, Remote, Restrictions, SecretFiles, ShellSettings};

use super::values::{Milliseconds, ValueError, Words};

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tools {
    pub(crate) secret_files: SecretFiles,
    pub(crate) reflection_model: Option<ModelId>,
    pub(crate) max_offered_tokens: usize,
    pub(super) retries: u32,
    breaker_failures: NonZeroU32,
    breaker_ms: Milliseconds,
    pub(super) record_calls: bool,
}

impl Default for Tools {
    fn default() -> Self {
        Self {
            secret_files: SecretFiles::default(),
            reflection_model: None,
            max_offered_tokens: 10_000,
            retries: 2,
            breaker_failures: const { NonZeroU32::new(5).unwrap() },
            breaker_ms: Milliseconds(30_000),
            record_calls: false,
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Shell {
    read: Vec<UserPath>,
    write: Vec<UserPath>,
    network: Option<Network>,
    env: Vec<String>,
    sandbox: Option<bool>,
    memory_bytes: Option<NonZeroU64>,
    max_processes: Option<NonZeroU32>,
    idle_ms: Option<NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Workspace {
    pub(crate) root: UserPath,
    via: Option<Words>,
    /// What `via` runs, in place of `turnhouse node`.
    node_command: Option<Words>,
    silence_ms: Option<NonZeroU32>,
    operations: Option<Vec<OperationKind>>,
    #[serde(default)]
    env_allow: Vec<String>,
    #[serde(default)]
    commands: BTreeMap<String, Words>,
    max_file_bytes: Option<NonZeroU64>,
    max_output_bytes: Option<NonZeroUsize>,
    timeout_ms: Option<Milliseconds>,
}

impl Tools {
    pub(super) fn breaker(&self) -> Breaker {
        Breaker { threshold: self.breaker_failures.get(), pause: self.breaker_ms.duration() }
    }
}

impl Shell {
    /// For a remote workspace the paths stay as they were written, since `~` is the node's to expand.
    pub(super) fn over(&self, lower: ShellSettings, is_remote: bool) -> ShellSettings {
        let Self { read, write, network, env, sandbox, memory_bytes, max_processes, idle_ms } =
            self;
        let path =
            |user: &UserPath| if is_remote { user.written.clone() } else { user.path.clone() };
        let paths = |paths: &[UserPath]| paths.iter().map(path).collect();
        ShellSettings {
            read: [lower.read, paths(read)].concat(),
            write: [lower.write, paths(write)].concat(),
            network: match (lower.network, network.clone()) {
                (lower @ Network::List(_), Some(own @ Network::List(_))) => lower.and(own),
                (lower, own) => own.unwrap_or(lower),
            },
            env: [lower.env, env.clone()].concat(),
            sandbox: sandbox.unwrap_or(lower.sandbox),
            proxy_only: lower.proxy_only,
            limits: Limits {
                memory_bytes: memory_bytes.or(lower.limits.memory_bytes),
                max_processes: max_processes.or(lower.limits.max_processes),
            },
            idle: idle_ms.map_or(lower.idle, |ms| Duration::from_millis(ms.get().into())),
        }
    }
}

impl Workspace {
    pub(super) fn check(&self) -> Result<(), ValueError> {
        match &self.via {
            Some(_) if !self.root.written.is_absolute() => Err(ValueError::RemoteRoot),
            None if self.node_command.is_some() || self.silence_ms.is_some() => {
                Err(ValueError::NoVia)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn remote(&self, name: &str) -> Option<Remote> {
        let Words(via) = self.via.as_ref()?;
        let usual = ["turnhouse".to_owned(), "node".to_owned()];
        let node = self.node_command.as_ref().map_or(&usual[..], |Words(words)| words);
        let silence = Duration::from_millis(self.silence_ms.map_or(30_000, |ms| ms.get().into()));
        Some(Remote { name: name.to_owned(), command: [via, node].concat(), silence })
    }

    pub(crate) fn restrictions(&self) -> Restrictions {
        Restrictions {
            operations: self.operations.clone(),
            env_allow: self.env_allow.clone(),
            commands: self
                .commands
                .iter()
                .map(|(id, Words(words))| (id.clone(), words.clone()))
                .collect(),
            max_file_bytes: self.max_file_bytes.map(NonZeroU64::get),
            max_output_bytes: self.max_output_bytes.map(NonZeroUsize::get),
            timeout: self.timeout_ms.map(Milliseconds::duration),
        }
    }
}
