//! `turnhouse audit`: reads and verifies the audit log. It uses the log's files, so it needs no
//! daemon.

mod filter;
mod lines;
mod proof;
mod show;
mod summary;
mod tail;
mod team;

use clap::Subcommand;
use serde_json::json;
use turnhouse_gate::audit::{Head, Snapshot};
use turnhouse_home::Home;
use turnhouse_index::{Answer, Filter};
use turnhouse_store::StoreError;

use self::{
    filter::FilterArgs, proof::VerifyArgs, summary::By, tail::AuditTailArgs, team::TeamScope,
};
use crate::{failure::Failure, records, ui::terminal};

#[derive(Subcommand)]
pub(crate) enum AuditCommand {
    /// Print the records, oldest first
    List {
        #[command(flatten)]
        filter: FilterArgs,
        #[command(flatten)]
        scope: TeamScope,
    },
    /// Print all that is known of one call to a model
    Show {
        /// As `audit list` gives it
        call_id: String,
    },
    /// Print the newest records
    Tail(AuditTailArgs),
    /// Add up calls, refusals, tokens, cost and latency
    Summary {
        #[command(flatten)]
        filter: FilterArgs,
        /// What to give a line each
        #[arg(long, value_delimiter = ',', default_value = "day,model")]
        by: Vec<By>,
        #[command(flatten)]
        scope: TeamScope,
    },
    /// Check that no record was edited, removed or moved
    Verify(VerifyArgs),
    /// Print a signed statement of all that the log has now, to keep elsewhere
    Checkpoint,
    /// Build the index that `list` and `summary` use again
    Reindex,
}

pub(crate) async fn run(home: &Home, command: AuditCommand, json: bool) -> Result<(), Failure> {
    match command {
        AuditCommand::List { filter, scope } if scope.is_set() => {
            scope.open(home).await?.list(&filter.into(), json).await
        }
        AuditCommand::Summary { filter, by, scope }
            if scope.is_set() || by.contains(&By::Machine) =>
        {
            scope.open(home).await?.summarise(&filter.into(), &by, json).await
        }
        AuditCommand::Verify(args) if args.scope.is_set() => {
            args.scope.open(home).await?.verify(json).await
        }
        command => run_on_this_machine(home, command, json).await,
    }
}

async fn run_on_this_machine(
    home: &Home,
    command: AuditCommand,
    json: bool,
) -> Result<(), Failure> {
    let is_of_a_copy = matches!(&command, AuditCommand::Verify(args) if !args.file.is_empty());
    let head = if is_of_a_copy { Ok(None) } else { settle(home).await? };
    let head =
        || head.inspect_err(|error| terminal::note(format!("warning: {error}"))).ok().flatten();
    match command {
        AuditCommand::List { filter, .. } => list(home, &filter.into(), json),
        AuditCommand::Show { call_id } => show::run(home, call_id, json),
        AuditCommand::Tail(args) => tail::run(home, args, json).await,
        AuditCommand::Summary { filter, by, .. } => {
            Ok(summary::print(value_of(turnhouse_index::tally(home, &filter.into())?), &by, json)?)
        }
        AuditCommand::Verify(args) => proof::verify(home, head().as_ref(), args, json),
        AuditCommand::Checkpoint => proof::checkpoint(home, head().as_ref(), json),
        AuditCommand::Reindex => {
            let records = value_of(turnhouse_index::rebuild(home)?);
            Ok(terminal::report(
                json,
                &json!({"records": records}),
                format!("indexed {records} records"),
            )?)
        }
    }
}

/// Puts back what a power cut took, and gives the store's copy of the log's head. That is read first, so the log
/// is never older.
async fn settle(home: &Home) -> Result<Result<Option<Head>, StoreError>, Failure> {
    let records = records::open(home)?;
    if let Err(refusal) = records.restore_audit_log().await {
        terminal::note(format!("warning: the newest records may be missing, since {refusal}"));
    }
    Ok(records.audit_head.clone())
}

fn list(home: &Home, filter: &Filter, json: bool) -> Result<(), Failure> {
    if *filter == Filter::default() {
        return Ok(snapshot(home)?.for_each(|line| lines::print(line, json))?);
    }
    let found = value_of(turnhouse_index::find(home, filter)?);
    Ok(found.lines().try_for_each(|line| lines::print(&line?, json))?)
}

fn snapshot(home: &Home) -> Result<Snapshot, Failure> {
    Snapshot::take(home)
        .map_err(|source| Failure::AuditUnreadable { path: home.audit_log(), source })
}

fn value_of<T>(Answer { value, unreadable }: Answer<T>) -> T {
    if unreadable > 0 {
        terminal::note(lines::NOT_A_RECORD);
    }
    value
}
