//! A staged task: plan, work and review, each a child session, and then one result.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_engine::{
    Halt, Model, ModelCaller, Procedure, RunningTurn, SessionId, ask_user, schema::OutputSchema,
};
use turnhouse_home::text;
use turnhouse_protocol::{
    ApprovalRequest, Block, Content, Ending, ErrorCode, EventKind, Limits, Message, ModelId, Role,
    TurnError, TurnStatus,
    api::{Stage, Stages},
};
use turnhouse_settings::Settings;

use crate::{
    agents::Agents,
    child::{Child, Origin},
};

const MAX_REVISIONS: u8 = 2;
const MAX_DIFF_BYTES: usize = 32 * 1024;

/// What a stage is for. It holds for the stage's own child agents too.
#[derive(Clone, Copy)]
struct StageKind {
    name: &'static str,
    inspect_only: bool,
    /// Is added to the turn's system prompt.
    brief: &'static str,
}

const PLAN: StageKind = StageKind {
    name: "plan",
    inspect_only: true,
    brief: "You are planning the user's request; someone else will do the work. Look at what it \
            touches, change nothing, and reply with short, numbered steps and how to check the result.",
};
const WORK: StageKind = StageKind {
    name: "work",
    inspect_only: false,
    brief: "Do what the user asks. The plan is advice, and a reviewer's notes say what is still \
            wrong. Check your work, and end with a report for the user that stands on its own.",
};
const REVIEW: StageKind = StageKind {
    name: "review",
    inspect_only: true,
    brief: "You are reviewing work done for the user's request. Check the report against the \
            diff and the workspace, and change nothing. Approve it if the request is met; otherwise say in \
            `notes` exactly what must change.",
};
const FINALIZE: StageKind = StageKind {
    name: "finalize",
    inspect_only: true,
    brief: "The work on the user's request is done and approved. Write the answer for the user \
            from the report and the reviewer's notes, and add no claim of your own.",
};

#[derive(Deserialize)]
struct Review {
    approved: bool,
    #[serde(default)]
    notes: String,
}

/// A turn's work, when its client has asked for stages.
pub struct StagedTask {
    pub agents: Arc<Agents>,
    pub request: Content,
    pub stages: Stages,
    /// For each stage in order, the model that it names for itself.
    pub models: Vec<Option<Model>>,
}

enum Plan {
    Accepted(String),
    Unconfirmed(Box<Ending>),
}

/// One stage, across its revisions.
struct StageState<'a> {
    kind: StageKind,
    settings: &'a Stage,
    output_schema: Option<OutputSchema>,
    /// Set once it has run, so that a revision goes on in the same session.
    session_id: Option<SessionId>,
}

impl<'a> StageState<'a> {
    fn new(kind: StageKind, settings: &'a Stage, output_schema: Option<OutputSchema>) -> Self {
        Self { kind, settings, output_schema, session_id: None }
    }

    fn child(&self, turn: &RunningTurn, prompt: Content) -> Child {
        let StageKind { name, inspect_only, brief } = self.kind;
        let mut limits = Limits::default();
        limits.max_tool_calls = self.settings.max_tool_calls;
        let settings = Settings {
            model: self.settings.model.clone(),
            append_system: Some(match &turn.spec.settings.append_system {
                Some(own) => format!("{own}\n\n{brief}"),
                None => brief.to_owned(),
            }),
            inspect_only,
            limits: Some(limits),
            profile: Some(name.to_owned()),
            ..Settings::default()
        };
        Child {
            prompt,
            resume: self.session_id.clone(),
            settings,
            output_schema: self.output_schema.clone(),
            stage: Some(name),
            ..Child::default()
        }
    }
}

/// The model of each stage that will run. None where that is the turn's.
pub fn stage_models(stages: &Stages) -> impl Iterator<Item = Option<ModelId>> {
    all(stages).map(|(_, stage)| stage.model.clone())
}

fn all(stages: &Stages) -> impl Iterator<Item = (StageKind, &Stage)> {
    let always = [(PLAN, &stages.plan), (WORK, &stages.work), (REVIEW, &stages.review)];
    always.into_iter().chain(stages.finalize.iter().map(|stage| (FINALIZE, stage)))
}

impl Procedure for StagedTask {
    fn run<'a>(
        &'a self,
        turn: &'a RunningTurn,
        caller: &'a ModelCaller<'a>,
    ) -> BoxFuture<'a, Result<(), Halt>> {
        Box::pin(async {
            self.check_models(turn, caller).await?;
            let answer = match self.plan(turn).await? {
                Plan::Accepted(plan) => {
                    let (work, notes) = self.work_until_approved(turn, &plan).await?;
                    self.finalize(turn, work, &notes).await?
                }
                Plan::Unconfirmed(plan) => *plan,
            };
            // So that a later turn in the session knows what was asked and done.
            let mut request = self.request.clone();
            turn.read_documents(&mut request).await;
            let asked = Message::new(Role::User, request);
            let answered = Message::new(Role::Assistant, answer.text);
            turn.recorder.record(EventKind::message(asked));
            turn.recorder.record(EventKind::message(answered));
            turn.recorder.set_output(answer.output);
            Ok(())
        })
    }
}

impl StagedTask {
    /// A mistyped reviewer must not come to light only when the work is done.
    async fn check_models(&self, turn: &RunningTurn, caller: &ModelCaller<'_>) -> Result<(), Halt> {
        for ((kind, _), own) in Vec::from_iter(all(&self.stages).zip(&self.models)) {
            match caller.check(own.as_ref().unwrap_or(&turn.spec.model)).await {
                Err(Halt::Failed(error)) => return Err(failure(kind, error).into()),
                checked => checked?,
            }
        }
        Ok(())
    }

    /// If the user is to confirm it, it is changed until they do. Dropping it cancels the turn.
    async fn plan(&self, turn: &RunningTurn) -> Result<Plan, Halt> {
        let planner = &mut StageState::new(PLAN, &self.stages.plan, None);
        let mut plan = self.run_stage(turn, planner, 0, &[]).await?;
        for revision in (1..=u8::MAX).take_while(|_| self.stages.confirm_plan) {
            let mut request = ApprovalRequest::default();
            request.name = PLAN.name.into();
            request.input.insert(PLAN.name.into(), plan.text.clone().into());
            let changes = match ask_user(turn, request).await? {
                Some(answer) if answer.allows() => return Ok(Plan::Accepted(plan.text)),
                Some(answer) => answer.reason.ok_or(Halt::Canceled)?,
                None => break,
            };
            plan = self
                .run_stage(turn, planner, revision, &[("changes_to_the_plan", &changes)])
                .await?;
        }
        if !self.stages.confirm_plan {
            return Ok(Plan::Accepted(plan.text));
        }
        turn.recorder
            .notice("turnhouse", "nobody has accepted the plan, so the task stops there".into());
        Ok(Plan::Unconfirmed(plan.into()))
    }

    /// Gives the work that was approved, and the reviewer's notes on it.
    async fn work_until_approved(
        &self,
        turn: &RunningTurn,
        plan: &str,
    ) -> Result<(Ending, String), Halt> {
        let Stages { work, review, finalize, max_revisions, .. } = &self.stages;
        // The turn's schema is for whichever stage answers the user.
        let schema = turn.spec.output_schema.clone().filter(|_| finalize.is_none());
        let worker = &mut StageState::new(WORK, work, schema);
        let reviewer = &mut StageState::new(REVIEW, review, Some(review_schema()));
        let max_revisions = max_revisions.unwrap_or(MAX_REVISIONS);
        let mut notes = String::new();
        for revision in 0..=max_revisions {
            let advice = if revision == 0 { ("plan", plan) } else { ("review_notes", &*notes) };
            let work = self.run_stage(turn, worker, revision, &[advice]).await?;
            let diff = diff_for_review(turn).await?;
            let mut sections = vec![("plan", plan), ("report", &work.text)];
            if !diff.is_empty() {
                sections.push(("diff", &diff));
            }
            let verdict = self.run_stage(turn, reviewer, revision, &sections).await?.output;
            let review: Review =
                serde_json::from_value(verdict.unwrap_or_default()).map_err(|_| {
                    TurnError::new(ErrorCode::OutputInvalid, "the review gave no verdict")
                })?;
            notes = review.notes;
            if review.approved {
                return Ok((work, notes));
            }
        }
        // The notes may quote a tool's input, which no error message does.
        turn.recorder.set_text(notes);
        Err(rejection(max_revisions).into())
    }

    /// With no stage of its own, the work's report is the answer.
    async fn finalize(
        &self,
        turn: &RunningTurn,
        work: Ending,
        notes: &str,
    ) -> Result<Ending, Halt> {
        let Some(settings) = &self.stages.finalize else {
            turn.recorder.record(EventKind::stage(FINALIZE.name, 0));
            return Ok(work);
        };
        let stage = &mut StageState::new(FINALIZE, settings, turn.spec.output_schema.clone());
        self.run_stage(turn, stage, 0, &[("report", &work.text), ("review_notes", notes)]).await
    }

    /// `sections` are added to the request, each in its tag.
    async fn run_stage(
        &self,
        turn: &RunningTurn,
        stage: &mut StageState<'_>,
        revision: u8,
        sections: &[(&str, &str)],
    ) -> Result<Ending, Halt> {
        let kind = stage.kind;
        turn.stop.check()?;
        turn.recorder.record(EventKind::stage(kind.name, revision));

        let child = stage.child(turn, with_sections(&self.request, sections));
        let own_limit = stage.settings.timeout_ms.map(|ms| Duration::from_millis(ms.get()));
        let limit = own_limit.into_iter().chain(turn.spec.budget.stage_timeout).min();
        let limit = limit.unwrap_or(Duration::MAX);
        let expired = &CancellationToken::new();
        let mut running = pin!(self.agents.run_child(Origin::of_turn(turn, expired), child));
        let ran = match timeout(limit, &mut running).await {
            Ok(ran) => ran,
            Err(_) => {
                expired.cancel();
                running.await
            }
        };

        // The turn's own clock, or a cancel, wins over whatever became of the stage.
        turn.stop.check()?;
        let result = match ran {
            Err(Halt::Canceled) if expired.is_cancelled() => return Err(expiry(kind, limit).into()),
            ran => ran?.map_err(|error| failure(kind, error.into()))?,
        };
        stage.session_id = Some(result.session_id.into());
        match (result.ending.status, &result.ending.error) {
            (TurnStatus::Completed, _) => Ok(result.ending),
            (_, Some(error)) => Err(failure(kind, error.clone()).into()),
            _ => Err(Halt::Canceled),
        }
    }
}

/// What the task has changed so far. Under a guard it has only the files' names, since the guard would not
/// see their text.
async fn diff_for_review(turn: &RunningTurn) -> Result<String, Halt> {
    let listed =
        turn.workspace.changes(vec![turn.spec.turn_id.to_string()], !turn.has_output_guard());
    let Ok(listed) = turn.stop.guard(listed).await? else { return Ok(String::new()) };
    let files = listed.report.files.into_iter();
    let whole = String::from_iter(
        files.map(|it| format!("{} {}\n{}", it.change, it.path, it.diff.unwrap_or_default())),
    );
    let note = |bytes| format!("{bytes} bytes are left out. Read the files.");
    Ok(text::abridged(whole.trim_end(), MAX_DIFF_BYTES, note))
}

fn with_sections(request: &Content, sections: &[(&str, &str)]) -> Content {
    let tagged = |(tag, text): &(&str, &str)| format!("\n\n<{tag}>\n{text}\n</{tag}>");
    let added: String = sections.iter().map(tagged).collect();
    match request {
        Content::Text(text) => format!("{text}{added}").into(),
        _ if added.is_empty() => request.clone(),
        _ => [request.blocks(), &[Block::text(added)]].concat().into(),
    }
}

#[expect(clippy::expect_used, reason = "the schema is a constant, which every task uses")]
fn review_schema() -> OutputSchema {
    let properties = json!({"approved": {"type": "boolean"}, "notes": {"type": "string"}});
    let schema = json!({
        "type": "object",
        "properties": properties,
        "required": ["approved", "notes"],
        "additionalProperties": false,
    });
    OutputSchema::new(schema.as_object().cloned().unwrap_or_default()).expect("a valid schema")
}

fn failure(kind: StageKind, mut error: TurnError) -> TurnError {
    if kind.name == REVIEW.name && error.code == ErrorCode::OutputInvalid {
        error.message = "its model gave no verdict as JSON; give the stage a stronger one".into();
    }
    error.message = format!("the {} stage failed: {}", kind.name, error.message);
    error
}

fn expiry(kind: StageKind, limit: Duration) -> TurnError {
    let message = format!(
        "the {} stage ran out of its {limit:?}; raise its timeout_ms, or stage_timeout_ms under \
         [limits] in config.toml",
        kind.name
    );
    TurnError::new(ErrorCode::Timeout, message)
}

fn rejection(revisions: u8) -> TurnError {
    let message = format!(
        "the review did not approve the work within max_revisions = {revisions}; the result's text \
         has its notes, and `turnhouse session rewind` undoes the work"
    );
    TurnError::new(ErrorCode::ReviewRejected, message)
}
