//! `turnhouse job`. The commands are the same with a team's queue and with this machine's own.

mod file;
mod list;
mod submit;
mod wait;
mod watch;

use clap::{Args, Subcommand};
use serde_json::json;
use turnhouse_client::display;
use turnhouse_daemon::jobs_config;
use turnhouse_home::Home;
use turnhouse_jobs::{Answer, Job, Queue};
use turnhouse_protocol::ApprovalRequest;

pub(crate) use self::list::listing;
use self::{list::ListArgs, submit::SubmitArgs};
use crate::{failure::Failure, ui::terminal};

const MAX_REASON_BYTES: usize = 16 * 1024;

#[derive(Subcommand)]
pub(crate) enum JobCommand {
    /// Queue a prompt, or a file of them, and print their ids
    Submit(Box<SubmitArgs>),
    /// List jobs, newest first
    List(ListArgs),
    /// Wait for jobs, and print each result as a line of JSON
    Wait(Names),
    /// Follow a job from its start, and answer its requests
    Watch { job: String },
    /// Let the call that a job is waiting with run
    Approve(Request),
    /// Refuse the call that a job is waiting with
    Deny {
        #[command(flatten)]
        request: Request,
        /// The model is told this
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// End jobs that are queued or running
    Cancel(Names),
    /// Remove jobs that have ended from the queue, with their prompts, events and results
    Delete(Names),
}

#[derive(Args)]
pub(crate) struct Names {
    /// A job's id, or a batch's for all of its jobs
    #[arg(value_name = "ID", required = true)]
    names: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Request {
    job: String,
    /// The request's id. It is needed only if the job has several
    approval: Option<String>,
}

pub(crate) async fn run(home: &Home, command: JobCommand, json: bool) -> Result<(), Failure> {
    let queue = &open(home).await?;
    match command {
        JobCommand::Submit(args) => submit::run(home, queue, *args, json).await,
        JobCommand::List(args) => list::run(queue, args, json).await,
        JobCommand::Wait(names) => wait::run(home, queue, names.ids(queue).await?, json).await,
        JobCommand::Watch { job } => watch::run(home, queue, &job, json).await,
        JobCommand::Approve(request) => {
            answer(queue, request, Answer { allows: true, reason: None }, json).await
        }
        JobCommand::Deny { request, reason } => {
            answer(queue, request, Answer { allows: false, reason }, json).await
        }
        JobCommand::Cancel(names) => {
            let ids = names.ids(queue).await?;
            let canceled = queue.cancel(&ids).await?;
            let ended = ids.len() - canceled.len();
            let rest =
                if ended > 0 { format!("; {ended} had ended already") } else { String::new() };
            let text = format!("canceled {}{rest}", count(canceled.len()));
            Ok(terminal::report(json, &json!({"canceled": canceled}), text)?)
        }
        JobCommand::Delete(names) => {
            let ids = names.ids(queue).await?;
            let deleted = queue.delete(&ids).await?;
            terminal::report(
                json,
                &json!({"deleted": deleted}),
                format!("deleted {}", count(deleted.len())),
            )?;
            match ids.len() - deleted.len() {
                0 => Ok(()),
                kept => Err(Failure::JobsKept(count(kept))),
            }
        }
    }
}

pub(crate) async fn open(home: &Home) -> Result<Queue, Failure> {
    let config = jobs_config(home)?;
    home.create()?;
    if config.team.is_some() && Queue::has_own_work(home).await {
        terminal::note(
            "warning: this machine's own queue has unfinished jobs, which only show and run without [team]",
        );
    }
    Ok(Queue::open(home, config.team.as_ref()).await?)
}

impl Names {
    async fn ids(self, queue: &Queue) -> Result<Vec<String>, Failure> {
        Ok(queue.named(&self.names).await?.into_iter().map(|job| job.job_id).collect())
    }
}

async fn answer(
    queue: &Queue,
    Request { job, approval }: Request,
    answer: Answer,
    json: bool,
) -> Result<(), Failure> {
    let Job { job_id, mut asking, state, .. } = queue.job(&job).await?;
    asking.retain(|request| approval.as_ref().is_none_or(|id| *id == request.approval_id));
    let request = match &asking[..] {
        [request] => request,
        [] => return Err(Failure::NoRequest { job: job_id, state }),
        several => {
            let listed =
                several.iter().map(|it| format!("\n  {}  {}", it.approval_id, describe(it)));
            return Err(Failure::Usage(format!(
                "{job_id} has several requests; name one:{}",
                String::from_iter(listed)
            )));
        }
    };
    if !send(queue, &job_id, &request.approval_id, &answer).await? {
        return Err(Failure::NoRequest { state: queue.job(&job_id).await?.state, job: job_id });
    }
    let text =
        format!("{} {}", if answer.allows { "approved" } else { "denied" }, describe(request));
    let fields =
        json!({"job_id": job_id, "approval_id": request.approval_id, "allowed": answer.allows});
    Ok(terminal::report(json, &fields, text)?)
}

/// False if someone else was quicker.
pub(crate) async fn send(
    queue: &Queue,
    job_id: &str,
    approval_id: &str,
    answer: &Answer,
) -> Result<bool, Failure> {
    if answer.reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
        return Err(Failure::Usage("the reason is longer than the limit of 16 KiB".into()));
    }
    Ok(queue.answer(job_id, approval_id, answer).await?)
}

fn describe(request: &ApprovalRequest) -> String {
    terminal::one_line(
        &display::reveal(&format!("{} {}", request.name, display::input_summary(&request.input))),
        120,
    )
}

fn count(jobs: usize) -> String {
    if jobs == 1 { "1 job".into() } else { format!("{jobs} jobs") }
}
