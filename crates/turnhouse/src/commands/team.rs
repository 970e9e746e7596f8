//! `turnhouse team`. It talks to the database, and needs no daemon.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap::{Args, Subcommand};
use serde_json::json;
use turnhouse_daemon::{CHECK_RULE, jobs_config};
use turnhouse_gate::policy;
use turnhouse_home::{Home, text};
use turnhouse_team::{
    Database, TeamError, TeamSettings, admin,
    status::{self, Counts, Machine, MachineState, Status},
};

use crate::{
    connect,
    failure::{Failure, MustBe},
    ui::{prompt::unusable, terminal},
};

#[derive(Args)]
pub(crate) struct TeamArgs {
    /// Use this database_url, such as the administrator's, and not the config's. '${NAME}' reads a variable
    #[arg(long, global = true, value_name = "URL")]
    url: Option<String>,
    #[command(subcommand)]
    command: TeamCommand,
}

#[derive(Subcommand)]
enum TeamCommand {
    /// Make the schema or bring it up to date, and make roles for machines
    Init {
        /// Give this machine a role, or its role a new password, and print its database_url; may be repeated
        #[arg(long, value_name = "NAME", value_delimiter = ',', num_args = 1.., value_parser = parse_name)]
        machine: Vec<String>,
    },
    /// Show the machines and the queue
    Status,
    /// Print the team's policy, or replace it with a file
    Policy { file: Option<PathBuf> },
    /// Take a machine out of the team. Its records stay
    Retire { machine: String },
}

pub(crate) async fn run(
    home: &Home,
    TeamArgs { url, command }: TeamArgs,
    json: bool,
) -> Result<(), Failure> {
    let settings =
        url.map_or_else(|| settings(home), |database_url| Ok(TeamSettings { database_url }))?;
    let database = &Database::new(&settings)?;
    match command {
        TeamCommand::Init { machine } => init(&settings, database, machine, json).await,
        TeamCommand::Status => {
            // So that a daemon which was running before [team] was added has joined.
            if let Ok(Some(daemon)) = connect::running(home).await {
                connect::reload_config(&daemon.client).await;
            }
            let status = status::status(database).await?;
            Ok(if json { terminal::json(&status) } else { print_status(&status) }?)
        }
        TeamCommand::Policy { file: None } => {
            let text = admin::policy(database).await?;
            if json {
                return Ok(terminal::json(&json!({"policy": text}))?);
            }
            if text.is_empty() {
                terminal::note(
                    "the team's policy allows everything; `turnhouse team policy FILE` sets one",
                );
            }
            Ok(write!(io::stdout(), "{}", terminal::escape_controls(&text))?)
        }
        TeamCommand::Policy { file: Some(path) } => {
            let text = text::read_settings(&path).map_err(|error| unusable(&path, error))?;
            policy::check(&text, CHECK_RULE).map_err(|error| unusable(&path, error))?;
            let revision = admin::set_policy(database, &text).await?;
            let text = format!(
                "the policy is at revision {revision}; each machine that is up has it within seconds"
            );
            Ok(terminal::report(json, &json!({"revision": revision}), text)?)
        }
        TeamCommand::Retire { machine } => {
            let role = admin::retire(database, &machine).await?;
            let text = format!(
                "retired {machine}; until you drop its role {role} or change that password, it can still read"
            );
            Ok(terminal::report(json, &json!({"retired": machine, "role": role}), text)?)
        }
    }
}

pub(crate) fn settings(home: &Home) -> Result<TeamSettings, Failure> {
    Ok(jobs_config(home)?.team.ok_or(TeamError::NoTeam)?)
}

async fn init(
    settings: &TeamSettings,
    database: &Database,
    mut machines: Vec<String>,
    json: bool,
) -> Result<(), Failure> {
    // A second password for one name would void the first that is printed.
    machines.sort();
    machines.dedup();
    let done = admin::init(settings, &machines).await?;
    if json {
        terminal::json(&done)?;
    } else {
        terminal::line(match (done.earlier_version, done.schema_version) {
            (0, _) => "made the schema `turnhouse`".into(),
            (earlier, now) if earlier == now => "the schema is up to date".into(),
            (earlier, now) => format!("brought the schema from version {earlier} to {now}"),
        })?;
        for admin::Login { name, database_url } in &done.machines {
            terminal::line(format!(
                "\n# For config.toml on {name}. It is not shown again.\n[team]\ndatabase_url = {}",
                json!(database_url)
            ))?;
        }
        if done.machines.is_empty() {
            terminal::note(
                "`turnhouse team init --machine NAME` gives a machine a role of its own",
            );
        }
    }
    status::warnings(database)
        .await?
        .iter()
        .for_each(|warning| terminal::note(format!("warning: {warning}")));
    Ok(())
}

fn print_status(status: &Status) -> io::Result<()> {
    let Status { database, tls, machines, queue, policy_revision, warnings } = status;
    let Counts {
        queued,
        without_worker,
        running,
        waiting,
        completed,
        failed,
        canceled,
        interrupted,
    } = queue;
    let fields = [
        (
            "database",
            format!("{database}, {}", if *tls { "with verified TLS" } else { "without TLS" }),
        ),
        (
            "policy",
            policy_revision.map_or("none".into(), |revision| format!("revision {revision}")),
        ),
        ("queue", format!("{queued} queued, {running} running, {waiting} waiting for approval")),
        (
            "last 24 h",
            format!(
                "{completed} completed, {failed} failed, {canceled} canceled, {interrupted} interrupted"
            ),
        ),
    ];
    terminal::columns(fields.map(|(label, text)| vec![label.into(), text]))?;
    if machines.is_empty() {
        terminal::line(
            "\nno machine has joined; set database_url under [team] on one, and run `turnhouse start`",
        )?;
    } else {
        terminal::line("")?;
        terminal::table(
            ["MACHINE", "STATE", "SEEN", "VERSION", "RECORDS", "JOBS", "LABELS"],
            machines.iter().map(row),
        )?;
    }
    let unclaimed = (*without_worker > 0).then(|| {
        format!("no worker can take {without_worker} of the queued jobs; start `turnhouse worker` with their labels")
    });
    let rewritten =
        machines.iter().filter(|it| it.state != MachineState::Retired).filter_map(|machine| {
            Some(format!(
                "{} has rewritten its past, at record {}",
                machine.name, machine.rewritten_seq?
            ))
        });
    for warning in warnings.iter().cloned().chain(unclaimed).chain(rewritten) {
        terminal::note(format!("warning: {warning}"));
    }
    Ok(())
}

fn row(machine: &Machine) -> [String; 7] {
    let slots: u64 = machine.workers.iter().map(|worker| worker.slots).sum();
    let draining =
        if machine.workers.iter().any(|worker| worker.draining) { ", draining" } else { "" };
    let labels = std::collections::BTreeSet::from_iter(
        machine.workers.iter().flat_map(|worker| worker.labels.clone()),
    );
    [
        machine.name.clone(),
        machine.state.to_string(),
        machine.seen_at_ms.map_or("never".into(), terminal::ago_ms),
        machine.version.clone(),
        machine.records.to_string(),
        if slots == 0 {
            "no worker".into()
        } else {
            format!("{} of {slots}{draining}", machine.running)
        },
        Vec::from_iter(labels).join(","),
    ]
}

fn parse_name(text: &str) -> Result<String, MustBe> {
    let is_plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
    let is_a_name = is_plain && (1..=63).contains(&text.len());
    is_a_name.then(|| text.to_owned()).ok_or(MustBe("1 to 63 letters, digits and -_."))
}
