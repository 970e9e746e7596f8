//! `agents/NAME.md`: YAML front matter, and then the system prompt.

use serde::Deserialize;
use turnhouse_home::text;
use turnhouse_protocol::ModelId;
use turnhouse_settings::Settings;

use crate::shelf::Mistake;

/// Gives the built-in tool that was probably meant, if no tool can have this name.
pub type SpellCheck = fn(&str) -> Option<&'static str>;

const FENCE: &str = "---";

/// A kind of child agent, which the user has defined.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// That of its file, whatever the front matter says.
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) model: Option<ModelId>,
    pub(crate) effort: Option<String>,
    tools: Names,
    /// None if the body is blank.
    #[serde(skip)]
    pub(crate) system: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(untagged, expecting = "tools is a list of names, such as [read, search]")]
enum Names {
    /// Only for a missing key, since an empty one may have been meant as none.
    #[default]
    #[serde(skip)]
    All,
    List(Vec<String>),
    WithCommas(String),
}

impl Profile {
    /// What it asks for a child that begins with it.
    pub fn settings(&self) -> Settings {
        Settings {
            model: self.model.clone(),
            system: self.system.clone(),
            effort: self.effort.clone(),
            tools: self.tools(),
            profile: Some(self.name.clone()),
            ..Settings::default()
        }
    }

    pub(crate) fn tools(&self) -> Option<Vec<String>> {
        Some(match &self.tools {
            Names::All => return None,
            Names::List(names) => names.clone(),
            Names::WithCommas(names) => {
                names.split(',').map(|name| name.trim().to_owned()).collect()
            }
        })
    }

    pub(crate) fn parse(source: &str, spell_check: SpellCheck) -> Result<Self, Mistake> {
        let lines: Vec<_> = source.split(['\n', '\r']).collect();
        let is_fence = |at: &usize| lines[*at].trim() == FENCE;
        // Front matter that was missed for a blank line would leave the agent every tool.
        let first = lines.iter().position(|line| !line.trim().is_empty());
        let line_of = |key: &str| {
            let is_set = |line: &&str| {
                line.strip_prefix(key).is_some_and(|rest| rest.trim_start().starts_with([':', '=']))
            };
            lines.iter().position(is_set).map(|at| at + 1)
        };
        let (profile, body) = match first.filter(is_fence) {
            None if let Some(line) = line_of("tools").or(line_of("model")) => {
                return Err(Mistake::new(
                    line,
                    "this belongs in front matter, between a first line --- and another",
                ));
            }
            None => (Self::default(), &lines[..]),
            Some(first) => {
                let unclosed = || Mistake::new(first + 1, "the front matter needs a closing ---");
                let last = (first + 1..lines.len()).find(is_fence).ok_or_else(unclosed)?;
                let yaml = lines[first + 1..last].join("\n");
                (Self::front_matter(&yaml, first + 1)?, &lines[last + 1..])
            }
        };
        let mut tools = profile.tools().into_iter().flatten().filter(|name| !name.is_empty());
        if let Some((nearest, name)) = tools.find_map(|name| Some((spell_check(&name)?, name))) {
            let message =
                format!("there is no tool `{}`; the nearest is `{nearest}`", text::cut(&name, 256));
            return Err(Mistake::new(line_of("tools").unwrap_or(1), message));
        }
        let system = Some(body.join("\n").trim().to_owned()).filter(|body| !body.is_empty());
        Ok(Self { system, ..profile })
    }

    /// `above` is the number of lines before it in the file.
    fn front_matter(yaml: &str, above: usize) -> Result<Self, Mistake> {
        let parsed = serde_saphyr::from_str::<Option<Self>>(yaml).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line() as usize);
            let message = error.without_snippet().to_string();
            let message = message.split(" at line ").next().unwrap_or_default();
            Mistake::new(above + line, text::suggest_key(message))
        });
        Ok(parsed?.unwrap_or_default())
    }
}
