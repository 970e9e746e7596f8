//! What the user can change in the editor: the approval mode and the model.

use agent_client_protocol_schema::v1::{
    SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOption, SessionMode,
    SessionModeState,
};
use turnhouse_protocol::{ModelId, api::Approval};

use crate::{SessionDefaults, error::Error};

const MODE: &str = "mode";
const MODEL: &str = "model";

/// An approval mode, as the editor's menu shows it.
#[derive(Clone, Copy)]
pub(crate) struct Mode {
    pub(crate) id: &'static str,
    pub(crate) approval: Approval,
    pub(crate) plans: bool,
    name: &'static str,
    description: &'static str,
}

const ASK: Mode = Mode {
    id: "ask",
    approval: Approval::Ask,
    plans: false,
    name: "Ask",
    description: "You are asked before each edit or command",
};
const AUTO: Mode = Mode {
    id: "auto",
    approval: Approval::Auto,
    plans: false,
    name: "Auto",
    description: "Edits and commands run unasked, in the sandbox",
};
const READ_ONLY: Mode = Mode {
    id: "read_only",
    approval: Approval::ReadOnly,
    plans: false,
    name: "Read only",
    description: "Edits are denied, and commands can only read",
};
const PLAN: Mode = Mode {
    id: "plan",
    approval: Approval::ReadOnly,
    plans: true,
    name: "Plan",
    description: "The model only looks, and proposes a plan",
};
const MODES: [Mode; 4] = [ASK, AUTO, READ_ONLY, PLAN];

/// One session's choices, and what they can be changed to.
pub(crate) struct Settings {
    pub(crate) mode: Mode,
    modes: &'static [Mode],
    pub(crate) model: ModelId,
    /// The ids on offer. A provider may take others too.
    models: Vec<String>,
}

impl Settings {
    pub(crate) fn new(defaults: &SessionDefaults, model: ModelId, models: Vec<String>) -> Self {
        let mode = match defaults.approval {
            _ if defaults.plan => PLAN,
            Some(Approval::Auto) => AUTO,
            Some(Approval::ReadOnly) => READ_ONLY,
            _ => ASK,
        };
        let mut settings = Self { mode, modes: &MODES, model, models };
        settings.offer_model();
        settings
    }

    /// Offers no other mode. A session that was created read-only stays so, whatever a turn asks.
    pub(crate) fn keep_read_only(&mut self) {
        self.mode = READ_ONLY;
        self.modes = &[READ_ONLY];
    }

    pub(crate) fn set_mode(&mut self, id: &str) -> Result<(), Error> {
        let mode = self.modes.iter().copied().find(|mode| mode.id == id);
        self.mode = mode.ok_or_else(|| Error::NoMode(id.to_owned()))?;
        Ok(())
    }

    pub(crate) fn set(&mut self, option: &str, value: &str) -> Result<(), Error> {
        match option {
            MODE => self.set_mode(value),
            MODEL => {
                let is_offered = self.models.iter().any(|offered| offered == value);
                let named = if is_offered { ModelId::or_alias(value) } else { value.parse() };
                self.model = named.map_err(|_| Error::NoModel(value.to_owned()))?;
                self.offer_model();
                Ok(())
            }
            _ => Err(Error::NoOption(option.to_owned())),
        }
    }

    /// For editors that know no config options.
    pub(crate) fn modes(&self) -> SessionModeState {
        let modes = self
            .modes
            .iter()
            .map(|mode| SessionMode::new(mode.id, mode.name).description(mode.description));
        SessionModeState::new(self.mode.id, modes.collect())
    }

    pub(crate) fn options(&self) -> Vec<SessionConfigOption> {
        let modes = self.modes.iter().map(|mode| {
            SessionConfigSelectOption::new(mode.id, mode.name).description(mode.description)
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

    /// Puts the current model in the menu, if it is not there.
    fn offer_model(&mut self) {
        let id = self.model.to_string();
        if !self.models.contains(&id) {
            self.models.insert(0, id);
        }
    }
}
