//! What the user can change in the editor: the approval mode and the model.

use agent_client_protocol_schema::v1::{
    SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOption, SessionMode,
    SessionModeState,
};
use turnhouse_protocol::ModelId;

use super::error::Error;
use crate::cli::ApprovalMode;

const MODE: &str = "mode";
const MODEL: &str = "model";

#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub(super) id: &'static str,
    pub(super) approval: ApprovalMode,
    name: &'static str,
    meaning: &'static str,
}

const ASK: Mode = Mode {
    id: "ask",
    approval: ApprovalMode::Ask,
    name: "Ask",
    meaning: "You are asked before each edit or command",
};
const AUTO: Mode = Mode {
    id: "auto",
    approval: ApprovalMode::Auto,
    name: "Auto",
    meaning: "Edits and commands run unasked, in the sandbox",
};
const READ_ONLY: Mode = Mode {
    id: "read_only",
    approval: ApprovalMode::ReadOnly,
    name: "Read only",
    meaning: "Edits and commands are denied",
};
const MODES: [Mode; 3] = [ASK, AUTO, READ_ONLY];

pub(super) struct Settings {
    pub(super) mode: Mode,
    modes: &'static [Mode],
    pub(super) model: ModelId,
    /// The ids on offer. A provider may take others too.
    models: Vec<String>,
}

impl Settings {
    pub(super) fn new(approval: Option<ApprovalMode>, model: ModelId, models: Vec<String>) -> Self {
        let mode = match approval {
            None | Some(ApprovalMode::Ask) => ASK,
            Some(ApprovalMode::Auto) => AUTO,
            Some(ApprovalMode::ReadOnly) => READ_ONLY,
        };
        let mut settings = Self { mode, modes: &MODES, model, models };
        settings.offer_model();
        settings
    }

    /// For a session that was created so, which no turn can change.
    pub(super) fn keep_read_only(&mut self) {
        (self.mode, self.modes) = (READ_ONLY, &[READ_ONLY]);
    }

    pub(super) fn set_mode(&mut self, id: &str) -> Result<(), Error> {
        let mode = self.modes.iter().copied().find(|mode| mode.id == id);
        self.mode = mode.ok_or_else(|| Error::NoMode(id.to_owned()))?;
        Ok(())
    }

    pub(super) fn set(&mut self, option: &str, value: &str) -> Result<(), Error> {
        match option {
            MODE => self.set_mode(value),
            MODEL => {
                self.model = value.parse().map_err(|_| Error::NoModel(value.to_owned()))?;
                self.offer_model();
                Ok(())
            }
            _ => Err(Error::NoOption(option.to_owned())),
        }
    }

    /// For editors that know no config options.
    pub(super) fn modes(&self) -> SessionModeState {
        let modes = self
            .modes
            .iter()
            .map(|mode| SessionMode::new(mode.id, mode.name).description(mode.meaning));
        SessionModeState::new(self.mode.id, modes.collect())
    }

    pub(super) fn options(&self) -> Vec<SessionConfigOption> {
        let modes = self.modes.iter().map(|mode| {
            SessionConfigSelectOption::new(mode.id, mode.name).description(mode.meaning)
        });
        let models = self.models.iter().map(|id| SessionConfigSelectOption::new(id.clone(), id));
        vec![
            SessionConfigOption::select(MODE, "Approval", self.mode.id, Vec::from_iter(modes))
                .category(SessionConfigOptionCategory::Mode),
            SessionConfigOption::select(
                MODEL,
                "Model",
                self.model.to_string(),
                Vec::from_iter(models),
            )
            .category(SessionConfigOptionCategory::Model),
        ]
    }

    fn offer_model(&mut self) {
        let id = self.model.to_string();
        if !self.models.contains(&id) {
            self.models.insert(0, id);
        }
    }
}
