//! The user's agent profiles and workflows.

use turnhouse_home::Home;

use crate::{
    profile::{Profile, SpellCheck},
    shelf::{LibraryError, Shelf, ShelfEntry},
    workflow::{self, Workflow},
};

/// Reads each file when it is used, so an edit needs no restart.
pub struct Library {
    profiles: Shelf,
    workflows: Shelf,
    spell_check: SpellCheck,
}

/// What a model may choose from.
#[derive(Default, PartialEq)]
pub struct Index {
    pub profiles: Vec<ShelfEntry>,
    pub workflows: Vec<ShelfEntry>,
}

impl Library {
    pub fn new(home: &Home, spell_check: SpellCheck) -> Self {
        Self {
            profiles: Shelf { kind: "profile", folder: home.agents(), extension: "md" },
            workflows: Shelf { kind: "workflow", folder: home.workflows(), extension: "toml" },
            spell_check,
        }
    }

    pub fn index(&self) -> Index {
        let describe = |source: &str| Ok(Profile::parse(source, self.spell_check)?.description);
        Index {
            profiles: self.profiles.entries(describe),
            workflows: self.workflows.entries(workflow::description),
        }
    }

    pub fn profile(&self, name: &str) -> Result<Profile, LibraryError> {
        let mut profile =
            self.profiles.load(name, |text| Profile::parse(text, self.spell_check))?;
        profile.name = name.to_owned();
        Ok(profile)
    }

    pub fn workflow(&self, name: &str, max_steps: usize) -> Result<Workflow, LibraryError> {
        let profile = &|name: &str| self.profile(name);
        self.workflows.load(name, |source| Workflow::parse(name, source, max_steps, profile))
    }
}
