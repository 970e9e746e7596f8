//! A command's environment: the client's, less what may be a secret.

use std::{collections::BTreeMap, path::Path};

use crate::Settings;

/// What any command needs. The daemon's own stand in for those that the client did not send.
const BASICS: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "CARGO_HOME", "RUSTUP_HOME"];
const SECRET_WORDS: [&str; 8] =
    ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIALS", "AUTH"];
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

pub(super) fn for_command(settings: &Settings, scratch: &Path) -> BTreeMap<String, String> {
    let keys: Vec<_> =
        settings.key_variables.iter().filter_map(|name| settings.env.get(name)).collect();
    let is_named = |names: &[String], name: &str| names.iter().any(|named| named == name);
    let is_passed = |(name, value): &(&str, &str)| {
        let is_wanted = match &settings.restrictions {
            Some(restrictions) => BASICS.contains(name) || is_named(&restrictions.env_allow, name),
            None => is_named(&settings.shell.env, name) || !looks_secret(name),
        };
        let is_sound = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
        is_wanted && is_sound && !is_named(&settings.key_variables, name) && !keys.contains(value)
    };
    let basics =
        BASICS.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
    let own = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    let scratch = scratch.display().to_string();
    let fixed = UNATTENDED.into_iter().chain(IN_SCRATCH.map(|name| (name, scratch.as_str())));
    basics.chain(settings.env.iter().filter(is_passed).chain(fixed).map(own)).collect()
}

fn looks_secret(name: &str) -> bool {
    let name = name.to_uppercase();
    // git's own `GIT_CONFIG_KEY_0` names a setting, and git fails if it is missing.
    !name.starts_with("GIT_CONFIG_")
        && (name.starts_with("TURNHOUSE_")
            || name.ends_with("PASSWORD")
            || name.split('_').any(|word| SECRET_WORDS.contains(&word)))
}
