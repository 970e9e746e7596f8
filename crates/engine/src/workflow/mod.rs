//! A workflow's run: each step is a child agent, started as soon as its needs are met.

mod file;
mod tool;

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use turnhouse_protocol::{
    ChildEnding, ChildTurn, ErrorCode, EventKind, TurnError, TurnResult, TurnStatus,
};

use self::file::Step;
pub use self::file::Workflow;
pub(crate) use self::{file::description, tool::spec};
use crate::{Child, Halt, Journal, agents::Origin, turn::Turn};

pub struct WorkflowRun {
    pub workflow: Workflow,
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

pub(crate) struct Report {
    /// That of the steps which no other needs.
    pub(crate) text: String,
    /// Each finished step's structured output, or else its text.
    pub(crate) outputs: Map<String, Value>,
    pub(crate) error: Option<TurnError>,
}

impl<J: Journal> Turn<'_, J> {
    pub(crate) async fn run_workflow(
        &self,
        origin: Origin<'_>,
        run: &WorkflowRun,
    ) -> Result<Report, Halt> {
        let steps = &run.workflow.steps;
        let mut states = vec![State::Waiting; steps.len()];
        let (mut running, mut halted) = (FuturesUnordered::new(), None);
        loop {
            for (at, step) in steps.iter().enumerate() {
                if let (State::Waiting, None) = (&states[at], &halted)
                    && let Some(child) = run.child(step, &states)
                {
                    states[at] = State::Running;
                    running.push(async move {
                        (at, self.run_step(origin, step, child, run.resume).await)
                    });
                }
            }
            match running.next().await {
                Some((at, Ok(state))) => states[at] = state,
                // The other steps stop too, and are waited for.
                Some((_, Err(halt))) => halted = Some(self.halt_with(origin.stop, halt)),
                None => return halted.map_or_else(|| Ok(report(steps, &states)), Err),
            }
        }
    }

    async fn run_step(
        &self,
        origin: Origin<'_>,
        step: &Step,
        child: Child,
        resume: bool,
    ) -> Result<State, Halt> {
        if let Some(key) = child.key.as_ref().filter(|_| resume)
            && let Some(result) = self.spec.children.earlier(key).await?
            && result.ending.status == TurnStatus::Completed
        {
            let mut turn = ChildTurn::default();
            turn.child_session_id.clone_from(&result.session_id);
            turn.child_turn_id.clone_from(&result.turn_id);
            (turn.call_id, turn.step) =
                (origin.call_id.map(str::to_owned), Some(step.name.clone()));
            self.record([EventKind::ChildFinished(ChildEnding::kept(turn))]).await?;
            return Ok(State::Done(result.into()));
        }
        Ok(match self.run_agent(origin, child, Some(&step.name)).await? {
            Ok(result) if result.ending.status == TurnStatus::Completed => {
                State::Done(result.into())
            }
            Ok(result) => State::Failed(
                result
                    .ending
                    .error
                    .unwrap_or_else(|| TurnError::new(ErrorCode::Interrupted, "it was canceled")),
            ),
            Err(unborn) => State::Failed(unborn.into()),
        })
    }
}

impl WorkflowRun {
    /// None until the step's needs are done.
    fn child(&self, step: &Step, states: &[State]) -> Option<Child> {
        let needs =
            step.needs.iter().map(|at| Some((&self.workflow.steps[*at], states[*at].result()?)));
        let needs = needs.collect::<Option<Vec<_>>>()?;
        let mut prompt = step.child.prompt.text();
        if let Some(input) = &self.input {
            prompt += &format!("\n\n<input>\n{}\n</input>", as_text(input));
        }
        for (need, result) in &needs {
            prompt += &format!("\n\n{}", labelled(need, result));
        }
        let mut child = Child { prompt: prompt.into(), ..step.child.clone() };
        // An earlier turn stands for this step only if all that went into it is the same.
        let profile =
            child.profile.as_ref().map(|it| (&it.system, &it.model, &it.effort, it.tools()));
        let schema = child.output_schema.as_ref().map(|schema| &schema.json);
        let after: Vec<_> = needs.iter().map(|(_, result)| &result.turn_id).collect();
        let mut all = json!([
            self.workflow.name,
            step.name,
            child.prompt,
            child.model,
            profile,
            schema,
            after
        ]);
        all.sort_all_objects();
        child.key = Some(hex::encode(Sha256::digest(all.to_string())));
        Some(child)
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
    let done = || {
        steps
            .iter()
            .zip(states)
            .enumerate()
            .filter_map(|(at, (step, state))| Some((at, step, state.result()?)))
    };
    let is_last = |at: usize| steps.iter().all(|step| !step.needs.contains(&at));
    let error = failure(steps, states);
    let text = match &Vec::from_iter(done().filter(|(at, ..)| is_last(*at)))[..] {
        [(_, _, only)] if error.is_none() => as_text(&output(only)),
        last => {
            Vec::from_iter(last.iter().map(|(_, step, result)| labelled(step, result))).join("\n\n")
        }
    };
    let outputs = done().map(|(_, step, result)| (step.name.clone(), output(result))).collect();
    Report { text, outputs, error }
}

/// The first failed step's error, with every step that failed or was skipped named in it.
fn failure(steps: &[Step], states: &[State]) -> Option<TurnError> {
    let (mut first, mut failed, mut skipped) = (None, Vec::new(), Vec::new());
    for (Step { name, .. }, state) in steps.iter().zip(states) {
        match state {
            State::Failed(error) => {
                first.get_or_insert(error);
                failed.push(format!("the step {name} failed: {error}"));
            }
            State::Waiting => skipped.push(name.as_str()),
            State::Running | State::Done(_) => {}
        }
    }
    let mut error = first?.clone();
    failed.extend((!skipped.is_empty()).then(|| format!("skipped: {}", skipped.join(", "))));
    error.message = failed.join("; ");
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
