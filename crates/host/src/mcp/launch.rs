//! Starting the bridge for an MCP server.

use std::{collections::BTreeMap, env, path::Path};

use serde_json::Map;
use turnhouse_gate::trust::Grant;
use turnhouse_home::template;
use turnhouse_process::{Program, find_program, installation};

use super::McpServer;
use crate::{
    Fault,
    confine::{self, Subject},
    extension::Extension,
    launch::{self, INHERITED, Launch, TRUSTED_ROOTS},
    manifest::{Manifest, Protocol},
    secrets::SHORTEST_SECRET,
};

/// The bridge runs as `turnhouse sidecar` with this name.
pub const BRIDGE: &str = "mcp";
/// How this machine reaches the network, for a launcher or the bridge itself.
const CONNECTION: [&str; 9] = [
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

pub(crate) fn launch(
    extension: &Extension,
    (server, manifest): (&McpServer, &Manifest),
    grant: &Grant,
    workspace: Option<&Path>,
) -> Result<Launch, Fault> {
    let Extension { id, context, .. } = extension;
    let data = context.home.extension_data(id);
    // A process that is started only to be listed has no workspace.
    let (folder, exported) = (workspace.unwrap_or(&data), extension.environment(grant));
    let fill = |text: &String| {
        let value_of = |name: &str| match name {
            template::WORKSPACE => Some(folder.display().to_string()),
            _ if template::is_public(name) => env::var(name).ok(),
            _ => exported.get(name).map(str::to_owned),
        };
        // Its own `HOME` is another, so it cannot be left to do this.
        let text = text.strip_prefix("~/").map_or(text.clone(), |rest| format!("${{HOME}}/{rest}"));
        template::fill(&text, value_of).map_err(|name| Fault::Unset(name.to_owned()))
    };
    let fill_values = |table: &BTreeMap<String, String>| -> Result<Vec<_>, Fault> {
        table.iter().map(|(name, value)| Ok((name.clone(), fill(value)?))).collect()
    };
    let (own_env, headers) = (fill_values(&server.env)?, fill_values(&server.headers)?);

    let mut greeting = launch::greeting(extension, Protocol::V2);
    greeting.config = Map::new();
    if let Some(url) = &server.url {
        greeting.config.insert("url".into(), fill(url)?.into());
        greeting.config.insert("headers".into(), headers.into_iter().collect());
    } else {
        let program = find_program(&manifest.command, &data)
            .ok_or_else(|| Fault::NoProgram(manifest.command.clone()))?;
        greeting.config.insert("program".into(), program.display().to_string().into());
        greeting
            .config
            .insert("args".into(), server.args.iter().map(fill).collect::<Result<_, _>>()?);
    }

    let mut env = launch::inherit(INHERITED.iter().chain(&TRUSTED_ROOTS));
    env.extend(launch::inherit(CONNECTION.iter().filter(|_| server.fetches())));
    let mut policy = None;
    if !grant.no_sandbox {
        // The user's is out of reach, and launchers keep their downloads here.
        env.push(("HOME".into(), data.display().to_string()));
        let on_path = if manifest.command.contains('/') { "" } else { &manifest.command };
        let mut also_read = Vec::from_iter(installation(on_path, &[], &data));
        also_read.extend(launch::certificates(&context.home));
        let subject = Subject { id, folder: None, workspace, also_read };
        policy = Some(confine::policy(&context.home, subject, grant))
            .transpose()
            .map_err(|source| Fault::Unconfinable { id: id.clone(), source })?;
    }

    let given = exported.iter().map(|(_, value)| value).filter(|it| it.len() >= SHORTEST_SECRET);
    let secrets = given.chain(server.written_secrets()).map(str::to_owned).collect();
    env.extend(own_env);
    let cwd = server.cwd.as_ref().map(fill).transpose()?.map_or(folder.to_owned(), Into::into);
    Ok(Launch {
        program: Program { cwd, env, sandbox: policy, ..launch::own_sidecar(extension, BRIDGE)? },
        sandbox: (!grant.no_sandbox).then(|| grant.access.sandbox.clone()),
        protocol: Protocol::V2,
        greeting,
        secrets,
    })
}
