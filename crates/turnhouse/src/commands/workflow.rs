use turnhouse_home::Home;
use turnhouse_protocol::api::{Environment, SessionCreate, SessionDelete, WorkflowStart};

use super::run::{create_here, follow, session_and_model};
use crate::{
    cli::WorkflowArgs, connect, failure::Failure, prompt, terminal, transcript::Transcript,
};

pub(crate) async fn run(home: &Home, args: WorkflowArgs, json: bool) -> Result<(), Failure> {
    let mut start = WorkflowStart::new("", args.name);
    start.input = prompt::text(&args.input)?.map(Into::into);
    (start.resume, start.approval) = (args.resume, args.approval.map(Into::into));
    start.env = Some(Environment::current());
    let client = &connect::client(home).await?;
    let session;
    (session, start.model) = session_and_model(client, args.session, args.model).await?;
    let (is_new, last_seq) = (session.is_none(), session.as_ref().map_or(0, |it| it.last_seq));
    start.session_id = match session {
        Some(session) => session.session_id,
        None => {
            let mut create = SessionCreate::default();
            (create.model, create.approval) = (start.model.take(), start.approval.take());
            create.workspace = args.workspace;
            create_here(client, create).await?
        }
    };
    let id = &start.session_id;
    let outcome = follow(client, &start, (id, last_seq), is_new, Transcript::new(json)).await;
    match &outcome {
        Err(Failure::Turn(_) | Failure::Canceled) if !json => terminal::note(format!(
            "note: to keep the finished steps, run it with the same input and `-s {id} --resume`"
        )),
        // The workflow was refused, so the session would stay empty.
        Err(Failure::Client(turnhouse_client::Error::Refused { .. })) if is_new => {
            client.call(&SessionDelete::new(id)).await?;
        }
        _ => {}
    }
    outcome
}
