//! A workflow's run: each step is a child agent, started as soon as its needs are met.

use std::sync::Arc;

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use turnhouse_engine::{Halt, ModelCaller, Procedure, RunningTurn};
use turnhouse_protocol::{ErrorCode, TurnError, TurnResult, TurnStatus};
use turnhouse_settings::Settings;

use super::file::{Step, Workflow};
use crate::{
    agents::Agents,
    child::{Child, Origin},
    profile::Profile,
};

/// One run of a workflow. It is a turn's whole work, or a tool call's.
pub struct WorkflowRun {
    pub agents: Arc<Agents>,
    pub workflow: Workflow,
    /// Every step is given this.
    pub input: Option<Value>,
    /// Keeps the steps that the session has finished before.
    pub resume: bool,
}

#[derive(Clone)]
enum State {
    /// If it is still so at the end, it was skipped.
    Waiting,
    Running,
    Done(Box<TurnResult>),
    Failed(TurnError),
}

pub struct Report {
    /// The output of the steps which no other needs.
    pub text: String,
    /// Each finished step's structured output, or else its text.
    pub outputs: Map<String, Value>,
    pub error: Option<TurnError>,
}

impl Procedure for WorkflowRun {
    fn run<'a>(
        &'a self,
        turn: &'a RunningTurn,
        _: &'a ModelCaller<'a>,
    ) -> BoxFuture<'a, Result<(), Halt>> {
        Box::pin(async {
            let report = self.run_steps(Origin::of_turn(turn, &turn.spec.cancel)).await?;
            turn.recorder.set_text(report.text);
            turn.recorder.set_output(Some(report.outputs.into()));
            report.error.map_or(Ok(()), |error| Err(error.into()))
        })
    }
}

impl WorkflowRun {
    /// A step that fails skips only the steps that need it.
    pub async fn run_steps(&self, origin: Origin<'_>) -> Result<Report, Halt> {
        let steps = &self.workflow.steps;
        let mut states = vec![State::Waiting; steps.len()];
        let mut running = FuturesUnordered::new();
        let mut halted = None;
        loop {
            for (at, step) in steps.iter().enumerate() {
                if let (State::Waiting, None) = (&states[at], &halted)
                    && let Some(child) = self.child(step, &states)
                {
                    states[at] = State::Running;
                    running.push(async move { (at, self.run_step(origin, child).await) });
                }
            }
            match running.next().await {
                Some((at, Ok(state))) => states[at] = state,
                // The other steps stop too, and are waited for.
                Some((_, Err(halt))) => {
                    halted = Some(origin.turn.stop.propagate(origin.stop, halt))
                }
                None => return halted.map_or_else(|| Ok(report(steps, &states)), Err),
            }
        }
    }

    async fn run_step(&self, origin: Origin<'_>, child: Child) -> Result<State, Halt> {
        if self.resume
            && let Some(result) = self.agents.keep_earlier(origin, &child).await?
        {
            return Ok(State::Done(result.into()));
        }
        let canceled = || TurnError::new(ErrorCode::Interrupted, "it was canceled");
        Ok(match self.agents.run_child(origin, child).await? {
            Ok(result) if result.ending.status == TurnStatus::Completed => {
                State::Done(result.into())
            }
            Ok(result) => State::Failed(result.ending.error.unwrap_or_else(canceled)),
            Err(error) => State::Failed(error.into()),
        })
    }

    /// None until the step's needs are done.
    fn child(&self, step: &Step, states: &[State]) -> Option<Child> {
        let mut prompt = step.prompt.clone();
        if let Some(input) = &self.input {
            prompt += &format!("\n\n<input>\n{}\n</input>", as_text(input));
        }
        let mut earlier_turns = Vec::new();
        for need in &step.needs {
            let result = states[*need].result()?;
            prompt += &format!("\n\n{}", labelled(&self.workflow.steps[*need], result));
            earlier_turns.push(result.turn_id.as_str());
        }
        let of_profile = step.profile.as_ref().map(Profile::settings).unwrap_or_default();
        Some(Child {
            key: Some(self.key(step, &prompt, &earlier_turns)),
            prompt: prompt.into(),
            settings: of_profile
                .overlay(Settings { model: step.model.clone(), ..Settings::default() }),
            output_schema: step.output_schema.clone(),
            step: Some(step.name.clone()),
            ..Child::default()
        })
    }

    /// A digest of all that goes into a step, since an earlier turn stands for it only if all of
    /// that is the same. Keys are stored, so this must not change.
    fn key(&self, step: &Step, prompt: &str, earlier_turns: &[&str]) -> String {
        let Step { name, profile, model, output_schema, .. } = step;
        let profile = profile.as_ref().map(|it| (&it.system, &it.model, &it.effort, it.tools()));
        let schema = output_schema.as_ref().map(|schema| &schema.json);
        let mut all =
            json!([self.workflow.name, name, prompt, model, profile, schema, earlier_turns]);
        all.sort_all_objects();
        hex::encode(Sha256::digest(all.to_string()))
    }
}

impl State {
    fn result(&self) -> Option<&TurnResult> {
        match self {
            Self::Done(result) => Some(result),
            _ => None,
        }
    }
}

fn report(steps: &[Step], states: &[State]) -> Report {
    let mut outputs = Map::new();
    let mut last_steps = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        let Some(result) = states[at].result() else { continue };
        outputs.insert(step.name.clone(), output(result));
        if steps.iter().all(|other| !other.needs.contains(&at)) {
            last_steps.push((step, result));
        }
    }
    let error = failure(steps, states);
    let text = match &last_steps[..] {
        [(_, only)] if error.is_none() => as_text(&output(only)),
        several => {
            let texts: Vec<_> =
                several.iter().map(|(step, result)| labelled(step, result)).collect();
            texts.join("\n\n")
        }
    };
    Report { text, outputs, error }
}

/// The first failed step's error, with every step that failed or was skipped named in it.
fn failure(steps: &[Step], states: &[State]) -> Option<TurnError> {
    let mut first = None;
    let mut sentences = Vec::new();
    let mut skipped = Vec::new();
    for (Step { name, .. }, state) in steps.iter().zip(states) {
        match state {
            State::Failed(error) => {
                first.get_or_insert(error);
                sentences.push(format!("the step {name} failed: {error}"));
            }
            State::Waiting => skipped.push(name.as_str()),
            State::Running | State::Done(_) => {}
        }
    }
    if !skipped.is_empty() {
        sentences.push(format!("skipped: {}", skipped.join(", ")));
    }
    let mut error = first?.clone();
    error.message = sentences.join("; ");
    Some(error)
}

fn output(TurnResult { ending, .. }: &TurnResult) -> Value {
    ending.output.clone().unwrap_or_else(|| ending.text.clone().into())
}

fn labelled(step: &Step, result: &TurnResult) -> String {
    format!("<output step={:?}>\n{}\n</output>", step.name, as_text(&output(result)))
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
