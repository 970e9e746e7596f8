//! A command's environment: the client's, less what may be a secret.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use turnhouse_process::sandbox::Policy;
use turnhouse_protocol::api::Environment;

use crate::settings::WorkspaceSettings;

/// What any command needs. The daemon's own stand in for those that the client did not send.
const BASICS: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "CARGO_HOME", "RUSTUP_HOME"];
/// A name with one of these as a word suggests a secret.
const SECRET_WORDS: [&str; 12] = [
    "KEY",
    "KEYS",
    "SECRETS",
    "PASS",
    "SSHPASS",
    "PWD",
    "PW",
    "PAT",
    "AUTH",
    "CREDS",
    "COOKIE",
    "AUTHORIZATION",
];
/// So does one with a word that ends in one of these.
const SECRET_ENDINGS: [&str; 11] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "PRIVATEKEY",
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

pub(super) fn looks_secret(name: &str) -> bool {
    let is_secret = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    // git's own `GIT_CONFIG_KEY_0` names a setting, and git fails if it is missing.
    let is_harmless = name == "PWD" || name.starts_with("GIT_CONFIG_KEY_");
    let plain = name.to_uppercase();
    !is_harmless
        && (plain.starts_with("TURNHOUSE_")
            || [plain, with_humps_apart(name)]
                .iter()
                .any(|it| it.split(|c: char| !c.is_alphabetic()).any(is_secret)))
}

/// `accessToken` as `ACCESS_TOKEN`.
fn with_humps_apart(name: &str) -> String {
    name.chars()
        .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_uppercase()))
        .collect()
}

/// npm fails if it cannot write its cache, even when all that it needs is there.
pub(super) fn redirect_npm_cache(
    env: &mut BTreeMap<String, String>,
    policy: &Policy,
    scratch: &Path,
) {
    let own = env.get("npm_config_cache").or(env.get("NPM_CONFIG_CACHE")).map(PathBuf::from);
    let cache = own.or_else(|| Some(Path::new(env.get("HOME")?).join(".npm")));
    if !cache
        .and_then(|cache| cache.canonicalize().ok())
        .is_some_and(|cache| policy.may_write(&cache))
    {
        env.remove("NPM_CONFIG_CACHE");
        env.insert("npm_config_cache".into(), scratch.join("npm").display().to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_told_however_its_name_is_spelled() {
        let secret = "npm_config__authToken accessToken MYSQL_PWD PGPASSWORD apiKey2 GITHUB_PAT dbPass \
                      npm_config_//r.test/:_auth AWSSECRETKEY gh-token SLACKTOKEN_2 sshKey";
        let harmless = "PWD OLDPWD PATH KEYBOARD MONKEY TOKENIZERS_PARALLELISM GIT_AUTHOR_NAME GIT_CONFIG_KEY_0 COMPASS";
        for (names, expected) in [(secret, true), (harmless, false)] {
            for name in names.split_whitespace() {
                assert_eq!(looks_secret(name), expected, "{name}");
            }
        }
    }
}
