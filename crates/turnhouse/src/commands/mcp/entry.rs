//! One server of another client's config, as an `[mcp.NAME]` entry.

use std::{collections::BTreeMap, num::NonZeroU32, path::Path};

use serde_json::{Map, Value};
use turnhouse_gate::trust::{HostPort, Network, WorkspaceAccess};
use turnhouse_home::{Home, paths};
use turnhouse_host::mcp::{McpError, McpServer};
use turnhouse_workspace::registry_hosts;

use super::foreign::Found;

const WORKSPACE: &str = "${workspace}";
const PROJECT_FILES: [&str; 2] = ["package.json", "pyproject.toml"];

/// Why an entry is skipped. Each reads as a reason after the server's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum EntryError {
    #[error("it is not a table of settings")]
    NoTable,
    #[error("its `{0}` must be {1}")]
    Shape(&'static str, &'static str),
    #[error("it is switched off there")]
    Disabled,
    #[error("it uses the transport `{0}`, and Turnhouse has only stdio and streamable HTTP")]
    Transport(String),
    #[error("something else has that name here; rename one of the two")]
    NameTaken,
    #[error(transparent)]
    Invalid(#[from] McpError),
}

pub(super) struct Translation {
    pub(super) server: McpServer,
    pub(super) warnings: Vec<String>,
}

/// An entry's keys. Each is taken out as it is understood, and the rest are warned of.
struct Fields<'a> {
    project: &'a Path,
    rest: Map<String, Value>,
    warnings: Vec<String>,
}

pub(super) fn translate(home: &Home, found: &Found) -> Result<Translation, EntryError> {
    if found.is_switched_off {
        return Err(EntryError::Disabled);
    }
    let rest = found.entry.as_object().ok_or(EntryError::NoTable)?.clone();
    let mut fields = Fields { project: &found.project, rest, warnings: Vec::new() };
    let mut server = fields.server()?;
    let Fields { rest, mut warnings, .. } = fields;
    warnings
        .extend(rest.keys().map(|key| format!("its `{key}` has no meaning here, and is left out")));
    anchor(&mut server, &found.project);
    propose_sandbox(home, &mut server, &mut warnings);
    server.check()?;
    Ok(Translation { server, warnings })
}

impl Fields<'_> {
    fn server(&mut self) -> Result<McpServer, EntryError> {
        if self.take("disabled") == Some(true.into()) || self.take("enabled") == Some(false.into())
        {
            return Err(EntryError::Disabled);
        }
        let kind = self.text(&["type", "transport"])?.map(|kind| kind.to_lowercase());
        if let Some(kind) = kind.filter(|kind| ["sse", "ws", "websocket"].contains(&kind.as_str()))
        {
            return Err(EntryError::Transport(kind));
        }
        let mut words = self.command()?.into_iter();
        let mut server = McpServer {
            url: self.text(&["url", "serverUrl", "httpUrl"])?,
            cwd: self.text(&["cwd"])?,
            env: self.table(&["env", "environment"])?,
            headers: self.table(&["headers", "http_headers"])?,
            ..McpServer::default()
        };
        server.command = words.next();
        server.args = words.chain(self.list("args")?).collect();
        // Codex lists the names of variables, where the other clients write `${NAME}`.
        let referred = |name: &str| format!("${{{name}}}");
        server.env.extend(self.list("env_vars")?.iter().map(|name| (name.clone(), referred(name))));
        let headers = self.table(&["env_http_headers"])?.into_iter();
        server.headers.extend(headers.map(|(header, name)| (header, referred(&name))));
        if let Some(name) = self.text(&["bearer_token_env_var"])? {
            server.headers.insert("Authorization".into(), format!("Bearer {}", referred(&name)));
        }
        for key in ["enabled_tools", "includeTools", "tools"] {
            let is_given = self.rest.get(key).is_some_and(|names| !names.is_null());
            let names = self.list(key)?;
            if is_given && names != ["*"] {
                server.tools = Some(names.into_iter().collect());
            }
        }
        for key in ["disabled_tools", "disabledTools", "excludeTools"] {
            server.exclude_tools.extend(self.list(key)?);
        }
        let seconds = self.take("startup_timeout_sec").and_then(|seconds| seconds.as_f64());
        server.start_timeout_ms =
            seconds.and_then(|seconds| NonZeroU32::new((seconds * 1e3) as u32));
        Ok(server)
    }

    /// The program and any arguments that stand with it, from a list or from a command line.
    fn command(&mut self) -> Result<Vec<String>, EntryError> {
        let mut words = match self.rest.get("command") {
            Some(Value::Array(_)) => self.list("command")?,
            _ => match self.text(&["command"])? {
                Some(path) if paths::expand(&path).is_some_and(|path| path.exists()) => vec![path],
                // Cursor lets the arguments stand in the command.
                line => shlex::split(&line.unwrap_or_default())
                    .ok_or(EntryError::Shape("command", "a command line with its quotes closed"))?,
            },
        };
        if let Some(program) = words.first_mut() {
            *program = program.replacen("${HOME}/", "~/", 1);
        }
        Ok(words)
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        self.rest.remove(key).filter(|value| !value.is_null())
    }

    /// The string under the first of these keys that is there.
    fn text(&mut self, keys: &[&'static str]) -> Result<Option<String>, EntryError> {
        let found = keys.iter().find_map(|key| Some((*key, self.take(key)?)));
        found
            .map(|(key, value)| self.scalar(&value).ok_or(EntryError::Shape(key, "a string")))
            .transpose()
    }

    fn list(&mut self, key: &'static str) -> Result<Vec<String>, EntryError> {
        let Some(value) = self.take(key) else { return Ok(Vec::new()) };
        let items = value.as_array().and_then(|all| all.iter().map(|it| self.scalar(it)).collect());
        items.ok_or(EntryError::Shape(key, "a list of strings"))
    }

    fn table(&mut self, keys: &[&'static str]) -> Result<BTreeMap<String, String>, EntryError> {
        let mut table = BTreeMap::new();
        for key in keys {
            let Some(value) = self.take(key) else { continue };
            let misshapen = || EntryError::Shape(key, "a table of strings");
            for (name, value) in value.as_object().ok_or_else(misshapen)? {
                if !value.is_null() {
                    table.insert(name.clone(), self.scalar(value).ok_or_else(misshapen)?);
                }
            }
        }
        Ok(table)
    }

    fn scalar(&mut self, value: &Value) -> Option<String> {
        match value {
            Value::String(text) => Some(self.respelled(text)),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        }
    }

    /// Rewrites the other clients' variables as Turnhouse writes them.
    fn respelled(&mut self, text: &str) -> String {
        let mut text = (text.replace("${env:", "${").replace("{env:", "${"))
            .replace("${userHome}", "${HOME}")
            .replace("${workspaceFolder}", WORKSPACE)
            .replace("${CLAUDE_PLUGIN_ROOT}", &self.project.to_string_lossy())
            .replace("${pathSeparator}", "/")
            .replace("${/}", "/");
        while let Some((before, rest)) = text.split_once("${input:")
            && let Some((id, after)) = rest.split_once('}')
        {
            let name = id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            self.warnings.push(format!("VS Code asked you for `{id}`; here, export {name}"));
            text = format!("{before}${{{name}}}{after}");
        }
        if text.contains("${workspaceFolder")
            || text.contains("${config:")
            || text.contains("${command:")
        {
            self.warnings.push("it has a variable that only VS Code knows; write its value".into());
        }
        text
    }
}

/// The other client starts a server in its project. One that names a file there has to start there here too.
fn anchor(server: &mut McpServer, project: &Path) {
    let is_relative = |text: &str| !text.is_empty() && !text.starts_with(['/', '~', '$']);
    let Some(command) = &mut server.command else { return };
    let start = match &server.cwd {
        Some(cwd) if !is_relative(cwd) => return,
        Some(cwd) => project.join(cwd),
        None => project.to_owned(),
    };
    let is_there = |text: &str| {
        let path = start.join(text);
        is_relative(text)
            && (path.is_file() || text.trim_end_matches('/').contains('/') && path.exists())
    };
    let is_its_own = command.contains('/') && is_there(command);
    if is_its_own {
        *command = start.join(command.trim_start_matches("./")).display().to_string();
    }
    let mut texts = server.args.iter().chain(server.env.values());
    if is_its_own || server.cwd.is_some() || texts.any(|text| is_there(value_of(text))) {
        server.cwd = Some(start.canonicalize().unwrap_or(start).display().to_string());
    }
}

/// An argument without its `--flag=`.
fn value_of(argument: &str) -> &str {
    argument.split_once('=').filter(|_| argument.starts_with('-')).map_or(argument, |it| it.1)
}

/// Guesses the sandbox that a server needs. The other client ran it unconfined, so the only
/// evidence is the paths that its entry names.
fn propose_sandbox(home: &Home, server: &mut McpServer, warnings: &mut Vec<String>) {
    let Some(command) = &server.command else { return };
    if ["docker", "podman"].iter().any(|engine| Path::new(command).ends_with(engine)) {
        warnings.push("a container engine cannot be sandboxed; grant it with --no-sandbox".into());
    }
    let hosts = known_hosts(server);
    if hosts.is_some() {
        warnings.push(
            "it may reach only the hosts that its entry names; for more, change its `sandbox`"
                .into(),
        );
    }
    server.sandbox.network = Some(hosts.unwrap_or(Network::Any(true)));
    let private = home.private_paths();
    let mut folders = Vec::new();
    for text in server.args.iter().chain(server.env.values()).chain(&server.cwd) {
        let text = value_of(text);
        if text.contains(WORKSPACE) || text == "." {
            server.sandbox.workspace = Some(WorkspaceAccess::Read);
            folders.push("the session's folder".to_owned());
        }
        let named = paths::expand(&text.replacen("${HOME}/", "~/", 1));
        if named.is_none()
            && is_script(text.as_ref())
            && !text.contains("${")
            && server.cwd.is_none()
        {
            warnings
                .push(format!("{text} will not be found; give its whole path, and let it be read"));
        }
        let Some(path) = named.filter(|path| path.exists()) else { continue };
        let is_allowed = |path: &&Path| paths::check_apart(path, &private).is_ok();
        // A script needs the packages and modules around it.
        let is_project = |above: &&Path| PROJECT_FILES.iter().any(|name| above.join(name).exists());
        let around = path.ancestors().skip(1).take(3).filter(|_| is_script(&path)).find(is_project);
        match around.into_iter().chain([&*path]).find(is_allowed) {
            Some(root) => {
                server.sandbox.read.insert(root.display().to_string());
            }
            None => warnings.push(format!(
                "it names {}, which holds Turnhouse's own files, so no sandbox can have it",
                path.display()
            )),
        }
        if path.is_dir() && is_allowed(&path.as_path()) {
            folders.push(path.display().to_string());
        }
    }
    folders.dedup();
    if !folders.is_empty() {
        let folders = folders.join(", ");
        warnings.push(format!("it may only read {folders}; to let it write, change its `sandbox`"));
    }
}

/// The hosts of the URLs in an entry. None if there are none, or if it also needs one that cannot be
/// told: that of a launcher's registry, or of a URL that is no plain HTTP one.
fn known_hosts(server: &McpServer) -> Option<Network> {
    let texts = server.args.iter().chain(server.env.values());
    let url = |text: &'_ String| HostPort::of_url(&text[text.find("http")?..]);
    let hosts: Vec<_> =
        texts.filter(|text| text.contains("://")).map(url).collect::<Option<_>>()?;
    let names_its_registry = || registry_hosts(&server.env).iter().any(|host| hosts.contains(host));
    let is_whole = !hosts.is_empty() && (server.launcher().is_none() || names_its_registry());
    is_whole.then(|| hosts.into_iter().collect())
}

fn is_script(path: &Path) -> bool {
    let extension = path.extension().and_then(|extension| extension.to_str());
    matches!(extension, Some("js" | "mjs" | "cjs" | "ts" | "py"))
}
