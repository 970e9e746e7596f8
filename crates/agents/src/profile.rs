//! `agents/NAME.md`: YAML front matter, and then the system prompt. One that was written for Claude Code is
//! read too, and never gets more than it would there.

use serde::Deserialize;
use serde_json::Value;
use turnhouse_home::text;
use turnhouse_plugin::{
    dialect::{self, Dialect},
    front_matter::{Document, line_of},
};
use turnhouse_protocol::ModelId;
use turnhouse_settings::{Aliases, Settings};

use crate::shelf::Mistake;

/// Gives the built-in tool that was probably meant, if no tool can have this name.
pub type SpellCheck = fn(&str) -> Option<&'static str>;

const KEYS: [&str; 8] = [
    "name",
    "description",
    "model",
    "effort",
    "tools",
    "allowed-tools",
    "disallowedTools",
    "permissionMode",
];
/// Claude Code's keys that would change what the agent does there.
const UNUSED_KEYS: [&str; 9] = [
    "skills",
    "hooks",
    "mcpServers",
    "maxTurns",
    "memory",
    "isolation",
    "background",
    "initialPrompt",
    "permission",
];
/// How like a key an unknown one has to be, to count as a slip of it.
const SLIP: f64 = 0.85;
/// What `disallowedTools` takes from, if there is no `tools`.
const USUAL_TOOLS: [&str; 9] =
    ["read", "list", "search", "write", "edit", "delete", "shell", "process", "skill"];
const CLAUDE_MODELS: [&str; 6] = ["sonnet", "opus", "haiku", "fable", "claude", "default"];

/// A kind of child agent, which the user or an extension has defined.
#[derive(Clone, Default)]
pub struct Profile {
    /// That of its file, whatever the front matter says.
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) model: Option<ModelId>,
    pub(crate) effort: Option<String>,
    /// None stands for all.
    tools: Option<Vec<String>>,
    only_inspects: bool,
    /// None if the body is blank.
    pub(crate) system: Option<String>,
    /// What it asks for and goes without.
    pub caveats: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Names {
    List(Vec<String>),
    WithCommas(String),
}

impl Profile {
    /// What it asks for a child that begins with it.
    pub fn settings(&self) -> Settings {
        Settings {
            model: self.model.clone(),
            system: self.system.as_deref().map(Into::into),
            effort: self.effort.clone(),
            tools: self.tools(),
            inspect_only: self.only_inspects,
            profile: Some(self.name.clone()),
            ..Settings::default()
        }
    }

    /// What the profile in `source` would go without, or why it cannot be used at all.
    pub fn caveats(source: &str, spell_check: SpellCheck) -> Vec<String> {
        Self::parse(source, spell_check, &Aliases::default())
            .map_or_else(|mistake| vec![mistake.to_string()], |it| it.caveats)
    }

    pub(crate) fn tools(&self) -> Option<Vec<String>> {
        self.tools.clone()
    }

    pub(crate) fn parse(
        source: &str,
        spell_check: SpellCheck,
        aliases: &Aliases,
    ) -> Result<Self, Mistake> {
        let document = Document::parse(source)?;
        let at =
            |key: &str, message: String| Mistake::new(line_of(source, key).unwrap_or(1), message);
        // Front matter that was missed would leave the agent every tool.
        if let Some(key) = ["tools", "model"]
            .into_iter()
            .find(|key| document.fields.is_none() && line_of(source, key).is_some())
        {
            return Err(at(
                key,
                "this belongs in front matter, between a first line --- and another".into(),
            ));
        }
        let mut profile = Self {
            description: document.text("description").unwrap_or_default(),
            effort: document.text("effort"),
            only_inspects: document.text("permissionMode").is_some_and(|mode| mode == "plan"),
            system: Some(document.body.clone()).filter(|body| !body.is_empty()),
            ..Self::default()
        };
        for key in document
            .fields
            .iter()
            .flatten()
            .map(|(key, _)| key)
            .filter(|key| !KEYS.contains(&key.as_str()))
        {
            let lower = text::cut(key, 256).to_lowercase();
            let nearest = if lower.contains("tool") {
                "tools"
            } else {
                text::nearest(&lower, KEYS).unwrap_or_default()
            };
            if UNUSED_KEYS.contains(&key.as_str()) {
                profile.caveats.push(format!("`{key}` is ignored"));
            } else if lower.contains("tool") || strsim::jaro_winkler(&lower, nearest) > SLIP {
                return Err(at(
                    key,
                    format!(
                        "unknown key `{}`; the nearest valid key is `{nearest}`",
                        text::cut(key, 256)
                    ),
                ));
            }
        }
        let find = |name: &str| aliases.model(&ModelId::or_alias(name)?);
        match document.text("model") {
            Some(model)
                if !model.contains(':')
                    && find(&model).is_err()
                    && CLAUDE_MODELS.iter().any(|it| model.to_lowercase().starts_with(it)) =>
            {
                profile.caveats.push(format!("its parent's model is used in place of {model}"));
            }
            Some(model) if model != "inherit" => {
                profile.model = Some(find(&model).map_err(|error| at("model", format!("{error}")))?)
            }
            _ => {}
        }

        let names = |key: &str| {
            document
                .get(key)
                .map(|names| read_names(names, spell_check).map_err(|why| at(key, why.to_string())))
                .transpose()
        };
        let allowed = names("tools")?.or(names("allowed-tools")?).filter(|names| *names != ["*"]);
        profile.choose_tools(allowed, names("disallowedTools")?);
        Ok(profile)
    }

    fn choose_tools(&mut self, allowed: Option<Vec<String>>, disallowed: Option<Vec<String>>) {
        let ours = |name: &str| Dialect::Claude.our_name(name).unwrap_or(name.to_owned());
        // A tool that is allowed only for some inputs would be wider here, so it is left out.
        let is_here = |name: &String| dialect::could_be_a_tool(name) && !name.contains('(');
        let allowed =
            allowed.or_else(|| disallowed.as_ref().map(|_| USUAL_TOOLS.map(Into::into).into()));
        let Some(allowed) = allowed else { return };
        let (here, missing): (Vec<_>, Vec<_>) = allowed.into_iter().partition(is_here);
        if !missing.is_empty() {
            self.caveats.push(format!("it goes without {}", missing.join(", ")));
        }
        let mut disallowed = Vec::from_iter(
            disallowed.iter().flatten().map(|name| ours(name.split('(').next().unwrap_or(name))),
        );
        if disallowed.iter().any(|name| name == "write") {
            disallowed.push("delete".into());
        }
        let tools = self.tools.insert(Vec::new());
        for name in here.iter().map(|name| ours(name)) {
            if !disallowed.contains(&name) && !tools.contains(&name) {
                tools.push(name);
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum NamesError {
    #[error("tools is a list of names, such as [read, search]")]
    Shape,
    #[error("there is no tool `{name}`; the nearest is `{nearest}`")]
    Misspelt { name: String, nearest: &'static str },
}

/// A missing value is an error, since it may have been meant as none.
fn read_names(written: &Value, spell_check: SpellCheck) -> Result<Vec<String>, NamesError> {
    let mut names = match Names::deserialize(written) {
        Ok(Names::List(names)) => names,
        Ok(Names::WithCommas(names)) => {
            // The commas in `Agent(a, b)` part no tools.
            let mut depth = 0;
            let is_between = |c: char| {
                depth += i32::from(c == '(') - i32::from(c == ')');
                c == ',' && depth <= 0
            };
            names.split(is_between).map(|name| name.trim().to_owned()).collect()
        }
        Err(_) => return Err(NamesError::Shape),
    };
    names.retain(|name| !name.is_empty());
    let mut ours =
        names.iter().filter(|name| !name.starts_with(|c: char| c.is_uppercase() || c == '*'));
    match ours.find_map(|name| Some((spell_check(name)?, name))) {
        Some((nearest, name)) => {
            Err(NamesError::Misspelt { name: text::cut(name, 256).to_owned(), nearest })
        }
        None => Ok(names),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tools_are_translated_and_never_widened() {
        let rows = [
            ("tools: Read, Grep, Glob, LS", Some("read search list")),
            ("tools: [Bash, mcp__git__status, WebFetch]", Some("shell git_status")),
            ("tools: Read, Bash(git diff:*), Agent(a, b)", Some("read")),
            ("tools: Read, Edit\ndisallowedTools: Edit", Some("read")),
            ("disallowedTools: Write, Edit, Bash(rm:*)", Some("read list search process skill")),
            ("tools: '*'\ncolor: red\nmodel: opus", None),
        ];
        for (front, expected) in rows {
            let profile =
                Profile::parse(&format!("---\n{front}\n---\nBody"), |_| None, &Aliases::default())
                    .unwrap();
            assert_eq!(profile.tools().map(|it| it.join(" ")).as_deref(), expected, "{front}");
            assert_eq!(profile.model, None);
        }
    }
}
