//! A command's environment: the client's, less what may be a secret.

use std::{collections::BTreeMap, path::Path};

use turnhouse_protocol::api::Environment;

use crate::settings::WorkspaceSettings;

/// What any command needs. The daemon's own stand in for those that the client did not send.
const BASICS: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "CARGO_HOME", "RUSTUP_HOME"];
const SECRET_WORDS: [&str; 13] = [
    "KEY",
    "KEYS",
    "APIKEY",
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASS",
    "PASSPHRASE",
    "PASSWORD",
    "PASSWD",
    "CREDENTIAL",
    "CREDENTIALS",
    "AUTH",
];
/// Nobody is there to close an editor or a pager, or to type a password.
const UNATTENDED: [(&str, &str); 9] = [
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("npm_config_update_notifier", "false"),
];
/// What tools would otherwise write in the user's home.
const IN_SCRATCH: [&str; 2] = ["XDG_CACHE_HOME", "npm_config_logs_dir"];

pub(super) fn for_command(
    settings: &WorkspaceSettings,
    scratch: &Path,
) -> BTreeMap<String, String> {
    let is_wanted = |(name, _): &(&str, &str)| match &settings.restrictions {
        Some(restrictions) => BASICS.contains(name) || is_named(&restrictions.env_allow, name),
        None => is_named(&settings.shell.env, name) || !looks_secret(name),
    };
    let scratch = scratch.display().to_string();
    let fixed = UNATTENDED.into_iter().chain(IN_SCRATCH.map(|name| (name, scratch.as_str())));
    over_the_basics(without_keys(settings).filter(is_wanted).chain(fixed))
}

/// For the user's own command, which may need an SSH agent or a cluster's token.
pub(crate) fn for_via(settings: &WorkspaceSettings) -> BTreeMap<String, String> {
    over_the_basics(without_keys(settings))
}

/// What leaves this machine. A node has basics of its own.
pub(crate) fn for_node(settings: &WorkspaceSettings) -> Environment {
    let allowed = settings.restrictions.as_ref().map_or(&[][..], |it| &it.env_allow);
    without_keys(settings).filter(|(name, _)| is_named(allowed, name)).collect()
}

fn without_keys(settings: &WorkspaceSettings) -> impl Iterator<Item = (&str, &str)> {
    let keys: Vec<_> =
        settings.key_variables.iter().filter_map(|name| settings.env.get(name)).collect();
    settings.env.iter().filter(move |(name, value)| {
        let is_sound = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
        is_sound && !is_named(&settings.key_variables, name) && !keys.contains(value)
    })
}

fn over_the_basics<'a>(
    variables: impl Iterator<Item = (&'a str, &'a str)>,
) -> BTreeMap<String, String> {
    let basics =
        BASICS.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
    basics.chain(variables.map(|(name, value)| (name.to_owned(), value.to_owned()))).collect()
}

fn is_named(names: &[String], name: &str) -> bool {
    names.iter().any(|named| named == name)
}

fn looks_secret(name: &str) -> bool {
    let name = name.to_uppercase();
    // git's own `GIT_CONFIG_KEY_0` names a setting, and git fails if it is missing.
    !name.starts_with("GIT_CONFIG_")
        && (name.starts_with("TURNHOUSE_")
            || name.ends_with("PASSWORD")
            || name.split('_').any(|word| SECRET_WORDS.contains(&word)))
}
