//! What a bundle asks for. It was written for a host with no sandbox, so that follows from its parts.

use std::collections::BTreeMap;

use turnhouse_gate::trust::{Access, Hook, WorkspaceAccess};
use turnhouse_home::template;
use turnhouse_plugin::{CommandHook, Contents, HookPoint, Server, Setting, variables};
use turnhouse_protocol::extension::HookKind;

use super::{
    config_key::ConfigKey,
    permission::{self, BLOCK_PROMPTS, REGISTER_TOOLS, TRANSFORM_OUTPUT},
    rules,
};
use crate::{mcp::McpServer, synaps::variables::as_variable};

pub(super) fn servers(contents: &Contents) -> BTreeMap<String, McpServer> {
    let entry = |Server { command, args, env, cwd, url, headers, .. }: Server| McpServer {
        command,
        args,
        env,
        cwd,
        url,
        headers,
        ..McpServer::default()
    };
    contents.servers.iter().map(|(name, server)| (name.clone(), entry(server.clone()))).collect()
}

/// A secret one can be exported as `ID_KEY`, so that it need not be written down.
pub(super) fn config(id: &str, contents: &Contents) -> Vec<ConfigKey> {
    let key = |Setting { key, is_required, is_secret, default, .. }: Setting| {
        let variable = as_variable(&format!("{id}_{key}"));
        let is_usable = rules::is_variable(&variable) && !rules::is_reserved(&variable, id);
        let secret_env = (is_secret && is_usable).then_some(variable);
        ConfigKey { key, required: is_required, default, secret_env, host_context: None }
    };
    contents.settings.iter().cloned().map(key).collect()
}

pub(super) fn access(contents: &Contents, config: &[ConfigKey]) -> Access {
    let mut access = Access::default();
    access.secrets.extend(config.iter().filter_map(|key| key.secret_env.clone()));
    for server in servers(contents).values() {
        access.permissions.insert(REGISTER_TOOLS.into());
        access.sandbox.network = server.network().and(access.sandbox.network);
        // Unlike that of a server in the config, a bundle's command is a template.
        let of_command = server.command.iter().flat_map(|command| template::variables(command));
        for name in server.variables().chain(of_command) {
            if name == template::WORKSPACE {
                access.sandbox.workspace = Some(WorkspaceAccess::Read);
            } else if !template::is_public(name)
                && ![variables::ROOT, variables::DATA].contains(&name)
            {
                access.secrets.insert(name.into());
            }
        }
    }
    contents.hooks.iter().for_each(|hook| add_hook(&mut access, hook));
    access
}

fn add_hook(access: &mut Access, CommandHook { point, timeout, .. }: &CommandHook) {
    let (kind, to_act) = match point {
        HookPoint::PreToolUse => (HookKind::BeforeToolCall, None),
        // What it has to say is added to the output.
        HookPoint::PostToolUse | HookPoint::PostToolUseFailure => {
            (HookKind::AfterToolCall, Some(TRANSFORM_OUTPUT))
        }
        HookPoint::UserPromptSubmit => (HookKind::BeforeMessage, Some(BLOCK_PROMPTS)),
        HookPoint::SessionStart => (HookKind::OnSessionStart, None),
    };
    access
        .permissions
        .extend(to_act.into_iter().chain([permission::for_hook(kind)]).map(Into::into));
    // Such a command runs in the session's folder, and looks at its files.
    access.sandbox.workspace = Some(WorkspaceAccess::Read);
    let ms = timeout.as_millis() as u64;
    match access.hooks.iter_mut().find(|hook| hook.kind == kind) {
        Some(hook) => *hook.commands_ms.get_or_insert(0) += ms,
        None => access.hooks.push(Hook { kind, tool: None, input: None, commands_ms: Some(ms) }),
    }
}
