//! `turnhouse run`: one turn, shown as it happens. With `--plan`, also the turns that change or carry out the plan.

use std::path::PathBuf;

use clap::Args;
use turnhouse_client::{Client, display::GO_AHEAD};
use turnhouse_home::Home;
use turnhouse_protocol::api::{CommandExpand, Stages, ToolList, TurnStart};

use super::{
    plan::{self, Verdict},
    resume,
    turn::{self, TurnOptions},
};
use crate::{
    connect,
    failure::Failure,
    ui::{
        prompt, terminal,
        transcript::{self, Transcript},
    },
};

#[derive(Args, Clone)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(super) options: TurnOptions,
    /// Add a PDF, or a PNG, JPEG, GIF or WebP image, to the prompt; may be repeated
    #[arg(long, visible_aliases = ["image", "file"], value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Print only the last reply, as JSON that matches the JSON Schema in this file
    #[arg(long, value_name = "FILE", conflicts_with = "plan")]
    output_schema: Option<PathBuf>,
    /// Exit with 1 if a call was denied, or an extension's tools were left out
    #[arg(long)]
    strict: bool,
    /// The prompt, or a slash command that stands for one. Piped input is added after it
    prompt: Vec<String>,
}

/// `stages` is set by `turnhouse task`, which is otherwise the same command.
pub(crate) async fn run(
    home: &Home,
    args: RunArgs,
    stages: Option<Stages>,
    json: bool,
) -> Result<(), Failure> {
    let RunArgs { mut options, attach, output_schema, strict, mut prompt } = args;
    if let Some(mut expand) = CommandExpand::of_line(&prompt.join(" ")) {
        expand.cwd = std::env::current_dir().ok();
        prompt = connect::client(home)
            .await?
            .call(&expand)
            .await?
            .prompt
            .map_or(prompt, |text| vec![text]);
    }
    let mut start = TurnStart::new("", prompt::read(&prompt, &attach)?);
    start.stages = stages;
    start.output_schema = output_schema.as_deref().map(prompt::schema).transpose()?;
    let client = &connect::client(home).await?;
    resume::settle(home, client, &mut options, json).await?;

    let mut denied = 0;
    loop {
        let mut transcript = Transcript::for_a_run(json);
        transcript.shows_only_output = start.output_schema.is_some();
        let mut turn =
            turn::start_prompt(home, client.clone(), &options, start.clone(), &transcript).await?;
        let ending = turn.follow().await?;
        let session_id = options.session.insert(turn.session_id.clone());
        drop(turn);
        denied += ending.denied_calls;
        transcript::outcome(ending)?;
        if !options.plan {
            break;
        }
        start.prompt = match plan::ask(client, session_id, json).await? {
            Some(Verdict::Change(wishes)) => wishes.into(),
            Some(Verdict::Accept) => {
                options.plan = false;
                GO_AHEAD.into()
            }
            Some(Verdict::Drop) => break,
            None if json => break,
            None => {
                terminal::note(format!(
                    "note: to carry it out: turnhouse run -s {session_id} \"{GO_AHEAD}\""
                ));
                break;
            }
        };
    }
    if strict { check_strictly(client, &options, denied).await } else { Ok(()) }
}

async fn check_strictly(
    client: &Client,
    options: &TurnOptions,
    denied: u64,
) -> Result<(), Failure> {
    let mut list = ToolList::default();
    list.names = options.tool_names();
    let mut unavailable = client.call(&list).await?.unavailable;
    // The user has chosen to go without those.
    unavailable.retain(|it| it.error.code != turnhouse_protocol::ErrorCode::TrustDisabled);
    let mut faults = Vec::from_iter(unavailable.iter().map(|it| format!("{} was left out", it.id)));
    faults.extend((denied > 0).then(|| format!("calls that were denied: {denied}")));
    if faults.is_empty() { Ok(()) } else { Err(Failure::NotStrict(faults.join("; "))) }
}
