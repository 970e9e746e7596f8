//! `turnhouse job list`.

use clap::Args;
use serde::Serialize;
use serde_json::json;
use turnhouse_jobs::{Job, Queue, State, queue::Selection};
use turnhouse_protocol::Costs;

use crate::{
    failure::{Failure, MustBe},
    ui::terminal,
};

const USUAL_LIMIT: u32 = 1000;

#[derive(Args)]
pub(crate) struct ListArgs {
    /// Only those that are queued, running, waiting, completed, failed, canceled or interrupted; may be repeated
    #[arg(long, value_delimiter = ',', value_parser = parse_state)]
    state: Vec<State>,
    /// At most this many. By default 1,000, or all of those that are named
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u32>,
    /// Only these jobs and batches
    #[arg(value_name = "ID")]
    names: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Listing {
    jobs: Vec<Job>,
    /// There are older ones.
    more: bool,
}

pub(super) async fn run(
    queue: &Queue,
    ListArgs { state, limit, names }: ListArgs,
    json: bool,
) -> Result<(), Failure> {
    let names = Some(names).filter(|names| !names.is_empty());
    let limit = limit.or(names.is_none().then_some(USUAL_LIMIT));
    let listed = listing(queue, names, state, limit).await?;
    if json {
        return Ok(terminal::json(&listed)?);
    }
    let Listing { jobs, more: has_more } = listed;
    if jobs.is_empty() && !has_more {
        return Ok(terminal::line(
            "there are no such jobs; `turnhouse job submit PROMPT` queues one",
        )?);
    }
    terminal::table(
        ["JOB", "STATE", "SUBMITTED", "MACHINE", "COST", "PROMPT"],
        jobs.into_iter().map(row),
    )?;
    if has_more {
        terminal::note("note: there are older ones; --limit N shows more");
    }
    Ok(())
}

/// Newest first.
pub(crate) async fn listing(
    queue: &Queue,
    names: Option<Vec<String>>,
    states: Vec<State>,
    limit: Option<u32>,
) -> Result<Listing, Failure> {
    queue.reap().await?;
    if let Some(names) = &names {
        queue.named(names).await?;
    }
    let selection =
        Selection { names, states, limit: limit.map(|it| it.saturating_add(1)), thread: None };
    let mut jobs = queue.list(&selection).await?;
    let more = limit.is_some_and(|limit| jobs.len() > limit as usize) && jobs.pop().is_some();
    Ok(Listing { jobs, more })
}

fn row(job: Job) -> [String; 6] {
    let cost = job
        .summary
        .as_ref()
        .and_then(|it| terminal::money(&Costs::of(it.cost, it.currency.clone())));
    let code = job.summary.and_then(|it| it.error_code).filter(|_| job.state == State::Failed);
    [
        job.job_id,
        code.map_or(job.state.to_string(), |code| format!("{} ({code})", job.state)),
        terminal::ago_ms(job.submitted_at_ms),
        job.machine.unwrap_or("-".into()),
        cost.unwrap_or("-".into()),
        terminal::one_line(&job.name.unwrap_or(job.title), 48),
    ]
}

fn parse_state(text: &str) -> Result<State, MustBe> {
    serde_json::from_value(json!(text))
        .map_err(|_| MustBe("queued, running, waiting, completed, failed, canceled or interrupted"))
}
