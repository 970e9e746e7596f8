//! `turnhouse run`: one turn, shown as it happens.

use std::path::PathBuf;

use clap::Args;
use turnhouse_home::Home;
use turnhouse_protocol::api::{Stages, TurnStart};

use super::turn::{self, TurnOptions};
use crate::{
    connect,
    failure::Failure,
    ui::{prompt, transcript::Transcript},
};

#[derive(Args, Clone)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(super) options: TurnOptions,
    /// Add a PDF, or a PNG, JPEG, GIF or WebP image, to the prompt; may be repeated
    #[arg(long, visible_aliases = ["image", "file"], value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// Print only the last reply, as JSON that matches the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// The prompt. Piped input is added after it
    prompt: Vec<String>,
}

/// `stages` is set by `turnhouse task`, which is otherwise the same command.
pub(crate) async fn run(
    home: &Home,
    args: RunArgs,
    stages: Option<Stages>,
    json: bool,
) -> Result<(), Failure> {
    let mut start = TurnStart::new("", prompt::read(&args.prompt, &args.attach)?);
    start.stages = stages;
    start.output_schema = args.output_schema.as_deref().map(prompt::schema).transpose()?;
    let mut transcript = Transcript::new(json);
    transcript.shows_only_output = start.output_schema.is_some();
    let client = connect::client(home).await?;
    turn::start_prompt(home, client, &args.options, start, json).await?.follow(transcript).await
}
