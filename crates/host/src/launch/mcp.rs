//! Launching the bridge for an MCP server.

use std::{collections::BTreeMap, env, path::Path};

use serde_json::{Map, json};
use turnhouse_gate::trust::Grant;
use turnhouse_home::template;
use turnhouse_process::{Program, find_program};

use super::{
    confine::{self, Subject},
    invocation::{
        INHERITED, Invocation, TRUSTED_ROOTS, certificates, greeting, inherit, interpreter_paths,
        own_sidecar,
    },
};
use crate::{
    error::Fault,
    extension::Extension,
    mcp::{BRIDGE, McpServer},
    secrets::MIN_SECRET_BYTES,
    synaps::Protocol,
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

/// `command` is the server's, with `~` expanded.
pub(super) fn prepare(
    extension: &Extension,
    server: &McpServer,
    command: &str,
    grant: &Grant,
    workspace: Option<&Path>,
) -> Result<Invocation, Fault> {
    let Extension { id, context, .. } = extension;
    let data = context.home.extension_data(id);
    // A process that is started only to be listed has no workspace.
    let folder = workspace.unwrap_or(&data);
    let exported = extension.environment(grant);
    let fill = |text: &String| {
        let value_of = |name: &str| match name {
            template::WORKSPACE => Some(folder.display().to_string()),
            _ if template::is_public(name) => env::var(name).ok(),
            _ => exported.get(name).map(str::to_owned),
        };
        // A sandboxed server has another `HOME`, so it would expand `~` wrongly.
        let text = text.strip_prefix("~/").map_or(text.clone(), |rest| format!("${{HOME}}/{rest}"));
        template::fill(&text, value_of).map_err(|name| Fault::Unset(name.to_owned()))
    };
    let fill_values = |table: &BTreeMap<String, String>| -> Result<Vec<_>, Fault> {
        table.iter().map(|(name, value)| Ok((name.clone(), fill(value)?))).collect()
    };
    let own_env = fill_values(&server.env)?;
    let headers = fill_values(&server.headers)?;

    let mut greeting = greeting(extension, Protocol::V2);
    greeting.config = Map::new();
    greeting.config.insert("tools".into(), json!(server.tools));
    greeting.config.insert("exclude_tools".into(), json!(server.exclude_tools));
    if let Some(url) = &server.url {
        greeting.config.insert("url".into(), fill(url)?.into());
        greeting.config.insert("headers".into(), headers.into_iter().collect());
    } else {
        let program =
            find_program(command, &data).ok_or_else(|| Fault::NoProgram(command.to_owned()))?;
        greeting.config.insert("program".into(), program.display().to_string().into());
        greeting
            .config
            .insert("args".into(), server.args.iter().map(fill).collect::<Result<_, _>>()?);
    }

    let mut env = inherit(INHERITED.iter().chain(&TRUSTED_ROOTS));
    if server.needs_network() {
        env.extend(inherit(&NETWORK_VARIABLES));
    }
    let sandbox = if grant.no_sandbox {
        None
    } else {
        // The user's home is out of reach, and launchers need one to keep their downloads in.
        env.push(("HOME".into(), data.display().to_string()));
        let mut also_read = interpreter_paths(command, &data);
        also_read.extend(certificates(&context.home));
        let subject = Subject { id, folder: None, workspace, also_read };
        let policy = confine::policy(&context.home, subject, grant);
        Some(policy.map_err(|source| Fault::Unconfinable { id: id.clone(), source })?)
    };

    let given =
        exported.iter().map(|(_, value)| value).filter(|value| value.len() >= MIN_SECRET_BYTES);
    let secrets = given.chain(server.written_secrets()).map(str::to_owned).collect();
    env.extend(own_env);
    let cwd = server.cwd.as_ref().map(fill).transpose()?.map_or(folder.to_owned(), Into::into);
    let program = Program { cwd, env, sandbox, ..own_sidecar(extension, BRIDGE)? };
    Ok(Invocation { program, greeting, secrets })
}
