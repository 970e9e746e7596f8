//! `code` as a parent.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;
use turnhouse_protocol::extension::ToolOutput;
use turnhouse_tools::code::{Answer, Log, Script, ScriptCall};

use super::{Dispatch, Input, Parent, Terms};
use crate::{Halt, Journal, offer::Tool, turn::Turn};

impl<J: Journal> Turn<'_, J> {
    pub(in crate::dispatch) async fn run_script(
        &self,
        on: &Dispatch<'_>,
        tool: &Tool,
        input: &Input,
        limit: Duration,
    ) -> Result<ToolOutput, Halt> {
        let parent = &self.as_parent(on, tool, None);
        let callable = on.round.offer.tools().filter(|tool| !parent.is_within(tool));
        let script = Script {
            source: input.get("source").and_then(Value::as_str).unwrap_or_default().to_owned(),
            tools: callable.map(|tool| tool.spec.name.clone()).collect(),
            limits: self.engine.policy.load().code,
        };
        let log = Log::default();
        let (run, mut calls) = script.start(&self.spec.workspace.scratch, &log);
        let children = stream::poll_fn(|context| calls.poll_recv(context))
            .for_each_concurrent(None, |(call, answer)| self.answer_script(parent, call, answer));
        let output = self.with_children(parent, limit, run, children.boxed()).await?;
        Ok(log.before(output.unwrap_or_else(|| self.timed_out(ToolOutput::default(), limit))))
    }

    async fn answer_script(&self, parent: &Parent<'_>, call: ScriptCall, answer: Answer) {
        let terms = Terms {
            timeout_ms: call.timeout_ms,
            counts_the_queue: false,
            max_bytes: self.engine.policy.load().code.max_text_bytes(),
        };
        match self.line_up(parent, call.name, call.input) {
            Ok(child) => self.run_child(parent, child, terms, |output| answer.send(&output)).await,
            Err(why) => answer.send(&ToolOutput::error(format!("The call did not run: {why}."))),
        }
    }
}
