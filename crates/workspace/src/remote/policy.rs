//! `[node]` in the config of the machine that serves a workspace. It can only take away.

use std::{collections::BTreeMap, num::NonZeroU64, path::Path, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_gate::trust::Network;
use turnhouse_home::paths::UserPath;

use crate::{
    operation::OperationKind,
    settings::{Restrictions, SecretFiles, ShellSettings},
};

/// What is left unset is as the daemon asks.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodePolicy {
    roots: Option<Vec<UserPath>>,
    operations: Option<Vec<OperationKind>>,
    commands: Option<BTreeMap<String, Vec<String>>>,
    env_allow: Option<Vec<String>>,
    max_file_bytes: Option<NonZeroU64>,
    pub(super) max_output_bytes: Option<usize>,
    timeout_ms: Option<NonZeroU64>,
    read: Option<Vec<UserPath>>,
    write: Option<Vec<UserPath>>,
    network: Option<bool>,
    sandbox: bool,
    pub(super) secret_files: Option<SecretFiles>,
}

impl NodePolicy {
    pub(super) fn allows_root(&self, root: &Path) -> bool {
        is_within(root, self.roots.as_deref())
    }

    pub(super) fn allows_network(&self) -> bool {
        self.network != Some(false)
    }

    pub(super) fn allows_writing(&self, path: &Path) -> bool {
        is_within(path, self.write.as_deref().or(self.roots.as_deref()))
    }

    pub(super) fn narrow(&self, asked: &mut Restrictions) {
        if let Some(allowed) = &self.operations {
            asked
                .operations
                .get_or_insert_with(|| allowed.clone())
                .retain(|tool| allowed.contains(tool));
        }
        // By its words too, or a daemon could run anything under an allowed name.
        asked.commands.retain(|id, words| {
            self.commands.as_ref().is_none_or(|own| own.get(id) == Some(words))
        });
        // A variable such as PATH would choose what a pinned command runs, and widen the sandbox.
        let allows_any = self.commands.is_none() && !self.confines();
        asked
            .env_allow
            .retain(|name| self.env_allow.as_ref().map_or(allows_any, |own| own.contains(name)));
        asked.max_file_bytes = least(asked.max_file_bytes, self.max_file_bytes.map(Into::into));
        asked.timeout =
            least(asked.timeout, self.timeout_ms.map(|ms| Duration::from_millis(ms.get())));
    }

    pub(super) fn narrow_shell(&self, asked: &mut ShellSettings) {
        for (paths, own) in [(&mut asked.read, &self.read), (&mut asked.write, &self.write)] {
            paths.retain(|path| is_within(path, own.as_deref().or(self.roots.as_deref())));
        }
        if !self.allows_network() {
            asked.network = Network::default();
        }
        // Without the sandbox, none of these would hold a command back.
        asked.sandbox |= self.confines();
    }

    fn confines(&self) -> bool {
        let has_paths = self.roots.is_some() || self.read.is_some() || self.write.is_some();
        self.sandbox || has_paths || self.network == Some(false)
    }
}

fn is_within(path: &Path, allowed: Option<&[UserPath]>) -> bool {
    let holds = |folder: &UserPath| match (path.canonicalize(), folder.path.canonicalize()) {
        (Ok(path), Ok(folder)) => path.starts_with(folder),
        _ => false,
    };
    allowed.is_none_or(|folders| folders.iter().any(holds))
}

fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}
