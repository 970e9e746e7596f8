//! Why an extension is invalid.

use std::{io, path::PathBuf};

use turnhouse_home::text;
use turnhouse_plugin::PluginError;
use turnhouse_protocol::extension::HookKind;

/// What is wrong with an extension's manifest or name. Each message reads as the end of "the
/// extension ID is invalid: …".
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(
        "{}",
        if .0.is_empty() {
            "it has neither extension.json nor any skill, command, agent, hook or MCP server; if one of its folders has, name that with --subdir".to_owned()
        } else {
            format!("nothing that it has can work here: {}", .0.join("; "))
        }
    )]
    Empty(Vec<String>),
    #[error(transparent)]
    Plugin(#[from] PluginError),
    #[error("its `setup` must be a script's path, or {{command, args?, network?}}: {}", text::suggest_key(&.0.to_string()))]
    Setup(serde_json::Error),
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}: {}", path.display(), text::suggest_key(&source.to_string()))]
    Malformed { path: PathBuf, source: serde_json::Error },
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
