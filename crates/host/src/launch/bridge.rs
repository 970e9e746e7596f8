//! Launching the bridge: for an MCP server in the config, or for a bundle's servers and command hooks.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};
use turnhouse_gate::trust::Grant;
use turnhouse_home::template;
use turnhouse_plugin::variables;
use turnhouse_process::{Program, sandbox::Network};
use turnhouse_protocol::api::Environment;

use super::{
    built,
    config::ConfigSources,
    confine::{self, Subject},
    installed::check_no_foreign_keys,
    instance::Instance,
    invocation::{
        INHERITED, Invocation, TRUSTED_ROOTS, certificates, greeting, inherit, interpreter_paths,
        own_sidecar,
    },
};
use crate::{
    discovery::manifest::Manifest,
    error::Fault,
    extension::Extension,
    mcp::{BRIDGE, McpServer},
    secrets::MIN_SECRET_BYTES,
    synaps::{Protocol, config_files::ConfigFiles},
};

/// How this machine reaches the network, for a launcher or the bridge itself.
const NETWORK_VARIABLES: [&str; 9] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "NODE_EXTRA_CA_CERTS",
];
const SETTING: &str = "${user_config.";

/// What the templates in a server's entry are filled with.
struct Values {
    /// A bundle's own folder.
    root: Option<PathBuf>,
    data: PathBuf,
    /// The session's folder. A process that is started only to be listed has none.
    workspace: Option<PathBuf>,
    exported: Environment,
    settings: Map<String, Value>,
}

pub(super) fn prepare(
    extension: &Extension,
    manifest: &Manifest,
    grant: &Grant,
    instance: &Instance,
) -> Result<Invocation, Fault> {
    let Extension { id, context, .. } = extension;
    let home = &context.home;
    let mut greeting = greeting(extension, Protocol::V2);
    let values = Values::new(extension, manifest, grant, instance, &greeting.config)?;
    let Values { root, data, .. } = &values;
    let servers = manifest.servers();

    let mut env = inherit(INHERITED.iter().chain(&TRUSTED_ROOTS));
    if servers.values().any(McpServer::needs_network) {
        env.extend(inherit(&NETWORK_VARIABLES));
    }
    if let Some(root) = root {
        env.extend(built::variables(root, data));
        let folders = [
            (variables::ROOT, &**root),
            (variables::DATA, data),
            (variables::PROJECT, values.cwd()),
        ];
        env.extend(folders.map(|(name, path)| (name.into(), path.display().to_string())));
    }
    let sandbox = if grant.no_sandbox {
        None
    } else {
        // The user's home is out of reach, and launchers need one to keep their downloads in.
        env.push(("HOME".into(), data.display().to_string()));
        let mut also_read = certificates(home);
        also_read.extend(
            manifest.programs().iter().flat_map(|(command, _)| interpreter_paths(command, data)),
        );
        let subject =
            Subject { id, folder: root.as_deref(), workspace: instance.workspace(), also_read };
        let policy = confine::policy(home, subject, grant);
        Some(policy.map_err(|source| Fault::Unconfinable { id: id.clone(), source })?)
    };

    let is_brokered =
        sandbox.as_ref().is_some_and(|policy| matches!(policy.network, Network::Brokered(_)));
    let is_alone = servers.len() == 1 && manifest.contents.hooks.is_empty();
    let mut entries = Map::new();
    let mut notices = Vec::new();
    // A trial is of the bundle's own code, which a server elsewhere is not.
    for (name, server) in servers.iter().filter(|(_, it)| it.url.is_none() || !home.is_trial()) {
        match values.entry(server, is_brokered) {
            Ok(entry) => drop(entries.insert(name.clone(), entry)),
            Err(fault) if is_alone || home.is_trial() && !matches!(fault, Fault::Unset(_)) => {
                return Err(fault);
            }
            Err(fault) => notices.push(format!("its server {name} {fault}")),
        }
    }
    let urls =
        entries.values().filter_map(|entry| Some(entry["url"].as_str()?.to_owned())).collect();
    let config = [
        ("servers", entries.into()),
        ("names_its_servers", (servers.len() > 1).into()),
        ("needs_every_server", (is_alone || home.is_trial()).into()),
        ("hooks", json!(manifest.contents.hooks)),
        ("is_trial", home.is_trial().into()),
        ("notices", notices.into()),
    ];
    greeting.config = config.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();

    let secret_settings = manifest.contents.settings.iter().filter(|setting| setting.is_secret);
    let given = secret_settings.filter_map(|setting| values.settings.get(&setting.key)?.as_str());
    let given = given
        .chain(values.exported.iter().map(|(_, value)| value))
        .filter(|it| it.len() >= MIN_SECRET_BYTES);
    let secrets = given
        .map(str::to_owned)
        .chain(servers.values().flat_map(McpServer::written_secrets))
        .collect();
    let program =
        Program { cwd: values.cwd().into(), env, sandbox, ..own_sidecar(home, id, BRIDGE) };
    Ok(Invocation { program, greeting, secrets, urls })
}

impl Values {
    /// `table` is `[extensions.ID.config]`.
    fn new(
        extension: &Extension,
        manifest: &Manifest,
        grant: &Grant,
        instance: &Instance,
        table: &Map<String, Value>,
    ) -> Result<Self, Fault> {
        let Extension { id, context, .. } = extension;
        let data = context.home.extension_data(id);
        let exported = extension.environment(grant, &instance.brought);
        let mut root = None;
        if manifest.server.is_none() {
            check_no_foreign_keys(id, manifest, &context.settings.load())?;
            root = Some(
                context
                    .home
                    .extension(id)
                    .canonicalize()
                    .map_err(|source| Fault::spawn(id, source))?,
            );
        }
        let files = &ConfigFiles::of(&context.home, id);
        let settings =
            ConfigSources { id, env: &exported, files, table, project: &data }.resolve(manifest)?;
        Ok(Self { root, data, workspace: instance.workspace().map(Into::into), exported, settings })
    }

    fn cwd(&self) -> &Path {
        self.workspace.as_ref().or(self.root.as_ref()).unwrap_or(&self.data)
    }

    /// The server as the bridge is told of it.
    fn entry(&self, server: &McpServer, is_brokered: bool) -> Result<Value, Fault> {
        let fill_values = |table: &BTreeMap<String, String>| -> Result<BTreeMap<_, _>, Fault> {
            table.iter().map(|(name, value)| Ok((name.clone(), self.fill(value)?))).collect()
        };
        let mut entry = json!({"tools": server.tools, "exclude_tools": server.exclude_tools});
        if let Some(url) = &server.url {
            entry["url"] = self.fill(url)?.into();
            entry["headers"] = json!(fill_values(&server.headers)?);
            return Ok(entry);
        }
        let command = server.command.clone().unwrap_or_default();
        let program = match &self.root {
            Some(root) => built::program(&self.fill(&command)?, root),
            None => turnhouse_process::find_program(&command, &self.data),
        };
        let mut args = Vec::new();
        for arg in &server.args {
            // A setting that is a list is as many arguments.
            match arg
                .strip_prefix(SETTING)
                .and_then(|key| self.settings.get(key.strip_suffix('}')?))
            {
                Some(Value::Array(items)) => args.extend(items.iter().map(as_text)),
                _ => args.push(self.fill(arg)?),
            }
        }
        let mut env = fill_values(&server.env)?;
        // No other proxy than the sandbox's own can be reached.
        env.retain(|name, _| !is_brokered || !turnhouse_egress::is_proxy_variable(name));
        let cwd = server.cwd.as_deref().map(|cwd| self.fill(cwd)).transpose()?;
        entry["program"] = program.ok_or(Fault::NoProgram(command))?.display().to_string().into();
        entry["args"] = args.into();
        entry["env"] = json!(env);
        entry["cwd"] = json!(cwd.map(|cwd| {
            self.root.as_deref().unwrap_or(self.cwd()).join(cwd).display().to_string()
        }));
        Ok(entry)
    }

    fn fill(&self, text: &str) -> Result<String, Fault> {
        let path = |path: &Path| path.display().to_string();
        let value_of = |name: &str| match name {
            template::WORKSPACE => Some(path(self.workspace.as_ref().unwrap_or(&self.data))),
            variables::ROOT if self.root.is_some() => self.root.as_deref().map(path),
            variables::DATA if self.root.is_some() => Some(path(&self.data)),
            _ if template::is_public(name) => env::var(name).ok(),
            _ => self.exported.get(name).map(str::to_owned),
        };
        let fill = |text: &str| {
            template::fill(text, value_of).map_err(|name| Fault::Unset(name.to_owned()))
        };
        // A sandboxed server has another `HOME`, so it would expand `~` wrongly.
        let text =
            text.strip_prefix("~/").map_or(text.to_owned(), |rest| format!("${{HOME}}/{rest}"));
        let mut pieces = text.split(SETTING);
        let mut filled = fill(pieces.next().unwrap_or_default())?;
        for piece in pieces {
            let (key, rest) = piece.split_once('}').unwrap_or((piece, ""));
            filled.extend(self.settings.get(key).map(as_text));
            filled += &fill(rest)?;
        }
        Ok(filled)
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(as_text)).join(","),
        other => other.to_string(),
    }
}
