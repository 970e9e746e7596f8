//! `turnhouse workflow`: runs a graph of child agents as one turn.

use clap::{Args, Subcommand};
use turnhouse_client::{Client, Error as ClientError};
use turnhouse_home::Home;
use turnhouse_protocol::{
    ModelId,
    api::{Environment, SessionCreate, SessionDelete, WorkflowStart},
};

use super::follow::StartedTurn;
use super::turn::{self, ApprovalMode, TurnSession};
use crate::{
    connect,
    failure::Failure,
    ui::{
        prompt, terminal,
        transcript::{self, Transcript},
    },
};

#[derive(Subcommand)]
pub(crate) enum WorkflowCommand {
    /// Run workflows/NAME.toml: its result goes to stdout, progress to stderr
    Run(WorkflowArgs),
}

#[derive(Args)]
pub(crate) struct WorkflowArgs {
    name: String,
    /// What every step is given. Piped input is added after it
    input: Vec<String>,
    /// The model of the steps that name none. With none set, one is picked
    #[arg(short, long, value_parser = ModelId::or_alias)]
    model: Option<ModelId>,
    /// Run it in this session
    #[arg(short, long)]
    session: Option<String>,
    /// Keep the steps that the session has already finished with the same input
    #[arg(long, requires = "session")]
    resume: bool,
    /// Work in this [workspaces.NAME] of the config, and not in the current folder
    #[arg(short, long, value_name = "NAME", conflicts_with = "session")]
    workspace: Option<String>,
    /// What happens to a call of a tool that is not read-only
    #[arg(long, value_name = "MODE")]
    approval: Option<ApprovalMode>,
}

pub(crate) async fn run(home: &Home, command: WorkflowCommand, json: bool) -> Result<(), Failure> {
    let WorkflowCommand::Run(args) = command;
    let mut start = WorkflowStart::new("", args.name);
    start.input = prompt::text(&args.input)?.map(Into::into);
    start.resume = args.resume;
    start.approval = args.approval.map(Into::into);
    start.env = Some(Environment::current());

    let prepare = async |client: &Client| {
        let mut start = start.clone();
        let (existing, model) = turn::session_and_model(
            client,
            args.session.clone(),
            args.model.clone(),
            args.workspace.as_deref(),
        )
        .await?;
        start.model = model;
        let session = match existing {
            Some(info) => TurnSession::existing(info),
            None => {
                let mut create = SessionCreate::default();
                create.model = start.model.take();
                create.approval = start.approval.take();
                create.workspace = args.workspace.clone();
                TurnSession::create(client, create).await?
            }
        };
        start.session_id = session.id.clone();
        Ok((session, start, client.clone()))
    };
    let (session, start, client) =
        connect::across_restarts(home, connect::client(home).await?, prepare).await?;
    let id = &session.id;

    // A workflow has no idempotency key, so it is sent again only if it was refused.
    let begin = async |client: &Client| match StartedTurn::start(
        client,
        &start,
        &session,
        Transcript::for_a_run(json),
    )
    .await
    {
        Err(Failure::Client(ClientError::Disconnected)) => Err(Failure::Unanswered(id.clone())),
        started => started,
    };
    let followed = async {
        let mut turn = connect::across_restarts(home, client.clone(), begin).await?;
        transcript::outcome(turn.follow().await?)
    };
    let outcome = followed.await;
    match &outcome {
        Err(Failure::Turn(_) | Failure::Canceled) if !json => terminal::note(format!(
            "note: to keep the finished steps, run it with the same input and `-s {id} --resume`"
        )),
        // The workflow was refused, so the session would stay empty.
        Err(Failure::Client(ClientError::Refused { .. })) if session.is_new => {
            client.call(&SessionDelete::new(id)).await?;
        }
        _ => {}
    }
    outcome
}
