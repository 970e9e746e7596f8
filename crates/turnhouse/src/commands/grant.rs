//! Showing what an extension asks for, and asking the user.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use clap::Args;
use turnhouse_gate::policy::enforce;
use turnhouse_gate::{
    Gate,
    trust::{self, Grant, Network, Pin, WorkspaceAccess},
};
use turnhouse_home::{Home, paths};
use turnhouse_host::{
    Fault, HostError,
    confine::{self, Subject},
    manifest::{Manifest, Protocol, Runs, permission},
    mcp::McpServer,
    terms::describe,
};

use super::parts::Parts;
use crate::{
    failure::{Failure, MustBe, invalid_manifest},
    ui::terminal,
};

pub(super) const NOT_PINNED: &str = "not pinned: any later change to them runs without asking";

#[derive(Args, Clone, Default)]
pub(crate) struct GrantOptions {
    /// Do not ask
    #[arg(short, long)]
    pub(super) yes: bool,
    /// Keep the grant when its files change, as while you write it
    #[arg(long)]
    pub(super) unpinned: bool,
    /// Let it do anything that you can
    #[arg(long, conflicts_with_all = ["read", "write", "network", "workspace"])]
    pub(super) no_sandbox: bool,
    /// Drop what --read, --write, --workspace and --network gave it before
    #[arg(long)]
    pub(super) fresh: bool,
    /// Let it read this too
    #[arg(long, value_name = "PATH", value_parser = parse_sandbox_path)]
    pub(super) read: Vec<String>,
    /// Let it read and write this too
    #[arg(long, value_name = "PATH", value_parser = parse_sandbox_path)]
    write: Vec<String>,
    /// Let it read, or read and write, each session's folder
    #[arg(long, value_name = "read|write", value_parser = parse_workspace)]
    workspace: Option<WorkspaceAccess>,
    /// Set its network: true, false, or hosts and TCP ports such as api.example.com,8080
    #[arg(long, value_name = "WHICH", num_args = 0..=1, default_missing_value = "true", value_parser = parse_network)]
    network: Option<Network>,
}

impl GrantOptions {
    /// Whether it asks for anything but the grant that would be proposed anyway.
    pub(super) fn widens(&self) -> bool {
        let Self { yes: _, unpinned, no_sandbox, fresh, read, write, workspace, network } = self;
        *unpinned
            || *no_sandbox
            || *fresh
            || !read.is_empty()
            || !write.is_empty()
            || workspace.is_some()
            || network.is_some()
    }
}

/// What a grant is for: an extension's folder, or an MCP server's entry in the config.
#[derive(Clone, Copy)]
pub(super) enum Grantee<'a> {
    Folder(&'a Path),
    Server(&'a McpServer),
}

/// One request for the user's consent. It changes nothing: the caller stores the grant.
pub(super) struct Review<'a> {
    pub(super) home: &'a Home,
    pub(super) gate: &'a Gate,
    pub(super) id: &'a str,
    pub(super) grantee: Grantee<'a>,
    pub(super) options: &'a GrantOptions,
}

/// A grant, with all that the user is shown of it.
pub(super) struct Proposal {
    /// It pins the files as they were when they were shown.
    pub(super) grant: Grant,
    pub(super) manifest: Manifest,
    heading: String,
    /// Each with its label.
    pub(super) terms: Vec<(&'static str, String)>,
}

impl Proposal {
    pub(super) fn text(&self) -> String {
        self.terms.iter().fold(self.heading.clone(), |text, (label, term)| {
            text + "\n" + &terminal::field(label, term)
        })
    }

    /// Shows it, and fails unless the user agrees.
    pub(super) fn ask(&self, options: &GrantOptions) -> Result<(), Failure> {
        terminal::note(self.text());
        if options.yes { Ok(()) } else { confirm() }
    }
}

impl Review<'_> {
    pub(super) async fn propose(self) -> Result<Proposal, Failure> {
        let Self { home, id, options, .. } = self;
        let old = self.gate.trust()?.grants.get(id).cloned();
        let (folder, pin, manifest) = match self.grantee {
            Grantee::Folder(folder) => {
                let folder = folder.canonicalize()?;
                let pin = match options.unpinned {
                    true => Pin::Unpinned,
                    false => Pin::Digest(trust::digest(&folder).await?),
                };
                let manifest = Manifest::read(&folder, id).map_err(invalid_manifest(id))?;
                (Some(folder), pin, manifest)
            }
            Grantee::Server(_) if options.unpinned => {
                let why = "an MCP server's grant pins only its entry, so leave out --unpinned";
                return Err(Failure::Usage(why.into()));
            }
            Grantee::Server(server) => {
                (None, Pin::Digest(server.digest()), Manifest::of_server(server))
            }
        };
        let mut grant = propose(&manifest, pin, old.as_ref().filter(|_| !options.fresh), options)?;
        // Its files are judged when the grant is stored, since a build may yet change them.
        let policy = self.gate.policy()?;
        enforce(policy.on_extension_named(id).into_iter().chain(policy.on_sandbox(id, &grant)))?;
        if !grant.no_sandbox && manifest.runs != Runs::Nothing {
            let folder = folder.as_deref();
            confine::resolve(&mut grant, &manifest, folder.unwrap_or(&home.extension_data(id)));
            let subject = Subject { id, folder, workspace: None, also_read: Vec::new() };
            confine::policy(home, subject, &grant).map_err(|source| HostError::Sidecar {
                id: id.to_owned(),
                fault: Fault::Unconfinable { id: id.to_owned(), source },
                detail: None,
            })?;
        }

        let heading = match manifest.server {
            Some(_) => format!("{id}, an MCP server in {}", home.config_file().display()),
            None => format!("{id}, in {}", home.extension(id).display()),
        };
        let parts = folder.as_ref().map(|folder| Parts::of(home, id, folder, &manifest));
        let installed = home.extension(id);
        let before =
            Manifest::read(&installed, id).ok().map(|old| Parts::of(home, id, &installed, &old));
        let mut terms =
            parts.as_ref().map(|parts| parts.lines(before.as_ref())).unwrap_or_default();
        terms.extend(describe_servers(&manifest));
        let mut interpreters =
            Vec::from_iter(grant.programs.iter().filter_map(|path| path.parent()));
        interpreters.sort();
        interpreters.dedup_by(|later, earlier| later.starts_with(earlier));
        terms.extend(
            interpreters
                .iter()
                .map(|it| ("using", format!("the programs and libraries in {}", it.display()))),
        );
        terms.extend(compare(&grant, old.as_ref()));
        terms.extend(describe_limits(&grant, &manifest));
        terms.extend(parts.iter().flat_map(Parts::left_out));
        Ok(Proposal { grant, manifest, heading, terms })
    }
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
    added.workspace = options.workspace.or(added.workspace);
    sandbox.workspace = sandbox.workspace.max(added.workspace);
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

/// Each MCP server's entry. One in the config has its secrets hidden. A bundle's can hold none of the user's, and is
/// shown whole.
pub(super) fn describe_servers(manifest: &Manifest) -> Vec<(&'static str, String)> {
    let mut terms = Vec::new();
    for (name, server) in manifest.servers() {
        let server = if manifest.server.is_some() { server.with_secrets_hidden() } else { server };
        let mut add = |label, text: Option<String>| terms.extend(text.map(|text| (label, text)));
        add("server", Some(name).filter(|name| !name.is_empty()));
        add(
            "runs",
            server.command.as_ref().map(|command| format!("{command} {}", server.args.join(" "))),
        );
        add("connects", server.url.as_ref().map(|url| format!("to {url}")));
        add("in", server.cwd.clone());
        server
            .env
            .iter()
            .chain(&server.headers)
            .for_each(|(name, value)| add("with", Some(format!("{name}={value}"))));
    }
    terms
}

/// What holds the extension to what was shown: its sandbox, and the pin on its code.
fn describe_limits(grant: &Grant, manifest: &Manifest) -> Vec<(&'static str, String)> {
    let servers = manifest.servers();
    let is_a_bundle = manifest.server.is_none();
    let sandbox = match manifest.runs {
        Runs::Nothing => {
            Some("it is only text, and its scripts run through `shell`, as any command does")
        }
        _ if grant.no_sandbox => None,
        _ => Some(
            "beyond that, it can read only the system's folders and its own, and write only its data",
        ),
    };
    let mut terms = Vec::from_iter(sandbox.map(|text| ("sandbox", text.to_owned())));
    if is_a_bundle && !grant.no_sandbox && servers.values().any(|server| server.command.is_some()) {
        terms.push(("note", "it declares no sandbox; if a server needs more, add --network, --read, --write or --workspace".into()));
    }
    let beyond_its_files =
        servers.values().filter(|it| !is_a_bundle || it.url.is_some() || it.launcher().is_some());
    terms.extend(beyond_its_files.map(|server| ("code", unpinned_code(server))));
    terms.extend(is_a_bundle.then(|| match &grant.digest {
        Pin::Digest(digest) => ("files", digest.clone()),
        Pin::Unpinned => ("files", NOT_PINNED.into()),
    }));
    terms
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

/// What the grant allows, and how that differs from the old one.
pub(super) fn compare(grant: &Grant, old: Option<&Grant>) -> Vec<(&'static str, String)> {
    let now = describe(grant);
    let before = old.map(describe);
    let label = |allowed| {
        if before.as_ref().is_some_and(|before| !before.contains(allowed)) {
            "NEW: may"
        } else {
            "may"
        }
    };
    let dropped = before.iter().flatten().filter(|allowed| !now.contains(allowed));
    now.iter()
        .map(|it| (label(it), it.clone()))
        .chain(dropped.map(|it| ("no longer", it.clone())))
        .collect()
}

pub(super) fn confirm() -> Result<(), Failure> {
    if !io::stdin().is_terminal() {
        return Err(Failure::Usage(
            "there is no terminal to ask on; pass --yes to grant this".into(),
        ));
    }
    if terminal::confirm("Grant this?")? { Ok(()) } else { Err(Failure::Declined) }
}

fn parse_sandbox_path(text: &str) -> Result<String, MustBe> {
    let path = paths::as_typed(text).canonicalize().ok();
    path.and_then(|path| path.into_os_string().into_string().ok())
        .ok_or(MustBe("a file or folder that exists"))
}

fn parse_workspace(text: &str) -> Result<WorkspaceAccess, MustBe> {
    serde_json::from_value(text.into()).map_err(|_| MustBe("read or write"))
}

fn parse_network(text: &str) -> Result<Network, MustBe> {
    let entries = || text.split(',').map(str::parse).collect::<Result<_, _>>();
    let network = text.parse().map(Network::Any).or_else(|_| entries().map(Network::List));
    network.map_err(|_| MustBe("true, false, or hosts and TCP ports such as api.example.com,8080"))
}
