//! What the parts of a running turn share.

use std::{collections::HashSet, sync::Arc};

use turnhouse_home::files;
use turnhouse_host::Scope;
use turnhouse_protocol::{Content, ErrorCode, TurnError};
use turnhouse_workspace::{Workspace, session::ShellSessions};

use crate::{
    documents, journal::Journal, lineage::Lineage, meter::Meter, recorder::Recorder,
    spec::TurnSpec, stop::Stop,
};

const MAX_INSTRUCTIONS_BYTES: usize = 32 * 1024;

/// A turn's spec, with the things that are opened for it. The history is not here: only the loop's
/// context reads that.
pub struct RunningTurn {
    pub spec: TurnSpec,
    pub lineage: Lineage,
    pub workspace: Workspace,
    pub system_prompt: String,
    pub recorder: Recorder,
    pub stop: Stop,
    pub(crate) meter: Meter,
}

impl RunningTurn {
    /// `allowed` is what the user has allowed for the whole session.
    pub(crate) async fn open(
        spec: TurnSpec,
        journal: Arc<dyn Journal>,
        stop: Stop,
        allowed: HashSet<String>,
        shells: &Arc<ShellSessions>,
    ) -> Result<Self, TurnError> {
        let lineage = match &spec.parent {
            Some(lineage) => lineage.clone(),
            None => Lineage::root(spec.session_id.clone(), allowed),
        };
        let workspace =
            Workspace::open(spec.workspace.clone(), shells.of(&lineage.family.root_session_id))
                .map_err(|error| {
                    let root = spec.workspace.root.display();
                    let advice = files::advice(&error, "put it back, or start a session elsewhere");
                    let message =
                        format!("the session's folder {root} cannot be opened: {error}; {advice}");
                    TurnError::new(ErrorCode::WorkspaceUnavailable, message)
                })?;
        let system_prompt = match &spec.settings.system {
            Some(system) => system.clone(),
            None => default_system_prompt(&workspace).await,
        };
        let meter = Meter::new(spec.budget, lineage.family.totals.clone());
        let recorder = Recorder::new(journal);
        Ok(Self { spec, lineage, workspace, system_prompt, recorder, stop, meter })
    }

    /// This turn, as the host is told of it.
    pub fn scope(&self) -> Scope<'_> {
        Scope {
            session_id: Some(&self.spec.session_id),
            workspace: self.workspace.local_path(),
            held: &self.lineage.held,
            notice: self.recorder.notifier(),
            step: Some(&**self.recorder.journal()),
            ..Scope::NONE
        }
    }

    /// Gives each PDF in the content its text, and tells the user of any that cannot be read.
    pub(crate) async fn read_documents(&self, content: &mut Content) {
        let max_bytes = self.spec.budget.max_request_bytes;
        for notice in documents::read(content, max_bytes, self.workspace.scratch()).await {
            self.recorder.notice(self.spec.model.id.plugin(), notice);
        }
    }
}

/// Holds nothing that changes from turn to turn, so that a provider's cache keeps working.
async fn default_system_prompt(workspace: &Workspace) -> String {
    let mut prompt = format!(
        "You are a helpful assistant. Use tools when they help. The workspace is {}. Give tools \
         paths that are relative to it.",
        workspace.path().display()
    );
    if let Some(instructions) = workspace.instructions(MAX_INSTRUCTIONS_BYTES).await {
        prompt += "\n\nInstructions from the workspace's AGENTS.md:\n\n";
        prompt += &instructions;
    } else if workspace.local_path().is_none() {
        // Reading it here would open the link for a turn that may never need it.
        prompt += " Before you work in it, read its AGENTS.md, if it has one.";
    }
    prompt
}
