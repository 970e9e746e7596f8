use futures_util::{FutureExt, StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::{
    Halt,
    tool::{Call, Delegation, NestedStart, Outcome},
};
use turnhouse_gate::ToolPermit;
use turnhouse_protocol::extension::{ToolOutput, ToolSpec};

use crate::{
    definition::{BuiltIn, Listing, ToolServices},
    script::{Log, Responder, Script, ScriptCall, ScriptLimits, ScriptProcess, signatures},
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Code {
    /// Such as: return await tools.list({})
    source: String,
}

impl BuiltIn for Code {
    const NAME: &'static str = "code";
    const DESCRIPTION: &'static str = "Run the body of an async JavaScript function, and get what \
        it returns or logs. Use it to chain calls, or to filter large output. It can reach only \
        these tools, each of which gives its text or throws; Promise.all runs them in parallel:";
    /// It does nothing but through calls that are each approved.
    const IS_READ_ONLY: bool = true;
    const DELEGATION: Delegation = Delegation::ToCalls;

    fn offer(mut spec: ToolSpec, listing: &Listing<'_>) -> Option<ToolSpec> {
        signatures::append(&mut spec.description, &listing.others);
        Some(spec)
    }

    async fn run(
        self,
        _: ToolPermit,
        call: &Call<'_>,
        services: &ToolServices,
    ) -> Result<Outcome, Halt> {
        let place = services.script_places.take(call.turn.lineage.depth);
        let _place = call.turn.stop.guard_part(call.stop, place).await?;
        let limits = **services.script_limits.load();
        let tools = call.nesting.callable().iter().map(|tool| tool.name.clone()).collect();
        let script = ScriptProcess(Script { source: self.source, tools, limits });
        let log = Log::default();
        let (run, mut requests) = script.start(call.turn.workspace.scratch(), &log);
        let nested = stream::poll_fn(|context| requests.poll_recv(context))
            .for_each_concurrent(None, |(asked, responder)| serve(call, asked, responder, limits));
        let output = match call.with_nested(run, nested.boxed()).await? {
            Some(output) => output,
            None => call.timed_out(ToolOutput::default(), call.timeout),
        };
        Ok(Outcome::Answered(log.before(output)))
    }
}

/// Runs one of the script's calls.
async fn serve(call: &Call<'_>, asked: ScriptCall, responder: Responder, limits: ScriptLimits) {
    let request = NestedStart {
        name: asked.name,
        input: asked.input,
        timeout_ms: asked.timeout_ms,
        counts_the_queue: false,
        max_output_bytes: limits.max_text_bytes(),
    };
    match call.nesting.enqueue(request) {
        Ok(nested) => nested.run(|output| responder.send(&output)).await,
        Err(why) => responder.send(&ToolOutput::error(format!("The call did not run: {why}."))),
    }
}
