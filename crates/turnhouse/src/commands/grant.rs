//! Showing what an extension asks for, and asking the user.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use clap::Args;
use turnhouse_gate::{
    Gate,
    trust::{self, Grant, Hook, Network, NetworkEntry, Pin, WorkspaceAccess},
};
use turnhouse_home::{Home, paths};
use turnhouse_host::{
    Fault, HostError,
    confine::{self, Subject},
    manifest::{Manifest, ManifestError, Protocol, permission},
    mcp::McpServer,
};

use crate::{
    failure::{Failure, MustBe},
    ui::terminal,
};

#[derive(Args)]
pub(crate) struct GrantOptions {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Keep the grant when its files change, as while you write it
    #[arg(long)]
    unpinned: bool,
    /// Let it do anything that you can
    #[arg(long, conflicts_with_all = ["read", "write", "network"])]
    no_sandbox: bool,
    /// Drop what --read, --write and --network gave it before
    #[arg(long)]
    fresh: bool,
    /// Let it read this too
    #[arg(long, value_name = "PATH", value_parser = parse_sandbox_path)]
    read: Vec<String>,
    /// Let it read and write this too
    #[arg(long, value_name = "PATH", value_parser = parse_sandbox_path)]
    write: Vec<String>,
    /// Set its network: true, false, or hosts and TCP ports such as api.example.com,8080
    #[arg(long, value_name = "WHICH", num_args = 0..=1, default_missing_value = "true", value_parser = parse_network)]
    network: Option<Network>,
}

/// What is to be granted: an extension's folder, or an MCP server's entry in the config.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Folder(&'a Path),
    Server(&'a McpServer),
}

/// One request for the user's consent. It changes nothing: the caller stores the grant.
pub(super) struct Review<'a> {
    pub(super) home: &'a Home,
    pub(super) gate: &'a Gate,
    pub(super) id: &'a str,
    pub(super) source: Source<'a>,
    pub(super) options: &'a GrantOptions,
    /// How the files differ from those that are installed.
    pub(super) changes: Vec<String>,
}

impl Review<'_> {
    /// The grant, if the user agrees to it. It pins the files as they were when they were shown.
    pub(super) async fn ask(self) -> Result<Grant, Failure> {
        let Self { home, id, options, .. } = self;
        let old = self.gate.trust()?.grants.get(id).cloned();
        let (folder, pin, manifest) = match self.source {
            Source::Folder(folder) => {
                let folder = folder.canonicalize()?;
                let pin = match options.unpinned {
                    true => Pin::Unpinned,
                    false => Pin::Digest(trust::digest(&folder).await?),
                };
                let manifest = Manifest::read(&folder, id).map_err(invalid(id))?;
                (Some(folder), pin, manifest)
            }
            Source::Server(_) if options.unpinned => {
                let why = "an MCP server's grant pins only its entry, so leave out --unpinned";
                return Err(Failure::Usage(why.into()));
            }
            Source::Server(server) => {
                (None, Pin::Digest(server.digest()), Manifest::of_server(server))
            }
        };
        let mut grant = propose(&manifest, pin, old.as_ref().filter(|_| !options.fresh), options)?;
        if !grant.no_sandbox {
            let folder = folder.as_deref();
            confine::resolve(&mut grant, &manifest, folder.unwrap_or(&home.extension_data(id)));
            let subject = Subject { id, folder, workspace: None, also_read: Vec::new() };
            confine::policy(home, subject, &grant).map_err(|source| HostError::Sidecar {
                id: id.to_owned(),
                fault: Fault::Unconfinable { id: id.to_owned(), source },
                detail: None,
            })?;
        }

        terminal::note(match manifest.server {
            Some(_) => format!("{id}, an MCP server in {}", home.config_file().display()),
            None => format!("{id}, in {}", home.extensions().join(id).display()),
        });
        match &manifest.server {
            Some(server) => show_entry(server),
            None => field("runs", &format!("{} {}", manifest.command, manifest.args.join(" "))),
        }
        let mut interpreters: Vec<_> =
            grant.programs.iter().filter_map(|path| path.parent()).collect();
        interpreters.sort();
        interpreters.dedup_by(|later, earlier| later.starts_with(earlier));
        for path in interpreters {
            field("using", &format!("the programs and libraries in {}", path.display()));
        }
        show_access(&grant, old.as_ref());
        for change in &self.changes {
            field("update", change);
        }
        match (&grant.digest, &manifest.server) {
            (_, Some(server)) => field("code", &unpinned_code(server)),
            (Pin::Digest(digest), None) => field("files", digest),
            (Pin::Unpinned, None) => {
                field("files", "not pinned: any later change to them runs without asking")
            }
        }
        if manifest.has_setup {
            field("note", "its `setup` step is not run; do that in its folder before you grant it");
        }
        if options.yes || confirm()? { Ok(grant) } else { Err(Failure::Declined) }
    }
}

pub(super) fn invalid(id: &str) -> impl FnOnce(ManifestError) -> HostError {
    move |source| HostError::Manifest { id: id.to_owned(), source: source.into() }
}

/// The grant to offer: what the manifest asks for, what the user added to the old grant, and what
/// the options add now.
fn propose(
    manifest: &Manifest,
    pin: Pin,
    old: Option<&Grant>,
    options: &GrantOptions,
) -> Result<Grant, Failure> {
    let mut access = manifest.access.clone();
    let sandbox = &mut access.sandbox;
    let mut added = old.map(|old| old.added.clone()).unwrap_or_default();
    added.read.extend(options.read.iter().cloned());
    added.write.extend(options.write.iter().cloned());
    // A version 1 manifest cannot ask, and a provider is of little use with no network.
    if old.is_none()
        && manifest.protocol == Protocol::V1
        && access.permissions.contains(permission::REGISTER_PROVIDERS)
    {
        added.network = Network::Any(true);
    }
    added.network = options.network.clone().unwrap_or(added.network);
    sandbox.read.extend(added.read.iter().cloned());
    sandbox.write.extend(added.write.iter().cloned());
    // An earlier addition holds only if it widens what the manifest asks for now.
    let is_wider =
        added.network.covers(&sandbox.network) && !sandbox.network.covers(&added.network);
    if options.network.is_some() || is_wider {
        sandbox.network = added.network.clone();
    }
    if !access.covers(&manifest.access) {
        return Err(Failure::Usage("--network gives less than the manifest asks for".into()));
    }
    let mut grant = Grant::new(pin, access, options.no_sandbox);
    grant.added = added;
    Ok(grant)
}

/// Shows an MCP server's entry, with any secret that is written in it hidden.
fn show_entry(server: &McpServer) {
    let field = |label, text: String| {
        let hide = |text: String, secret| text.replace(secret, "[hidden]");
        field(label, &server.written_secrets().fold(text, hide));
    };
    if let Some(command) = &server.command {
        field("runs", format!("{command} {}", server.args.join(" ")));
    }
    if let Some(url) = &server.url {
        field("connects", format!("to {url}"));
    }
    if let Some(cwd) = &server.cwd {
        field("in", cwd.clone());
    }
    for (name, value) in server.env.iter().chain(&server.headers) {
        field("with", format!("{name}={value}"));
    }
}

/// Says what a grant cannot pin of an MCP server.
fn unpinned_code(server: &McpServer) -> String {
    match (server.launcher(), &server.url) {
        (Some(launcher), _) => format!(
            "NOT PINNED: `{launcher}` fetches code from the network and runs it. That code can \
             change at any start, and you will not be asked again"
        ),
        (_, Some(_)) => "runs on that server, which is sent the input of each call".into(),
        _ => "not pinned: the grant covers the entry, and not the program that it names".into(),
    }
}

/// Shows what the grant allows, and how that differs from the old one.
fn show_access(grant: &Grant, old: Option<&Grant>) {
    let now = describe(grant);
    let before = old.map(describe);
    for allowed in &now {
        let is_new = before.as_ref().is_some_and(|before| !before.contains(allowed));
        field(if is_new { "NEW: may" } else { "may" }, allowed);
    }
    for dropped in before.iter().flatten().filter(|allowed| !now.contains(allowed)) {
        field("no longer", dropped);
    }
    if !grant.no_sandbox {
        field(
            "sandbox",
            "beyond that, it can read only the system's folders and its own, and write only its data",
        );
    }
}

/// Each thing that a grant allows, to follow "it may".
pub(super) fn describe(grant: &Grant) -> Vec<String> {
    let (access, sandbox) = (&grant.access, &grant.access.sandbox);
    let permitted = |name: &String| {
        format!("{} ({name})", permission::meaning(name).unwrap_or("use a permission"))
    };
    let mut allowed: Vec<_> = access.permissions.iter().map(permitted).collect();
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

fn describe_hook(Hook { kind, tool, input }: &Hook) -> String {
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

fn field(label: &str, text: &str) {
    terminal::note(terminal::field(label, text));
}

fn confirm() -> Result<bool, Failure> {
    if !io::stdin().is_terminal() {
        return Err(Failure::Usage(
            "there is no terminal to ask on; pass --yes to grant this".into(),
        ));
    }
    Ok(terminal::confirm("Grant this?")?)
}

/// Whether the extension has a hook that can block tool calls. While it cannot run, it blocks them
/// all.
pub(super) fn is_guard(grant: &Grant) -> bool {
    grant.access.hooks.iter().any(|hook| permission::is_guard(hook.kind))
}

fn parse_sandbox_path(text: &str) -> Result<String, MustBe> {
    let path = paths::expand(text).unwrap_or_else(|| text.into()).canonicalize().ok();
    path.and_then(|path| path.into_os_string().into_string().ok())
        .ok_or(MustBe("a file or folder that exists"))
}

fn parse_network(text: &str) -> Result<Network, MustBe> {
    let entries = || text.split(',').map(str::parse).collect::<Result<_, _>>();
    let network = text.parse().map(Network::Any).or_else(|_| entries().map(Network::List));
    network.map_err(|_| MustBe("true, false, or hosts and TCP ports such as api.example.com,8080"))
}
