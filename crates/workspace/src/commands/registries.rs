//! Where the user's own package managers are set to download from.
//!
//! Their config files often hold tokens, so a command cannot read them. It is given copies without.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use turnhouse_gate::trust::HostPort;
use turnhouse_home::{files, logins, text};

use super::environment::looks_secret;

/// In a variable's name or a config's key, one of these says that its URLs are a registry's.
const REGISTRY_WORDS: [&str; 4] = ["registry", "index", "goproxy", "find-links"];
const VARIABLE_PREFIXES: [&str; 6] = ["pip_", "uv_", "npm_config_", "yarn_", "cargo_", "goproxy"];

pub(super) struct Registries {
    /// For each tool that needs one: the variable that names its config, and that without its secrets.
    configs: Vec<(&'static str, String)>,
    pub(super) hosts: BTreeSet<HostPort>,
}

impl Registries {
    /// `is_planted` tells a file that a command could have written.
    pub(super) fn of(env: &BTreeMap<String, String>, is_planted: &dyn Fn(&Path) -> bool) -> Self {
        let variable = |name: &str| env.get(name).map(PathBuf::from);
        let home = variable("HOME").unwrap_or_default();
        let config_home = variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let cargo_home = variable("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
        let first = |paths: &[Option<PathBuf>]| {
            let mut sound = paths
                .iter()
                .flatten()
                .filter(|path| path.is_absolute() && path.exists() && !is_planted(path));
            sound.find_map(|path| text::read_settings(path).ok())
        };
        let npmrc = variable("npm_config_userconfig").or(variable("NPM_CONFIG_USERCONFIG"));
        let private = [
            (
                "PIP_CONFIG_FILE",
                first(&[
                    variable("PIP_CONFIG_FILE"),
                    Some(config_home.join("pip/pip.conf")),
                    Some(home.join(".pip/pip.conf")),
                ]),
            ),
            ("npm_config_userconfig", first(&[npmrc, Some(home.join(".npmrc"))])),
            (
                "UV_CONFIG_FILE",
                first(&[variable("UV_CONFIG_FILE"), Some(config_home.join("uv/uv.toml"))]),
            ),
        ];
        let configs = Vec::from_iter(
            private
                .into_iter()
                .filter_map(|(name, config)| Some((name, without_secrets(&config?)))),
        );

        let readable = [PathBuf::from("/etc/pip.conf"), cargo_home.join("config.toml")]
            .map(|path| first(&[Some(path)]));
        let exported = env
            .keys()
            .filter(|name| is_of_a_package_manager(name))
            .map(|name| format!("{name}={}", env[name]));
        let all = configs
            .iter()
            .map(|(_, config)| config.clone())
            .chain(readable.into_iter().flatten())
            .chain(exported);
        Self { hosts: all.flat_map(|config| hosts_in(&config)).collect(), configs }
    }

    /// Puts the copies in `folder`, and gives the variables that lead the tools to them.
    pub(super) fn write_copies(&self, folder: &Path) -> io::Result<Vec<(String, String)>> {
        let write = |(variable, config): &(&str, String)| {
            let copy = folder.join(variable.to_lowercase());
            if text::read_settings(&copy).ok().as_ref() != Some(config) {
                files::replace(&copy, config.as_bytes())?;
            }
            Ok((variable.to_string(), copy.display().to_string()))
        };
        self.configs.iter().map(write).collect()
    }
}

/// The hosts that the user's package managers download from, for a program that is run with `env`.
pub fn registry_hosts(env: &BTreeMap<String, String>) -> BTreeSet<HostPort> {
    Registries::of(env, &|_| false).hosts
}

/// The variables by which the user's package managers find their registries, from a sandbox that has only
/// `folder` of the user's files. None holds a login.
pub fn registry_variables(
    env: &BTreeMap<String, String>,
    folder: &Path,
) -> io::Result<Vec<(String, String)>> {
    let cargo_home = env
        .get("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(env.get("HOME")?).join(".cargo")));
    if let Some(config) =
        cargo_home.and_then(|it| text::read_settings(&it.join("config.toml")).ok())
    {
        files::replace(&folder.join("config.toml"), without_secrets(&config).as_bytes())?;
    }
    let copies = Registries::of(env, &|_| false).write_copies(folder)?;
    let is_copied = |name: &str| copies.iter().any(|(copied, _)| copied.eq_ignore_ascii_case(name));
    let exported = env.iter().filter(|(name, _)| {
        is_of_a_package_manager(name)
            && !is_copied(name)
            && !looks_secret(name)
            && !turnhouse_egress::is_proxy_variable(name)
    });
    let exported = exported.map(|(name, value)| (name.clone(), logins::remove(value)));
    Ok(exported
        .chain(copies.clone())
        .chain([("CARGO_HOME".into(), folder.display().to_string())])
        .collect())
}

fn is_of_a_package_manager(variable: &str) -> bool {
    VARIABLE_PREFIXES.iter().any(|start| variable.to_lowercase().starts_with(start))
}

/// Whether a package manager's config has a login, even in a comment.
pub fn has_a_login(config: &str) -> bool {
    let sets_one = |line: &str| {
        line.rsplit_once('=').is_some_and(|(keys, value)| {
            looks_secret(keys.trim()) && !value.trim().starts_with('[')
        })
    };
    config.lines().any(sets_one) || logins::find(config).next().is_some()
}

/// Also without its comments, and without a proxy, which the sandbox could not reach.
fn without_secrets(config: &str) -> String {
    let is_kept = |line: &&str| {
        let (key, value) =
            line.split_once('=').map_or(("", ""), |(key, value)| (key.trim(), value.trim()));
        // npm puts a registry's address before each of its logins.
        let is_login = looks_secret(key) && !value.starts_with('[') || key.starts_with("//");
        !(is_login || key.ends_with("proxy") || line.trim_start().starts_with(['#', ';']))
    };
    config.lines().filter(is_kept).map(|line| logins::remove(line) + "\n").collect()
}

fn hosts_in(config: &str) -> Vec<HostPort> {
    let mut hosts = Vec::new();
    let (mut section, mut key) = ("", "");
    for line in config.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        // A line with neither goes on with the last key's value.
        match line.split_once('=').filter(|(before, _)| !before.contains("://")) {
            Some((before, _)) => key = before,
            None if line.starts_with('[') => section = line,
            None => {}
        }
        if REGISTRY_WORDS.iter().any(|word| [section, key].concat().to_lowercase().contains(word)) {
            let words = line.split(|c: char| c.is_whitespace() || "=,|\"'+".contains(c));
            hosts.extend(words.filter_map(HostPort::of_url));
        }
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_the_registries_and_no_login() {
        let config = "@acme:registry=https://npm.acme.test/\n//npm.acme.test/:_authToken=s3cret\n_auth = s3cret\n\
                      # token s3cret\nproxy=http://proxy.test\nindex-url = https://me:s3@cret@pypi.test:8443/simple\n\
                      extra-index-url =\n    http://more.test/simple\nhomepage=https://other.test\n";
        let copy = without_secrets(config);
        assert!(!copy.contains("cret") && !copy.contains("proxy"), "{copy}");
        assert!(copy.contains(
            "@acme:registry=https://npm.acme.test/\nindex-url = https://pypi.test:8443/simple\n"
        ));
        let harmless =
            "registry=https://a.test/feed@Local/npm/\ncache-keys = [\n  { file = \"a\" },\n]\n";
        assert_eq!(without_secrets(harmless), harmless);
        let hosts = Vec::from_iter(hosts_in(&copy).iter().map(HostPort::to_string));
        assert_eq!(hosts, ["npm.acme.test:443", "pypi.test:8443", "more.test:80"]);
    }
}
