//! The parts of a plugin that are only text: skills, prompt commands and agents.

use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use crate::{
    command::{PromptCommand, with_folders},
    error::PluginError,
    folder::{Folder, one_or_many},
    front_matter::Mistake,
    manifests::SKILL,
    skill::{Skill, one_word},
};

/// Of each kind, in one plugin.
const MAX_TEXTS: usize = 1000;
/// People sort skills and commands into folders by topic.
const MAX_DEPTH: usize = 3;
const MISNAMED_SKILL: &str = "skill.md";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Texts {
    pub skills: Vec<Skill>,
    pub commands: Vec<PromptCommand>,
    pub agents: Vec<AgentFile>,
    /// Each file that is left out, and why.
    pub left_out: Vec<String>,
}

/// An agent's profile, not yet parsed.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentFile {
    pub name: String,
    pub path: PathBuf,
    pub source: String,
}

impl Texts {
    /// The skills in the user's own folder of them.
    pub fn users_skills(folder: &Path) -> Self {
        Self::of_the_user(folder, Self::add_skills)
    }

    /// The commands in the user's own folder of them.
    pub fn users_commands(folder: &Path) -> Self {
        Self::of_the_user(folder, Self::add_commands)
    }

    pub fn is_empty(&self) -> bool {
        self.skills.is_empty() && self.commands.is_empty() && self.agents.is_empty()
    }

    /// Those in the usual places, and those that the manifest names.
    pub(crate) fn of_plugin(folder: &Folder, manifest: &Value) -> Result<Self, PluginError> {
        let places = |key: &'static str| {
            let named = one_or_many(&manifest[key]).iter().filter_map(Value::as_str);
            // A marketplace makes several plugins of one folder, each with the parts that it names.
            let is_chosen = manifest["strict"] == false && !manifest[key].is_null();
            let usual = (!is_chosen && folder.root().join(key).is_dir()).then_some(key);
            usual.into_iter().chain(named).map(Path::new)
        };
        let mut texts = Self::default();
        for place in places("skills").chain(folder.has(SKILL).then_some(Path::new("."))) {
            texts.add_skills(folder, place)?;
        }
        places("commands").try_for_each(|place| texts.add_commands(folder, place))?;
        // In a skill, `agents` holds notes for that skill's own use.
        if !folder.has(SKILL) {
            places("agents").try_for_each(|place| texts.add_agents(folder, place))?;
        }
        Ok(texts)
    }

    fn of_the_user(
        folder: &Path,
        add: fn(&mut Self, &Folder, &Path) -> Result<(), PluginError>,
    ) -> Self {
        let mut texts = Self::default();
        if folder.is_dir()
            && let Err(error) = add(&mut texts, &Folder::users_own(folder), Path::new("."))
        {
            texts.left_out.push(error.to_string());
        }
        texts
    }

    fn add_skills(&mut self, folder: &Folder, place: &Path) -> Result<(), PluginError> {
        let is_one = |path: &Path| [SKILL, MISNAMED_SKILL].iter().any(|it| path.join(it).is_file());
        for path in self.find(folder, place, is_one)? {
            let own = folder.locate(&path)?;
            if !own.join(SKILL).is_file() {
                self.left_out.push(format!(
                    "{}: it must be named {SKILL}",
                    path.join(MISNAMED_SKILL).display()
                ));
                continue;
            }
            let parse = |source: &str| Skill::parse(source, &own, folder.root());
            let Some(skill) = self.read(folder, &path.join(SKILL), parse)? else { continue };
            match self.skills.iter().find(|other| other.name == skill.name) {
                None => self.skills.push(skill),
                Some(other) if *other == skill => {}
                Some(_) => {
                    self.left_out.push(format!("{}: another skill has its name", path.display()))
                }
            }
        }
        Ok(())
    }

    fn add_commands(&mut self, folder: &Folder, place: &Path) -> Result<(), PluginError> {
        for path in self.find(folder, place, is_markdown)? {
            let name = name_of(&path, place);
            let parse = |source: &str| PromptCommand::parse(name, source, folder.root());
            let command = self.read(folder, &path, parse)?;
            self.commands.extend(command.filter(|it| !self.commands.contains(it)));
        }
        Ok(())
    }

    fn add_agents(&mut self, folder: &Folder, place: &Path) -> Result<(), PluginError> {
        for path in self.find(folder, place, is_markdown)? {
            let fill = |source: &str| Ok(with_folders(source, folder.root(), folder.root()));
            let Some(source) = self.read(folder, &path, fill)? else { continue };
            let name = one_word(&path.file_stem().unwrap_or_default().to_string_lossy());
            let agent = AgentFile { name, path, source };
            if !self.agents.contains(&agent) {
                self.agents.push(agent);
            }
        }
        Ok(())
    }

    /// The paths at or beneath `place` that are wanted, in order. It does not look inside those.
    fn find(
        &mut self,
        folder: &Folder,
        place: &Path,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<Vec<PathBuf>, PluginError> {
        let Some(start) = self.unless_faulty(folder.locate(place))? else { return Ok(Vec::new()) };
        let walk = WalkDir::new(&start).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
        let mut walk = walk.filter_entry(|it| {
            it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".")
        });
        let mut found = Vec::new();
        while let Some(entry) = walk.next() {
            let Some(entry) = entry.ok().filter(|entry| is_wanted(entry.path())) else { continue };
            let beneath = entry.path().strip_prefix(&start).unwrap_or(entry.path());
            found.push(place.join(beneath).iter().filter(|part| *part != ".").collect());
            if entry.file_type().is_dir() {
                walk.skip_current_dir();
            }
            if found.len() > MAX_TEXTS {
                return Err(PluginError::TooMany(MAX_TEXTS));
            }
        }
        Ok(found)
    }

    fn read<T>(
        &mut self,
        folder: &Folder,
        path: &Path,
        parse: impl FnOnce(&str) -> Result<T, Mistake>,
    ) -> Result<Option<T>, PluginError> {
        let mistaken = |source| PluginError::Markdown { path: path.to_owned(), source };
        self.unless_faulty(folder.text(path).and_then(|source| parse(&source).map_err(mistaken)))
    }

    /// One faulty file costs no other. But a plugin that reaches outside its folder is not used at all.
    fn unless_faulty<T>(&mut self, read: Result<T, PluginError>) -> Result<Option<T>, PluginError> {
        match read {
            Err(outside @ PluginError::Outside(_)) => Err(outside),
            read => Ok(read.map_err(|error| self.left_out.push(error.to_string())).ok()),
        }
    }
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "md") && path.is_file() && !path.ends_with("README.md")
}

/// `commands/git/sync.md` is `git:sync`.
fn name_of(path: &Path, place: &Path) -> String {
    let beneath = path.strip_prefix(place.strip_prefix(".").unwrap_or(place)).ok();
    let beneath =
        beneath.filter(|it| !it.as_os_str().is_empty()).or(path.file_name().map(Path::new));
    let stem = beneath.unwrap_or(path).with_extension("");
    Vec::from_iter(stem.iter().map(|part| one_word(&part.to_string_lossy()))).join(":")
}
