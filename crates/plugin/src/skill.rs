//! A folder with a `SKILL.md`, as the Agent Skills specification has it.

use std::path::{Path, PathBuf};

use crate::{
    command::{PromptCommand, caveats, with_folders},
    front_matter::{Document, Mistake},
};

/// The specification's limits, in characters.
const MAX_NAME: usize = 64;
const MAX_DESCRIPTION: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Skill {
    pub name: String,
    /// Whether its front matter gives the name, and not its folder.
    pub is_named: bool,
    pub description: String,
    pub folder: PathBuf,
    /// With its folders filled in.
    pub body: String,
    /// Whether a model may choose it.
    pub is_for_models: bool,
    /// Whether it is a slash command too.
    pub is_for_users: bool,
    /// What it asks for that has no effect here.
    pub caveats: Vec<&'static str>,
}

impl Skill {
    /// `source` is the text of the `SKILL.md` in `folder`, and `root` is the folder of its plugin.
    pub fn parse(source: &str, folder: &Path, root: &Path) -> Result<Self, Mistake> {
        let document = Document::parse(source)?;
        let no_description = || Mistake::new(1, "its front matter needs a `description`");
        let description = document.text("description").ok_or_else(no_description)?;
        let of_folder = || folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = document.text("name").unwrap_or_else(of_folder);
        Ok(Self {
            name: one_word(&name),
            is_named: document.text("name").is_some(),
            description: description.chars().take(MAX_DESCRIPTION).collect(),
            folder: folder.to_owned(),
            body: with_folders(&document.body, folder, root),
            is_for_models: document.flag("disable-model-invocation") != Some(true),
            is_for_users: document.flag("user-invocable") != Some(false),
            caveats: caveats(&document),
        })
    }

    pub fn as_command(&self) -> PromptCommand {
        let Self { name, description, folder, body, .. } = self;
        PromptCommand {
            name: name.clone(),
            description: description.clone(),
            body: format!(
                "Follow the skill {name}, whose files are in {}:\n\n{body}",
                folder.display()
            ),
            numbers_its_arguments: false,
            caveats: Vec::new(),
        }
    }
}

/// A name that can be typed after a slash. A colon is kept for the owner in front of it.
pub(crate) fn one_word(name: &str) -> String {
    let words = name.split(|c: char| c.is_whitespace() || c.is_control() || "/:".contains(c));
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    name.chars().take(MAX_NAME).collect()
}
