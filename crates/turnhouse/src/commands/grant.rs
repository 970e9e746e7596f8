//! Showing what an extension asks for, and asking the user.

use std::io::{self, IsTerminal, Write};

use turnhouse_gate::{
    Gate,
    trust::{self, Access, Grant, Network, Pin, WorkspaceAccess},
};
use turnhouse_home::Home;
use turnhouse_host::{
    HostError,
    manifest::{self, Manifest},
};

use crate::{bundled, cli::GrantArgs, failure::Failure, terminal};

/// The grant, if the user agrees to it. It pins the files as they were when they were shown.
pub(super) async fn review(home: &Home, gate: &Gate, args: &GrantArgs) -> Result<Grant, Failure> {
    let id = &args.id;
    if bundled::NAMES.contains(&id.as_str()) {
        return Err(Failure::Usage(format!("{id} is bundled, and needs no grant")));
    }
    if !manifest::is_installed(home, id) {
        return Err(HostError::NoExtension(id.clone()).into());
    }
    gate.trust()?;
    let folder = home.extensions().join(id);
    let pin =
        if args.unpinned { Pin::Unpinned } else { Pin::Digest(trust::digest(&folder).await?) };
    let manifest = Manifest::load(home, id, bundled::NAMES)
        .map_err(|source| HostError::Manifest { id: id.clone(), source: source.into() })?;

    let field = |label: &str, text: &str| {
        terminal::note(format!("  {label:<8}{}", terminal::one_line(text, usize::MAX)))
    };
    terminal::note(format!("{id}, in {}", folder.display()));
    field("runs", &format!("{} {}", manifest.command, manifest.args.join(" ")));
    describe(&manifest.access).iter().for_each(|asked| field("asks to", asked));
    match &pin {
        Pin::Digest(digest) => field("files", digest),
        Pin::Unpinned => field("files", "not pinned: any later change to them runs without asking"),
    }
    field("sandbox", "none: it runs with all of your user's rights");
    if args.yes || confirm()? {
        Ok(Grant::new(pin, manifest.access))
    } else {
        Err(Failure::Declined)
    }
}

pub(super) fn describe(access: &Access) -> Vec<String> {
    let sandbox = &access.sandbox;
    let mut asked: Vec<_> =
        access.permissions.iter().map(|permission| format!("use {permission}")).collect();
    asked.extend(sandbox.read.iter().map(|path| format!("read {path}")));
    asked.extend(sandbox.write.iter().map(|path| format!("write {path}")));
    asked.extend(sandbox.workspace.map(|workspace| match workspace {
        WorkspaceAccess::Read => "read each session's folder".to_owned(),
        WorkspaceAccess::Write => "write each session's folder".to_owned(),
    }));
    match &sandbox.network {
        Network::Any(true) => asked.push("use the network".into()),
        Network::Any(false) => {}
        Network::Ports(ports) => {
            asked.extend(ports.iter().map(|port| format!("connect to TCP port {port} of any host")))
        }
    }
    asked
}

fn confirm() -> Result<bool, Failure> {
    if !io::stdin().is_terminal() {
        return Err(Failure::Usage(
            "there is no terminal to ask on; pass --yes to grant this".into(),
        ));
    }
    write!(io::stderr(), "Grant this? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
