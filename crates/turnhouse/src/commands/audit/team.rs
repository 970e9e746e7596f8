//! `audit list`, `summary` and `verify`, over the logs that a team's machines have shipped.

use std::{cmp::Reverse, collections::BinaryHeap, io};

use clap::Args;
use serde_json::{Value, json};
use turnhouse_home::Home;
use turnhouse_index::Filter;
use turnhouse_team::{
    Database, logs,
    status::{self, Machine, MachineState},
};

use super::{
    lines,
    summary::{self, By},
    value_of,
};
use crate::{commands::team, failure::Failure, ui::terminal};

#[derive(Args)]
pub(crate) struct TeamScope {
    /// Read what all of the team's machines have shipped, and not this machine's own log
    #[arg(long)]
    team: bool,
    /// Read only what this machine of the team has shipped; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    machine: Vec<String>,
}

/// The machines that a command is about.
pub(super) struct TeamLogs<'a> {
    home: &'a Home,
    database: Database,
    machines: Vec<Machine>,
}

impl TeamScope {
    pub(super) fn is_set(&self) -> bool {
        self.team || !self.machine.is_empty()
    }

    /// It names each machine whose newest records may be missing.
    pub(super) async fn open<'a>(&self, home: &'a Home) -> Result<TeamLogs<'a>, Failure> {
        let database = Database::new(&team::settings(home)?)?;
        let mut machines = status::machines(&database).await?;
        if let Some(name) =
            self.machine.iter().find(|name| !machines.iter().any(|it| it.name == **name))
        {
            return Err(Failure::Usage(format!(
                "no machine is named {name}; `turnhouse team status` lists them"
            )));
        }
        machines.retain(|it| self.machine.is_empty() || self.machine.contains(&it.name));
        for Machine { name, state, seen_at_ms, .. } in &machines {
            let seen = seen_at_ms.map_or("never".into(), terminal::ago_ms);
            match state {
                MachineState::Quiet => terminal::note(format!(
                    "warning: {name} has gone quiet (last heard: {seen}), so its newest records may be missing"
                )),
                MachineState::Stopped if seen_at_ms.is_some() => terminal::note(format!(
                    "note: {name} has shipped nothing since its daemon stopped ({seen})"
                )),
                _ => {}
            }
        }
        Ok(TeamLogs { home, database, machines })
    }
}

impl TeamLogs<'_> {
    /// By their times, and in each machine's own order.
    pub(super) async fn list(&self, filter: &Filter, json: bool) -> Result<(), Failure> {
        let mut found = Vec::new();
        for machine in &self.machines {
            found.push(value_of(turnhouse_index::find(&self.copy(machine).await?, filter)?));
        }
        let mut logs = Vec::from_iter(found.iter().map(|it| it.lines()));
        let mut next = |at: usize| -> io::Result<_> {
            let Some(line) = logs[at].next().transpose()? else { return Ok(None) };
            let record: Value = serde_json::from_slice(&line)?;
            Ok(Some(Reverse((record["timestamp"].as_str().map(str::to_owned), at, line))))
        };
        let mut heads = BinaryHeap::new();
        (0..found.len()).try_for_each(|at| next(at).map(|head| heads.extend(head)))?;
        while let Some(Reverse((_, at, line))) = heads.pop() {
            let mut record: Value = serde_json::from_slice(&line).map_err(io::Error::from)?;
            let name = &self.machines[at].name;
            record["machine"] = json!(name);
            terminal::report(
                json,
                &record,
                terminal::one_line(&format!("{name} {}", lines::describe(&record)), usize::MAX),
            )?;
            heads.extend(next(at)?);
        }
        Ok(())
    }

    pub(super) async fn summarise(
        &self,
        filter: &Filter,
        by: &[By],
        json: bool,
    ) -> Result<(), Failure> {
        let mut tallies = Vec::new();
        for machine in &self.machines {
            let its = value_of(turnhouse_index::tally(&self.copy(machine).await?, filter)?);
            tallies.extend(its.into_iter().map(|(mut group, tally)| {
                group.machine = Some(machine.name.clone());
                (group, tally)
            }));
        }
        Ok(summary::print(tallies, by, json)?)
    }

    /// A retired machine's fault is shown, and fails nothing: it has been dealt with.
    pub(super) async fn verify(&self, json: bool) -> Result<(), Failure> {
        let (mut reports, mut faulty) = (Vec::new(), Vec::new());
        for machine in &self.machines {
            let Machine { name, state, first_seq, .. } = machine;
            let logs::Verified { records, signed, problem } =
                logs::verify(self.home, &self.database, machine).await?;
            if !json {
                let start = if *first_seq > 1 {
                    format!(" from record {first_seq}")
                } else {
                    String::new()
                };
                terminal::line(match &problem {
                    Some(problem) => format!("{name} ({state}): {problem}"),
                    None => format!(
                        "{name} ({state}): ok: {records} records{start}, and it has signed the first {signed}"
                    ),
                })?;
            }
            faulty.extend(
                (problem.is_some() && *state != MachineState::Retired).then(|| name.clone()),
            );
            reports.push(json!({
                "name": name, "state": state, "ok": problem.is_none(), "first_seq": first_seq, "records": records,
                "signed": signed, "problem": problem.map(|it| it.to_string()),
            }));
        }
        if json {
            terminal::json(&json!({"ok": faulty.is_empty(), "machines": reports}))?;
        } else if reports.is_empty() {
            terminal::line("no machine has joined the team yet")?;
        }
        if faulty.is_empty() { Ok(()) } else { Err(Failure::TeamTampered(faulty)) }
    }

    async fn copy(&self, machine: &Machine) -> Result<Home, Failure> {
        if let Some(seq) = machine.rewritten_seq {
            terminal::note(format!("warning: {}: {}", machine.name, logs::Problem::Rewritten(seq)));
        }
        Ok(logs::copy(self.home, &self.database, machine).await?)
    }
}
