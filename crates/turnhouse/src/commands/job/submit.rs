//! `turnhouse job submit`.

use std::{num::NonZeroU64, path::PathBuf};

use clap::Args;
use serde_json::json;
use turnhouse_engine::schema::OutputSchema;
use turnhouse_home::{Home, paths};
use turnhouse_jobs::{JobLimits, Queue, QueueError, Spec, queue::Batch};
use turnhouse_protocol::ModelId;

use super::{count, file, wait};
use crate::{
    commands::{turn::ApprovalMode, worker},
    failure::Failure,
    ui::{prompt, terminal},
};

/// What a file's jobs may come to, with what the flags add to each.
const MAX_BATCH_BYTES: usize = 128 << 20;

#[derive(Args)]
pub(crate) struct SubmitArgs {
    /// One job a line, as JSON; - is standard input. The other flags are defaults for its lines
    #[arg(long, value_name = "JOBS.jsonl", conflicts_with_all = ["prompt", "name"])]
    file: Option<PathBuf>,
    /// The model, as plugin:provider:model or an alias of the worker's. With none, the worker's own
    #[arg(short, long, value_parser = ModelId::or_alias)]
    model: Option<ModelId>,
    /// What happens to a call of a tool that is not read-only
    #[arg(long, value_name = "MODE")]
    approval: Option<ApprovalMode>,
    /// Work in a clone of this repository. With neither it nor a workspace, in an empty folder
    #[arg(long, value_name = "URL", conflicts_with_all = ["workspace", "after"])]
    repo: Option<String>,
    /// A branch, a tag or a commit of it
    #[arg(long = "ref", value_name = "REF")]
    revision: Option<String>,
    /// Work in this [workspaces.NAME] of the worker's config
    #[arg(short, long, value_name = "NAME", conflicts_with = "after")]
    workspace: Option<String>,
    /// Go on in this job's session, once it has ended
    #[arg(long, value_name = "JOB")]
    after: Option<String>,
    /// Only a worker with this label takes it; may be repeated
    #[arg(long, value_name = "L", value_delimiter = ',')]
    label: Option<Vec<String>>,
    /// It does no harm to run it twice, so run it again if it is interrupted
    #[arg(long)]
    repeatable: bool,
    /// The result's `output` is JSON that matches the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// Your own name for it, which its result has too
    #[arg(long)]
    name: Option<String>,
    /// The most replies from the model
    #[arg(long, value_name = "N")]
    max_rounds: Option<NonZeroU64>,
    /// The most calls of tools
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<u64>,
    /// The most tokens, in and out
    #[arg(long, value_name = "N")]
    max_turn_tokens: Option<NonZeroU64>,
    /// The most that it may cost
    #[arg(long, value_name = "AMOUNT")]
    max_turn_cost: Option<f64>,
    /// The longest that it may run
    #[arg(long, value_name = "MS")]
    turn_timeout_ms: Option<NonZeroU64>,
    /// Then do as `job wait` does
    #[arg(long)]
    wait: bool,
    /// The prompt. Piped input is added after it
    prompt: Vec<String>,
}

impl SubmitArgs {
    async fn specs(&self, queue: &Queue) -> Result<Vec<Spec>, Failure> {
        let defaults = self.defaults()?;
        let Some(path) = &self.file else {
            let missing = || Failure::Usage("give a prompt, or a file of jobs with --file".into());
            let prompt = prompt::text(&self.prompt)?.ok_or_else(missing)?;
            let spec = Spec { prompt, name: self.name.clone(), ..Spec::default() };
            return Ok(vec![complete(spec, &defaults, queue).await?]);
        };
        let mut bytes = 0;
        let complete = async |spec| {
            let spec = complete(spec, &defaults, queue).await?;
            bytes += turnhouse_engine::json_bytes(&spec);
            if bytes > MAX_BATCH_BYTES {
                let why =
                    "with what the flags add to each, its jobs pass the limit of 128 MiB; split it";
                return Err(std::io::Error::other(why).into());
            }
            Ok(spec)
        };
        file::read(path, complete).await
    }

    fn defaults(&self) -> Result<Spec, Failure> {
        let Self {
            max_rounds,
            max_tool_calls,
            max_turn_tokens,
            max_turn_cost,
            turn_timeout_ms,
            ..
        } = *self;
        let defaults = Spec {
            model: self.model.clone(),
            approval: self.approval.map(Into::into),
            limits: JobLimits {
                max_rounds,
                max_tool_calls,
                max_turn_tokens,
                max_turn_cost,
                turn_timeout_ms,
            },
            output_schema: self.output_schema.as_deref().map(prompt::schema).transpose()?,
            repo: self.repo.clone(),
            revision: self.revision.clone(),
            workspace: self.workspace.clone(),
            labels: self.label.clone(),
            repeatable: self.repeatable.then_some(true),
            after: self.after.clone(),
            ..Spec::default()
        };
        check_schema(&defaults).map(|()| defaults)
    }
}

pub(super) async fn run(
    home: &Home,
    queue: &Queue,
    args: SubmitArgs,
    json: bool,
) -> Result<(), Failure> {
    let (specs, waits) = (args.specs(queue).await?, args.wait);
    worker::check_one_can_start(home, queue).await?;
    let Batch { id, jobs } = queue.submit(specs).await?;
    if !json && (waits || jobs.len() > 1) {
        terminal::note(format!(
            "queued {}; `turnhouse job wait {id}` gives the results",
            count(jobs.len())
        ));
    }
    if waits {
        return wait::run(home, queue, jobs, json).await;
    }
    worker::start_if_none_runs(home, queue).await?;
    Ok(terminal::report(json, &json!({"jobs": jobs, "batch": id}), jobs.join("\n"))?)
}

async fn complete(spec: Spec, defaults: &Spec, queue: &Queue) -> Result<Spec, Failure> {
    check_schema(&spec)?;
    let mut spec = spec.or(defaults);
    spec.repo = spec.repo.map(|repo| locate(repo, queue)).transpose()?;
    spec.check().map_err(|why| Failure::Usage(why.to_string()))?;
    queue.follow(spec).await.map_err(|error| match error {
        QueueError::NoJob(_) | QueueError::Several(_) => Failure::Usage(error.to_string()),
        error => error.into(),
    })
}

fn check_schema(spec: &Spec) -> Result<(), Failure> {
    let compiled = spec.output_schema.clone().map(OutputSchema::new).transpose();
    compiled.map(drop).map_err(|why| Failure::Usage(why.to_string()))
}

/// A folder becomes the top of its repository, as an absolute path. One that is missing may be there on a team's workers.
fn locate(repo: String, queue: &Queue) -> Result<String, Failure> {
    let path = paths::as_typed(&repo);
    let refuse = |why| Failure::Usage(format!("{} {why}", path.display()));
    let folder = match path.canonicalize() {
        Ok(folder) => folder,
        Err(_) if path.is_absolute() && !queue.is_of_a_team() => {
            return Err(refuse("does not exist"));
        }
        Err(_) => return Ok(repo),
    };
    let is_bare_or_a_bundle =
        folder.is_file() || folder.join("HEAD").is_file() && folder.join("objects").is_dir();
    let top = if is_bare_or_a_bundle {
        Some(&*folder)
    } else {
        turnhouse_workspace::repository_top(&folder)
    };
    let top = top.ok_or_else(|| {
        refuse("is not in a git repository; for a plain folder, use a named workspace")
    })?;
    top.to_str().map(Into::into).ok_or_else(|| refuse("has a path that is not UTF-8"))
}
