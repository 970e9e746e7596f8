//! A grant, in words for the user.

use turnhouse_gate::trust::{Grant, Hook, Network, NetworkEntry, Source, WorkspaceAccess};
use turnhouse_home::paths;
use turnhouse_protocol::api::Granted;

use crate::discovery::permission;

pub(super) fn granted(grant: &Grant) -> Granted {
    let mut granted = Granted::default();
    granted.may = describe(grant);
    granted.at.clone_from(&grant.granted_at);
    granted.digest = grant.digest.to_string();
    granted.from = grant.source.as_ref().map(describe_source);
    granted.version = grant.source.as_ref().and_then(|source| source.version.clone());
    granted.guards = is_guard(grant);
    granted
}

/// Where it was installed from, in one line.
pub fn describe_source(source: &Source) -> String {
    let Source { origin, revision, subdir, commit, marketplace, .. } = source;
    let details = [
        (", in ", subdir),
        (", at ", revision),
        (", commit ", commit),
        (", listed in ", marketplace),
    ];
    details
        .iter()
        .filter_map(|(words, value)| Some(format!("{words}{}", value.as_ref()?)))
        .fold(origin.clone(), |all, it| all + &it)
}

/// Each thing that a grant allows, to follow "it may".
pub fn describe(grant: &Grant) -> Vec<String> {
    let (access, sandbox) = (&grant.access, &grant.access.sandbox);
    let permitted = |name: &String| {
        format!("{} ({name})", permission::meaning(name).unwrap_or("use a permission"))
    };
    let mut allowed: Vec<_> = access.permissions.iter().map(permitted).collect();
    allowed.extend(
        access.texts.then(|| "give models its skills and agents, and you its prompts".to_owned()),
    );
    allowed.extend(access.hooks.iter().map(describe_hook));
    allowed.extend(access.secrets.iter().map(|name| format!("be given the secret in ${name}")));
    if access.key_relay {
        allowed
            .push("call its endpoints through Turnhouse, which never gives it their keys".into());
    }
    if grant.no_sandbox {
        allowed.push("run with NO SANDBOX, and do anything that you can".into());
        return allowed;
    }
    allowed.extend(sandbox.read.iter().map(|path| format!("read {}", describe_path(path))));
    allowed.extend(sandbox.write.iter().map(|path| format!("write {}", describe_path(path))));
    allowed.extend(sandbox.workspace.map(|workspace| match workspace {
        WorkspaceAccess::Read => "read each session's folder".to_owned(),
        WorkspaceAccess::Write => "write each session's folder".to_owned(),
    }));
    if access.project {
        allowed.push("read the whole project that the session's folder is in".into());
    }
    let is_direct = sandbox.network.only_ports().is_some() && !access.key_relay;
    match &sandbox.network {
        Network::Any(true) => allowed.push("use the network".into()),
        Network::Any(false) => {}
        Network::List(entries) => allowed.extend(entries.iter().map(|entry| match entry {
            NetworkEntry::Port(port) if is_direct => {
                format!("connect to TCP port {port} of any host, and use DNS")
            }
            entry => format!("connect to {entry}, through Turnhouse's proxy"),
        })),
    }
    allowed
}

fn describe_hook(Hook { kind, tool, input, .. }: &Hook) -> String {
    let tool = tool.as_ref().map(|tool| format!(" for {tool}")).unwrap_or_default();
    let input = input
        .as_ref()
        .map(|filter| format!(" on {}", serde_json::json!(filter)))
        .unwrap_or_default();
    format!("run the hook {kind}{tool}{input}")
}

fn describe_path(path: &str) -> String {
    let Some(expanded) = paths::expand(path) else { return path.to_owned() };
    match expanded.canonicalize() {
        Ok(real) if real == expanded => path.to_owned(),
        Ok(real) => format!("{path}, which leads to {}", real.display()),
        Err(_) => format!("{path}, which does not exist"),
    }
}

/// Whether the extension has a hook that can block tool calls or requests. While it cannot run, it blocks them
/// all.
pub fn is_guard(grant: &Grant) -> bool {
    grant.access.hooks.iter().any(|hook| permission::is_guard(hook.kind))
}
