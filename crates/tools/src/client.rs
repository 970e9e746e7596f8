//! A tool that the session's client runs. The call goes out as an event, and its result comes back by `tool.result`.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::sleep;
use turnhouse_engine::{
    Halt, Journal,
    tool::{
        Call, Definition, Delegation, Footprint, Input, Outcome, Registered, Reservation, Subject,
        Tool,
    },
};
use turnhouse_gate::ToolPermit;
use turnhouse_host::{HostError, Scope};
use turnhouse_protocol::{
    EventKind,
    api::ClientTool,
    extension::{ToolOutput, ToolSpec},
};
use turnhouse_workspace::Workspace;

/// It stands where an extension's id does, in rules and records.
const OWNER: &str = "client";
/// How long a session may have no subscriber, before its client is taken to be gone.
const SECONDS_TO_RECONNECT: u32 = 15;

struct RunByClient {
    name: String,
    runtime_name: String,
    is_read_only: bool,
}

pub(crate) fn register(tool: &ClientTool) -> Registered {
    let mut spec = ToolSpec::new(&tool.name, &tool.description, tool.input_schema.clone().into());
    spec.read_only = tool.read_only;
    let runtime_name = format!("{OWNER}:{}", tool.name);
    let definition = Definition {
        spec,
        runtime_name: runtime_name.clone(),
        extension: Some(OWNER.into()),
        instructions: None,
        is_deferred: false,
        subject: Subject::Text,
        delegation: Delegation::Never,
        is_remembered: false,
    };
    Registered::new(
        definition,
        RunByClient { name: tool.name.clone(), runtime_name, is_read_only: tool.read_only },
    )
}

impl Tool for RunByClient {
    fn footprint(&self, _: &Input, _: &Workspace) -> Footprint {
        match self.is_read_only {
            true => Footprint::Sidecar { resource: None, sees_files: true, writes: false },
            false => Footprint::Exclusive,
        }
    }

    fn reserve<'a>(&'a self, _: Scope<'a>) -> BoxFuture<'a, Result<Reservation<'a>, HostError>> {
        let (name, runtime_name) = (self.name.clone(), self.runtime_name.clone());
        let reservation = Reservation::new(None, move |permit, call| {
            Box::pin(run(name, runtime_name, permit, call))
        });
        Box::pin(async { Ok(reservation) })
    }
}

async fn run(
    name: String,
    runtime_name: String,
    permit: ToolPermit,
    call: &Call<'_>,
) -> Result<Outcome, Halt> {
    permit.check(&runtime_name).map_err(HostError::from)?;
    let recorder = &call.turn.recorder;
    let result = recorder.journal().expect_result(call.id).await?;
    recorder.record(EventKind::tool_requested(call.id, &name, call.input.clone()));
    recorder.commit().await?;
    let answered = async {
        tokio::select! {
            biased;
            result = result => result.ok(),
            () = abandoned(&**recorder.journal()) => None,
        }
    };
    let why = match call.within_time(answered).await? {
        Some(Some(output)) => return Ok(Outcome::Answered(output)),
        Some(None) => "The application that runs this tool has gone".into(),
        None => format!("The call timed out after {:?}", call.timeout),
    };
    // Other applications' tools may have its name, so nothing counts toward their breaker.
    Ok(Outcome::CutShort(ToolOutput::error(format!("{why}, so its outcome is unknown."))))
}

async fn abandoned(journal: &dyn Journal) {
    let mut seconds_alone = 0;
    while seconds_alone < SECONDS_TO_RECONNECT {
        sleep(Duration::from_secs(1)).await;
        seconds_alone = if journal.has_subscriber() { 0 } else { seconds_alone + 1 };
    }
}
