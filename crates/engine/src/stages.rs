//! A staged task: plan, work and review, each a child session, and then one result.

use std::{pin::pin, time::Duration};

use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turnhouse_protocol::{
    Block, Content, ErrorCode, EventKind, Message, Role, TurnError, TurnResult, TurnStatus,
    api::{Stage, Stages},
};

use crate::{Child, Halt, Journal, Model, OutputSchema, Profile, agents::Origin, turn::Turn};

const MAX_REVISIONS: u8 = 2;

/// A stage's part in a task, which holds for its own child agents too.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub(crate) name: &'static str,
    pub(crate) reach: Reach,
    brief: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Everything,
    /// The read-only tools, and the workspace's named commands.
    Inspection,
}

const PLAN: Part = Part {
    name: "plan",
    reach: Reach::Inspection,
    brief: "You are planning the user's request; someone else will do the work. Look at what it \
            touches, change nothing, and reply with short, numbered steps and how to check the result.",
};
const WORK: Part = Part {
    name: "work",
    reach: Reach::Everything,
    brief: "Do what the user asks. The plan is advice, and a reviewer's notes say what is still \
            wrong. Check your work, and end with a report for the user that stands on its own.",
};
const REVIEW: Part = Part {
    name: "review",
    reach: Reach::Inspection,
    brief: "You are reviewing work done for the user's request. Check the report against the \
            workspace, and change nothing. Approve it if the request is met; otherwise say in \
            `notes` exactly what must change.",
};
const FINALIZE: Part = Part {
    name: "finalize",
    reach: Reach::Inspection,
    brief: "The work on the user's request is done and approved. Write the answer for the user \
            from the report and the reviewer's notes, and add no claim of your own.",
};

#[derive(Deserialize)]
struct Review {
    approved: bool,
    #[serde(default)]
    notes: String,
}

/// One stage's session, which a revision goes on in.
struct Desk<'a> {
    part: Part,
    settings: &'a Stage,
    output_schema: Option<OutputSchema>,
    session_id: Option<String>,
}

impl<'a> Desk<'a> {
    fn new(part: Part, settings: &'a Stage, output_schema: Option<OutputSchema>) -> Self {
        Self { part, settings, output_schema, session_id: None }
    }
}

impl<J: Journal> Turn<'_, J> {
    pub(crate) async fn run_stages(
        &self,
        request: &Content,
        stages: &Stages,
        models: &[Model],
    ) -> Result<(), Halt> {
        self.check_models(stages, models).await?;
        let schema = &self.spec.output_schema;
        let mut worker =
            Desk::new(WORK, &stages.work, schema.clone().filter(|_| stages.finalize.is_none()));
        let mut reviewer = Desk::new(REVIEW, &stages.review, Some(review_schema()));
        let plan = self
            .stage(&mut Desk::new(PLAN, &stages.plan, None), 0, request, &[])
            .await?
            .ending
            .text;
        let (mut revision, mut notes) = (0, String::new());
        let mut answer = loop {
            let brief = if revision == 0 { ("plan", &*plan) } else { ("review_notes", &*notes) };
            let work = self.stage(&mut worker, revision, request, &[brief]).await?.ending;
            let papers = [("plan", &*plan), ("report", &work.text)];
            let verdict =
                self.stage(&mut reviewer, revision, request, &papers).await?.ending.output;
            let review: Review =
                serde_json::from_value(verdict.unwrap_or_default()).map_err(|_| {
                    TurnError::new(ErrorCode::OutputInvalid, "the review gave no verdict")
                })?;
            notes = review.notes;
            if review.approved {
                break work;
            }
            if revision == stages.max_revisions.unwrap_or(MAX_REVISIONS) {
                // They may quote a tool's input, which no error does.
                self.ledger.lock().ending.text = notes;
                return Err(rejection(revision).into());
            }
            revision += 1;
        };
        match &stages.finalize {
            Some(settings) => {
                let (desk, papers) = (
                    &mut Desk::new(FINALIZE, settings, schema.clone()),
                    [("report", &*answer.text), ("review_notes", &notes)],
                );
                answer = self.stage(desk, 0, request, &papers).await?.ending;
            }
            None => self.record([EventKind::stage(FINALIZE.name, 0)]).await?,
        }
        // So that a later turn in the session knows what was asked and done.
        let said =
            [Message::new(Role::User, request.clone()), Message::new(Role::Assistant, answer.text)];
        self.record(said.map(EventKind::message)).await?;
        self.ledger.lock().ending.output = answer.output;
        Ok(())
    }

    /// A mistyped reviewer must not come to light only when the work is done.
    async fn check_models(&self, stages: &Stages, models: &[Model]) -> Result<(), Halt> {
        let all = [(PLAN, &stages.plan), (WORK, &stages.work), (REVIEW, &stages.review)];
        for (part, stage) in all.into_iter().chain(stages.finalize.iter().map(|it| (FINALIZE, it)))
        {
            let own = models.iter().find(|model| Some(&model.id) == stage.model.as_ref());
            match self.sole_route(own.unwrap_or(&self.spec.model)).await {
                Err(Halt::Failed(error)) => return Err(failure(part, error).into()),
                routed => routed?,
            };
        }
        Ok(())
    }

    async fn stage(
        &self,
        desk: &mut Desk<'_>,
        revision: u8,
        request: &Content,
        papers: &[(&str, &str)],
    ) -> Result<TurnResult, Halt> {
        let Desk { part, settings, .. } = *desk;
        self.unless_stopped(async {}).await?;
        self.record([EventKind::stage(part.name, revision)]).await?;
        let child = Child {
            prompt: with_papers(request, papers),
            resume: desk.session_id.clone(),
            profile: Some(Profile::built_in(
                part.name,
                format!("{}\n\n{}", self.system, part.brief),
            )),
            model: settings.model.clone(),
            output_schema: desk.output_schema.clone(),
            part: Some(part),
            max_tool_calls: settings
                .max_tool_calls
                .map(|own| own.min(self.spec.budget.max_tool_calls)),
            ..Child::default()
        };
        let own_limit = settings.timeout_ms.map(|ms| Duration::from_millis(ms.get()));
        let limit = own_limit.into_iter().chain(self.spec.budget.stage_timeout).min();
        let stop = &CancellationToken::new();
        let mut running =
            pin!(self.run_agent(Origin { call_id: None, held: &[], stop }, child, None));
        let (ran, is_late) = match timeout(limit.unwrap_or(Duration::MAX), &mut running).await {
            Ok(ran) => (ran, false),
            Err(_) => {
                stop.cancel();
                (running.await, true)
            }
        };
        // The turn's own clock, or a cancel, wins over whatever became of the stage.
        self.unless_stopped(async {}).await?;
        let result = match ran {
            Err(Halt::Canceled) if is_late => {
                return Err(expiry(part, limit.unwrap_or_default()).into());
            }
            ran => ran?.map_err(|unborn| failure(part, unborn.into()))?,
        };
        desk.session_id = Some(result.session_id.clone());
        match (result.ending.status, &result.ending.error) {
            (TurnStatus::Completed, _) => Ok(result),
            (_, Some(error)) => Err(failure(part, error.clone()).into()),
            _ => Err(Halt::Canceled),
        }
    }
}

fn with_papers(request: &Content, papers: &[(&str, &str)]) -> Content {
    let papers = String::from_iter(
        papers.iter().map(|(tag, text)| format!("\n\n<{tag}>\n{text}\n</{tag}>")),
    );
    match request {
        Content::Text(text) => format!("{text}{papers}").into(),
        _ if papers.is_empty() => request.clone(),
        _ => [request.blocks(), &[Block::text(papers)]].concat().into(),
    }
}

#[expect(clippy::expect_used, reason = "the schema is a constant, which every task uses")]
fn review_schema() -> OutputSchema {
    let properties = json!({"approved": {"type": "boolean"}, "notes": {"type": "string"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["approved", "notes"], "additionalProperties": false});
    OutputSchema::new(schema.as_object().cloned().unwrap_or_default()).expect("a valid schema")
}

fn failure(part: Part, mut error: TurnError) -> TurnError {
    if part.name == REVIEW.name && error.code == ErrorCode::OutputInvalid {
        error.message = "its model gave no verdict as JSON; give the stage a stronger one".into();
    }
    error.message = format!("the {} stage failed: {}", part.name, error.message);
    error
}

fn expiry(part: Part, limit: Duration) -> TurnError {
    let message = format!(
        "the {} stage ran out of its {limit:?}; raise its timeout_ms, or stage_timeout_ms under \
         [limits] in config.toml",
        part.name
    );
    TurnError::new(ErrorCode::Timeout, message)
}

fn rejection(revisions: u8) -> TurnError {
    let message = format!(
        "the review did not approve the work within max_revisions = {revisions}; the result's text \
         has its notes, and the work's changes are not undone"
    );
    TurnError::new(ErrorCode::ReviewRejected, message)
}
