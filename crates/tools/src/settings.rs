use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Deserialize;
use turnhouse_process::sandbox::Network;
use turnhouse_protocol::api::Environment;

use crate::WorkspaceTool;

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
    pub secret_files: SecretFiles,
    pub shell: ShellSettings,
    /// Those of a configured workspace.
    pub restrictions: Option<Restrictions>,
    /// The client's environment, unfiltered.
    pub env: Environment,
    /// The variables that hold providers' keys.
    pub key_variables: Vec<String>,
}

/// What commands get beyond the defaults.
#[derive(Clone)]
pub struct ShellSettings {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: Network,
    /// Variables that are passed on although their names suggest a secret.
    pub env: Vec<String>,
    pub sandbox: bool,
}

#[derive(Clone, Default)]
pub struct Restrictions {
    /// All of them, if none.
    pub operations: Option<Vec<WorkspaceTool>>,
    pub env_allow: Vec<String>,
    pub commands: BTreeMap<String, Vec<String>>,
    pub max_file_bytes: Option<u64>,
    pub max_output_bytes: Option<usize>,
    pub timeout: Option<Duration>,
}

/// Patterns as in a `.gitignore`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct SecretFiles(Arc<Gitignore>);

impl SecretFiles {
    pub(crate) fn covers(&self, relative: &Path, is_folder: bool) -> bool {
        !relative.as_os_str().is_empty()
            && self.0.matched_path_or_any_parents(relative, is_folder).is_ignore()
    }
}

impl TryFrom<Vec<String>> for SecretFiles {
    type Error = ignore::Error;

    fn try_from(patterns: Vec<String>) -> Result<Self, ignore::Error> {
        let mut builder = GitignoreBuilder::new("");
        patterns.iter().try_for_each(|pattern| builder.add_line(None, pattern).map(drop))?;
        Ok(Self(builder.build()?.into()))
    }
}

impl Default for SecretFiles {
    #[expect(clippy::expect_used, reason = "the patterns are constants, and every test loads them")]
    fn default() -> Self {
        DEFAULT_SECRETS.map(str::to_owned).to_vec().try_into().expect("valid patterns")
    }
}
