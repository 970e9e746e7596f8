//! What a manifest must satisfy beyond its shape.

use turnhouse_gate::trust::Access;
use turnhouse_home::{paths, text};

use super::{config_key::ConfigKey, error::ManifestError, permission};
use crate::synaps::{config_files, variables::override_prefix};

/// The providers whose `NAME_API_KEY` no extension may ask for.
const KEY_OWNERS: [&str; 10] = [
    "ANTHROPIC",
    "OPENAI",
    "GEMINI",
    "GOOGLE",
    "XAI",
    "GROQ",
    "OPENROUTER",
    "DEEPSEEK",
    "MISTRAL",
    "LOCAL",
];
/// Other variables that no extension may ask for.
const RESERVED: [&str; 8] = [
    "OPENAI_CODEX_ACCESS_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];

pub(super) fn check_program(command: &str, access: &Access) -> Result<(), ManifestError> {
    if command.trim().is_empty() {
        return Err(ManifestError::Rule("the `command` is blank"));
    }
    check_permissions(access)
}

pub(super) fn check(id: &str, access: &Access, config: &[ConfigKey]) -> Result<(), ManifestError> {
    config.iter().try_for_each(check_config_key)?;
    if let Some(name) = access.secrets.iter().find(|name| is_reserved(name, id)) {
        return Err(ManifestError::ReservedSecret(name.clone()));
    }
    let sandbox = &access.sandbox;
    match sandbox.read.iter().chain(&sandbox.write).find(|path| paths::expand(path).is_none()) {
        Some(path) => Err(ManifestError::SandboxPath(path.clone())),
        None => Ok(()),
    }
}

fn check_permissions(Access { permissions, hooks, .. }: &Access) -> Result<(), ManifestError> {
    if let Some(typed) = permissions.iter().find(|name| permission::meaning(name).is_none()) {
        let nearest =
            text::nearest(typed, permission::ALL.map(|(name, _)| name)).unwrap_or_default();
        return Err(ManifestError::Permission { typed: typed.clone(), nearest });
    }
    for hook in hooks {
        let needed = permission::for_hook(hook.kind);
        if !permissions.contains(needed) {
            return Err(ManifestError::HookPermission(hook.kind, needed));
        }
        if hook.tool.is_some() && !permission::is_for_tools(hook.kind) {
            return Err(ManifestError::Rule("only a tool hook can have a `tool`"));
        }
    }
    if hooks.is_empty()
        && permissions.iter().all(|name| permission::FOR_HOOKS.contains(&name.as_str()))
    {
        return Err(ManifestError::Rule(
            "there must be a hook, or a permission such as tools.register",
        ));
    }
    Ok(())
}

fn check_config_key(
    ConfigKey { key, secret_env, host_context, .. }: &ConfigKey,
) -> Result<(), ManifestError> {
    let problem = if !config_files::is_key(key) {
        "must not be empty, or hold a space or any of . / = #"
    } else if secret_env.is_some() && host_context.is_some() {
        "cannot have both secret_env and host_context"
    } else {
        return Ok(());
    };
    Err(ManifestError::ConfigKey { key: key.clone(), problem })
}

pub(super) fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

pub(super) fn is_reserved(name: &str, id: &str) -> bool {
    RESERVED.contains(&name)
        || name.strip_suffix("_API_KEY").is_some_and(|owner| KEY_OWNERS.contains(&owner))
        || name.starts_with("TURNHOUSE_")
        || name.starts_with("SYNAPS_") && !name.starts_with(&override_prefix(id))
}
