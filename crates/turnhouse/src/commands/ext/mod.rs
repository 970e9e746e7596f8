//! `turnhouse ext`: installing, inspecting and managing extensions.

mod changes;
mod install;
mod installation;
mod new;
mod remove;
mod update;

use clap::Subcommand;
use serde_json::json;
use turnhouse_client::Client;
use turnhouse_gate::trust::{Grant, Trust};
use turnhouse_home::Home;
use turnhouse_host::terms;
use turnhouse_protocol::{
    ErrorCode,
    api::{
        Environment, ExtensionDetails, ExtensionGet, ExtensionInfo, ExtensionInvoke, ExtensionList,
        ExtensionReload, Invoked,
    },
};

use self::{install::InstallArgs, new::NewArgs, update::UpdateArgs};
use crate::{
    check::{self, CheckArgs},
    connect,
    failure::Failure,
    ui::terminal,
};

const LINES_IN_SHOW: usize = 12;

#[derive(Subcommand)]
pub(crate) enum ExtCommand {
    /// List extensions and their states
    List,
    /// Show an extension's state, its grant and its last fault
    Show { id: String },
    /// Make a folder with a working extension to start from
    New(NewArgs),
    /// Test the extension in a folder against the protocol, in the base sandbox, installing nothing
    Check(CheckArgs),
    /// Fetch an extension, a skill or a bundle, show what it asks for, build it, try it and grant it
    Install(Box<InstallArgs>),
    /// Fetch what is new where an extension came from, and change to that if it starts
    Update(UpdateArgs),
    /// Go back to the version before the last update
    Rollback {
        id: String,
        /// Do not ask, even if that version may do more
        #[arg(short, long)]
        yes: bool,
    },
    /// Revoke an extension's grant, stop it and delete its folder
    Remove {
        id: String,
        /// Delete its data too
        #[arg(long)]
        purge: bool,
    },
    /// Start an extension anew, or all of them; calls in flight finish in the old process
    Reload { id: Option<String> },
    /// Print what an extension wrote to stderr, and what happened to it
    Logs { id: String },
    /// Run one of an extension's commands
    Invoke {
        id: String,
        command: String,
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
}

pub(crate) async fn run(home: &Home, command: ExtCommand, json: bool) -> Result<(), Failure> {
    match command {
        ExtCommand::List => list(home, json).await,
        ExtCommand::Show { id } => show(home, &id, json).await,
        ExtCommand::New(args) => new::run(home, args, json),
        ExtCommand::Check(args) => check::run(home, args, json).await,
        ExtCommand::Install(args) => install::install(home, *args, json).await,
        ExtCommand::Update(args) => update::update(home, args, json).await,
        ExtCommand::Rollback { id, yes } => update::roll_back(home, &id, yes, json).await,
        ExtCommand::Remove { id, purge } => remove::remove(home, &id, purge, json).await,
        ExtCommand::Reload { id } => reload(home, id, json).await,
        ExtCommand::Logs { id } => logs(home, &id, json).await,
        ExtCommand::Invoke { id, command, args } => {
            let mut request = ExtensionInvoke::new(id, command);
            request.args = args;
            request.cwd = std::env::current_dir().ok();
            print_invoked(connect::client(home).await?.call(&request).await?, json)
        }
    }
}

/// Has a running daemon act now on a change to a grant. It would notice by itself within a moment.
/// Gives why the extension did not start, if it is granted and did not.
pub(super) async fn tell_daemon(home: &Home, id: &str) -> Option<Failure> {
    let daemon = connect::running(home).await.ok()??;
    connect::reload_config(&daemon.client).await;
    let reloaded = daemon.client.call(&reload_request(Some(id.to_owned()))).await;
    let failed = reloaded.ok()?.failed.pop()?;
    (failed.error.code != ErrorCode::Untrusted).then_some(Failure::Turn(failed.error))
}

/// Starts an extension anew, and waits until it is ready or has failed.
pub(super) async fn start(client: &Client, id: &str, env: Environment) -> Result<(), Failure> {
    let mut request = reload_request(Some(id.to_owned()));
    request.env = Some(env);
    let reloaded = client.call(&request).await?;
    reloaded.failed.into_iter().next().map_or(Ok(()), |failed| Err(Failure::Turn(failed.error)))
}

fn reload_request(id: Option<String>) -> ExtensionReload {
    let mut request = ExtensionReload::default();
    request.id = id;
    request.env = Some(Environment::current());
    request
}

async fn list(home: &Home, json: bool) -> Result<(), Failure> {
    let listing = connect::client(home).await?.call(&ExtensionList::default()).await?;
    Ok(if json { terminal::json(&listing) } else { table(listing.extensions) }?)
}

fn table(extensions: Vec<ExtensionInfo>) -> std::io::Result<()> {
    let rows = extensions.into_iter().map(|extension| {
        let notes = [
            (extension.bundled, "bundled"),
            (extension.mcp, "MCP server"),
            (!extension.sandboxed, "not sandboxed"),
        ];
        let notes: Vec<_> =
            notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
        let pid = extension.pid.map(|pid| pid.to_string()).unwrap_or_default();
        [
            extension.id,
            extension.state.to_string(),
            pid,
            extension.error.unwrap_or_else(|| notes.join(", ")),
        ]
    });
    terminal::table(["EXTENSION", "STATE", "PID", "NOTE"], rows)
}

async fn reload(home: &Home, id: Option<String>, json: bool) -> Result<(), Failure> {
    let mut reloaded = connect::client(home).await?.call(&reload_request(id)).await?;
    if json { terminal::json(&reloaded) } else { table(reloaded.extensions) }?;
    // The last failure is printed as the command's own, and decides the exit code.
    let last = reloaded.failed.pop();
    for failed in reloaded.failed {
        terminal::note(format!("turnhouse: {}", Failure::Turn(failed.error)));
    }
    last.map_or(Ok(()), |failed| Err(Failure::Turn(failed.error)))
}

async fn details(home: &Home, id: &str) -> Result<(ExtensionDetails, Option<Grant>), Failure> {
    let details = connect::client(home).await?.call(&ExtensionGet::new(id)).await?;
    let trust = Trust::read(&home.trust_file()).ok();
    let grant = trust.and_then(|mut trust| trust.grants.remove(id));
    Ok((details, grant))
}

async fn show(home: &Home, id: &str, json: bool) -> Result<(), Failure> {
    let (details, grant) = details(home, id).await?;
    if json {
        let mut shown = json!(details);
        shown["source"] = json!(grant.as_ref().and_then(|grant| grant.source.as_ref()));
        shown["grant"] = json!(grant);
        return Ok(terminal::json(&shown)?);
    }
    let ExtensionDetails { info, .. } = &details;
    let pid = info.pid.map(|pid| format!(", pid {pid}")).unwrap_or_default();
    let folder = match &details.folder {
        Some(folder) => folder.display().to_string(),
        None if info.mcp => "none; it is an MCP server".to_owned(),
        None => "none; it is bundled".to_owned(),
    };
    let protocol = details.protocol_version.map(|version| format!("version {version}"));
    let mut fields = vec![
        ("state", format!("{}{pid}; starts: {}", info.state, details.starts)),
        ("problem", info.error.clone().unwrap_or_default()),
        ("folder", folder),
        ("protocol", protocol.unwrap_or_default()),
        ("providers", details.providers.join(", ")),
        ("tools", details.tools.join(", ")),
        ("commands", details.commands.join(", ")),
    ];
    if let Some(grant) = &grant {
        if let Some(source) = &grant.source {
            fields.extend([
                ("version", source.version.clone().unwrap_or_default()),
                ("from", terms::describe_source(source)),
            ]);
        }
        fields.push(("granted", format!("{}, {}", grant.granted_at, grant.digest)));
        fields.extend(terms::describe(grant).into_iter().map(|allowed| ("may", allowed)));
    }
    if let Some(failure) = &details.last_failure
        && Some(&failure.message) != info.error.as_ref()
    {
        fields.push(("last fault", failure.message.clone()));
    }
    if let Some(sample) = &details.stray_output {
        fields.push(("on stdout", sample.clone()));
    }
    terminal::line(id)?;
    for (label, text) in fields.into_iter().filter(|(_, text)| !text.is_empty()) {
        terminal::line(terminal::field(label, &text))?;
    }
    let lines: Vec<_> = details.log.lines().collect();
    if !lines.is_empty() {
        terminal::line("\nThe end of its log:")?;
    }
    for line in &lines[lines.len().saturating_sub(LINES_IN_SHOW)..] {
        terminal::line(format!("  {}", terminal::last_chars(line, 400)))?;
    }
    if details.denial.is_some() {
        terminal::line(format!("\n{}", denial_advice(id)))?;
    }
    Ok(())
}

async fn logs(home: &Home, id: &str, json: bool) -> Result<(), Failure> {
    let (ExtensionDetails { log, denial, .. }, grant) = details(home, id).await?;
    if json {
        return Ok(terminal::json(&json!({"id": id, "log": log, "denial": denial}))?);
    }
    match log.trim_end() {
        "" => terminal::note(format!("{id} has not run since the daemon started")),
        log => terminal::line(log)?,
    }
    if let (Some(_), Some(grant)) = (denial, grant) {
        terminal::line(format!("\n{}\nIt may now:", denial_advice(id)))?;
        for allowed in terms::describe(&grant) {
            terminal::line(format!("  {}", terminal::one_line(&allowed, usize::MAX)))?;
        }
    }
    Ok(())
}

pub(super) fn denial_advice(id: &str) -> String {
    format!(
        "The sandbox seems to have denied something to `{id}`. If it should be allowed, run \
         `turnhouse trust grant {id}` with --read PATH, --write PATH or --network."
    )
}

pub(super) fn print_invoked(invoked: Invoked, json: bool) -> Result<(), Failure> {
    if json {
        terminal::json(&invoked)?;
    } else {
        for output in &invoked.output {
            match output.kind.as_str() {
                "table" => {
                    terminal::columns([&output.headers].into_iter().chain(&output.rows).cloned())?
                }
                "text" => terminal::line(output.content.trim_end_matches('\n'))?,
                _ => terminal::note(&output.content),
            }
        }
        if invoked.truncated {
            terminal::note("note: there was more output than is kept");
        }
        // A command that printed has said what it has to say, and returns only an acknowledgement.
        if invoked.output.is_empty() && !invoked.result.is_null() {
            terminal::line(
                invoked.result.as_str().map_or_else(|| invoked.result.to_string(), str::to_owned),
            )?;
        }
    }
    invoked.error.map_or(Ok(()), |error| Err(Failure::Turn(error)))
}
