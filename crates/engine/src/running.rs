//! What the parts of a running turn share.

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use turnhouse_gate::{
    Gate, ToolPermit, ToolScope,
    audit::{Decision, ToolRecord},
    policy::Policy,
};
use turnhouse_home::files;
use turnhouse_host::{Host, Scope};
use turnhouse_protocol::{Content, ErrorCode, TurnError};
use turnhouse_telemetry::Parent;
use turnhouse_workspace::{Author, Workspace, session::ShellSessions};

use crate::{
    ToolConfig, briefing::Briefing, documents, halt::Halt, journal::Journal, lineage::Lineage,
    meter::Meter, recorder::Recorder, spec::TurnSpec, stop::Stop,
};

/// A turn's spec, with the things that are opened for it. The history is not here: only the loop's
/// context reads that.
pub struct RunningTurn {
    pub spec: TurnSpec,
    pub lineage: Lineage,
    pub workspace: Workspace,
    pub briefing: Briefing,
    pub recorder: Recorder,
    pub stop: Stop,
    /// Its own span.
    pub trace: Parent,
    pub(crate) meter: Meter,
    gate: Arc<Gate>,
    host: Arc<Host>,
}

/// What all turns are opened with.
pub(crate) struct Surroundings<'a> {
    pub(crate) gate: &'a Arc<Gate>,
    pub(crate) host: &'a Arc<Host>,
    pub(crate) shells: &'a Arc<ShellSessions>,
    pub(crate) config: &'a ToolConfig,
}

impl RunningTurn {
    /// `allowed` is what the user has allowed for the whole session.
    pub(crate) async fn open(
        spec: TurnSpec,
        journal: Arc<dyn Journal>,
        stop: Stop,
        allowed: HashSet<String>,
        trace: Parent,
        Surroundings { gate, host, shells, config }: Surroundings<'_>,
    ) -> Result<Self, TurnError> {
        let lineage = match &spec.parent {
            Some(lineage) => lineage.clone(),
            None => Lineage::root(
                spec.session_id.clone(),
                spec.turn_id.clone(),
                spec.requester.clone(),
                allowed,
            ),
        };
        let family = &lineage.family;
        let author = Author {
            session_id: family.root_session_id.to_string(),
            turn_id: family.root_turn_id.to_string(),
        };
        let workspace =
            Workspace::open(spec.workspace.clone(), shells.of(&author.session_id), author)
                .map_err(|error| {
                    let root = spec.workspace.root.display();
                    let advice = files::advice(&error, "put it back, or start a session elsewhere");
                    let message =
                        format!("the session's folder {root} cannot be opened: {error}; {advice}");
                    TurnError::new(ErrorCode::WorkspaceUnavailable, message)
                })?;
        let recorder = Recorder::new(journal);
        let rules = config.rules_in(&workspace);
        let briefing = Briefing::new(&spec, &workspace, &recorder, rules, gate).await;
        let meter = Meter::new(spec.budget, family.totals.clone());
        let (gate, host) = (gate.clone(), host.clone());
        Ok(Self { spec, lineage, workspace, briefing, recorder, stop, trace, meter, gate, host })
    }

    /// This turn, as the host is told of it.
    pub fn scope(&self) -> Scope<'_> {
        Scope {
            session_id: Some(&self.spec.session_id),
            workspace: self.workspace.local_path(),
            env: Some(&self.spec.workspace.env),
            opted_in: &self.spec.settings.mcp_servers,
            held: &self.lineage.held,
            notice: self.recorder.notifier(),
            step: Some(&**self.recorder.journal()),
            ..Scope::NONE
        }
    }

    /// The policy as it is now. A turn's sandbox is decided at its start, so it ends if that no longer suffices.
    pub(crate) fn policy(&self) -> Result<Policy, Halt> {
        let policy = self.gate.policy()?;
        let Some(line) = self.spec.workspace.shell.breach(&policy) else { return Ok(policy) };
        let message = format!(
            "the policy now confines commands more than this turn does ({line}); start another turn"
        );
        Err(TurnError::new(ErrorCode::PolicyDenied, message).into())
    }

    /// Whether a hook has to see what comes out of the workspace, before that is stored, shown or sent.
    pub fn has_output_guard(&self) -> bool {
        self.host.may_change_output()
    }

    /// Puts on record something that Turnhouse itself does in the workspace, and gives its permit. `by` names
    /// who wanted it.
    pub async fn permit(
        &self,
        call_id: &str,
        scope: ToolScope,
        by: &str,
    ) -> Result<ToolPermit, Halt> {
        let record = ToolRecord {
            call_id: crate::ids::identifier(call_id).to_owned(),
            parent_id: None,
            session_id: self.spec.session_id.to_string(),
            turn_id: self.spec.turn_id.to_string(),
            name: scope.tool.clone(),
            runtime_name: None,
            decision: Decision::Allow,
            decided_by: by.to_owned(),
        };
        Ok(self.stop.guard(self.gate.admit_tool(record, scope, self.scope().step)).await??)
    }

    /// The folder that an answer can be kept for. JSON cannot hold a path that is not UTF-8.
    pub(crate) fn project(&self) -> Option<PathBuf> {
        self.workspace.project().filter(|path| path.to_str().is_some())
    }

    /// Gives each PDF in the content its text, and tells the user of any that cannot be read.
    pub async fn read_documents(&self, content: &mut Content) {
        let max_bytes = self.spec.budget.max_request_bytes;
        for notice in documents::read(content, max_bytes, self.workspace.scratch()).await {
            self.recorder.notice(self.spec.model.id.plugin(), notice);
        }
    }
}
