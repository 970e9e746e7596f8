//! The user's agent profiles and workflows, and the profiles of extensions.

use std::sync::Arc;

use arc_swap::ArcSwap;
use turnhouse_home::Home;
use turnhouse_host::{ExtensionTexts, Host};
use turnhouse_settings::Aliases;

use crate::{
    profile::{Profile, SpellCheck},
    shelf::{LibraryError, Mistake, Shelf, ShelfEntry},
    workflow::{self, Workflow},
};

/// Reads each file when it is used, so an edit needs no restart.
pub struct Library {
    profiles: Shelf,
    workflows: Shelf,
    spell_check: SpellCheck,
    aliases: ArcSwap<Aliases>,
    host: Arc<Host>,
}

/// What a model may choose from.
#[derive(Default, PartialEq)]
pub struct Index {
    pub profiles: Vec<ShelfEntry>,
    pub workflows: Vec<ShelfEntry>,
}

impl Library {
    pub fn new(home: &Home, spell_check: SpellCheck, host: Arc<Host>) -> Self {
        Self {
            profiles: Shelf { kind: "profile", folder: home.agents(), extension: "md" },
            workflows: Shelf { kind: "workflow", folder: home.workflows(), extension: "toml" },
            spell_check,
            aliases: ArcSwap::default(),
            host,
        }
    }

    pub fn set_aliases(&self, aliases: Aliases) {
        self.aliases.store(aliases.into());
    }

    /// An extension's profile is named `ID:NAME`.
    pub fn index(&self, extensions: &ExtensionTexts) -> Index {
        let describe = |source: &str| {
            Ok(Profile::parse(source, self.spell_check, &self.aliases.load())?.description)
        };
        let mut profiles = self.profiles.entries(describe);
        for (id, texts) in extensions {
            profiles.extend(texts.agents.iter().map(|agent| ShelfEntry {
                name: format!("{id}:{}", agent.name),
                description: describe(&agent.source).unwrap_or_default(),
            }));
        }
        Index { profiles, workflows: self.workflows.entries(workflow::description) }
    }

    pub fn profile(&self, name: &str) -> Result<Profile, LibraryError> {
        let mut profile = match self
            .profiles
            .load(name, |text| Profile::parse(text, self.spell_check, &self.aliases.load()))
        {
            Err(unknown @ LibraryError::Unknown { .. }) => {
                self.of_an_extension(name).unwrap_or(Err(unknown))
            }
            own => own,
        }?;
        profile.name = name.to_owned();
        Ok(profile)
    }

    /// It goes by its bare name too, as its extension's own prompts call it.
    fn of_an_extension(&self, name: &str) -> Option<Result<Profile, LibraryError>> {
        self.host.known_texts().iter().find_map(|(id, texts)| {
            let bare = name.strip_prefix(&format!("{id}:")).unwrap_or(name);
            let agent = texts.agents.iter().find(|agent| agent.name == bare)?;
            let invalid = |Mistake { line, message }| LibraryError::Invalid {
                path: agent.path.clone(),
                line,
                message,
            };
            Some(
                Profile::parse(&agent.source, self.spell_check, &self.aliases.load())
                    .map_err(invalid),
            )
        })
    }

    pub fn workflow(&self, name: &str, max_steps: usize) -> Result<Workflow, LibraryError> {
        let profile = &|name: &str| self.profile(name);
        self.workflows.load(name, |source| {
            Workflow::parse(name, source, max_steps, profile, &self.aliases.load())
        })
    }
}
