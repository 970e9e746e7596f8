//! `audit tail`.

use std::ops::ControlFlow;

use clap::Args;
use turnhouse_gate::audit::Snapshot;
use turnhouse_home::Home;

use super::{lines::print, snapshot};
use crate::{
    commands::logs::{FOLLOW_EVERY, TailArgs},
    failure::Failure,
    ui::terminal,
};

#[derive(Args)]
pub(crate) struct AuditTailArgs {
    #[command(flatten)]
    tail: TailArgs,
    /// Print all records after this one, as to go on with a copy
    #[arg(long, value_name = "SEQ", conflicts_with = "lines")]
    after: Option<u64>,
    /// Print all records from this one on
    #[arg(long, value_name = "SEQ", conflicts_with_all = ["lines", "after"])]
    from: Option<u64>,
}

pub(super) async fn run(home: &Home, args: AuditTailArgs, json: bool) -> Result<(), Failure> {
    let AuditTailArgs { tail: TailArgs { lines, follow }, after, from } = args;
    let log = snapshot(home)?;
    let newest = log.newest_seq()?;
    let mut seen = match after.or(from.map(|seq| seq.saturating_sub(1))) {
        Some(after) if after > newest => return Err(Failure::PastTheEnd { after, newest }),
        Some(after) => print_after(log, after, json)?,
        None => log.last(lines)?.iter().try_for_each(|line| print(line, json)).map(|()| newest)?,
    };
    if !follow {
        return Ok(());
    }
    loop {
        tokio::time::sleep(FOLLOW_EVERY).await;
        seen = print_after(snapshot(home)?, seen, json)?;
    }
}

/// Gives the last record that it printed.
fn print_after(log: Snapshot, mut seen: u64, json: bool) -> Result<u64, Failure> {
    let mut printed = Ok(());
    log.after(seen, |seq, line| {
        if seq > seen + 1 {
            terminal::note(format!(
                "warning: records {} to {} are not in the log",
                seen + 1,
                seq - 1
            ));
        }
        seen = seq;
        printed = print(line, json);
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(printed.map(|()| seen)?)
}
