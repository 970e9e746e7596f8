//! The `[approval]` rules of the config: `TOOL`, or `TOOL(SUBJECT)`, with `*` and `?` as wildcards.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_home::text;
use wildmatch::WildMatch;

/// With one of these, a command line can do more than its first words say.
const SHELL_SYNTAX: [char; 10] = [';', '&', '|', '\n', '`', '$', '<', '>', '(', ')'];

/// Words that come before a command without being it.
const LEAD_INS: [&str; 14] = [
    "if", "then", "elif", "else", "while", "until", "do", "{", "!", "time", "exec", "env",
    "command", "xargs",
];
const FILE_TOOLS: [&str; 6] = ["read", "list", "search", "write", "edit", "delete"];
const OTHER_TOOLS: [&str; 7] =
    ["shell", "command", "remember", "recall", "code", "agent", "workflow"];

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    allow: Vec<Rule>,
    ask: Vec<Rule>,
    deny: Vec<Rule>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Rule {
    tool: WildMatch,
    subject: Option<WildMatch>,
    text: String,
}

/// A rule that could never match is refused, since a deny rule would then guard nothing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidRule {
    #[error("a rule is a tool's name, or TOOL(PATTERN), such as \"shell(cargo test*)\"")]
    Shape,
    #[error("a rule names a tool that does not exist; the nearest is `{0}`")]
    Tool(&'static str),
    #[error("a rule's path is relative to the workspace, such as \"write(docs/*)\"")]
    Path,
}

pub(crate) enum Ruling<'a> {
    Allow(&'a Rule),
    Ask(&'a Rule),
    Deny(&'a Rule),
}

impl Rules {
    /// Deny wins over ask, and ask over allow.
    pub(crate) fn ruling(&self, names: [&str; 2], subject: &str) -> Option<Ruling<'_>> {
        let is_compound = names[0] == "shell" && subject.contains(SHELL_SYNTAX);
        // A restriction holds for any part of a command line; a permission never for more than it names.
        let parts = if names[0] == "shell" { commands_in(subject) } else { Vec::new() };
        let restricts = |pattern: &WildMatch| {
            pattern.matches(subject) || parts.iter().any(|part| pattern.matches(part))
        };
        let permits = |pattern: &WildMatch| {
            if is_compound { pattern.pattern() == subject } else { pattern.matches(subject) }
        };
        let is_for = |rule: &Rule, covers: &dyn Fn(&WildMatch) -> bool| {
            names.iter().any(|name| rule.tool.matches(name))
                && rule.subject.as_ref().is_none_or(covers)
        };
        (self.deny.iter().find(|rule| is_for(rule, &restricts)).map(Ruling::Deny))
            .or_else(|| self.ask.iter().find(|rule| is_for(rule, &restricts)).map(Ruling::Ask))
            .or_else(|| self.allow.iter().find(|rule| is_for(rule, &permits)).map(Ruling::Allow))
    }
}

/// The nearest built-in tool, if no tool can have this name. An extension's has an underscore.
pub(crate) fn misspelt(name: &str) -> Option<&'static str> {
    let built_in = || FILE_TOOLS.into_iter().chain(OTHER_TOOLS);
    let typed = name.to_lowercase().replace("bash", "shell").replace("grep", "search");
    text::nearest(&typed, built_in()).filter(|nearest| *nearest != name && !name.contains('_'))
}

/// The simple commands of a command line, with one space between their words.
fn commands_in(line: &str) -> Vec<String> {
    let command = |part: &str| {
        let words = part
            .split_whitespace()
            .skip_while(|word| LEAD_INS.contains(word) || word.contains('='));
        words.collect::<Vec<_>>().join(" ")
    };
    line.split(SHELL_SYNTAX).map(command).collect()
}

impl TryFrom<String> for Rule {
    type Error = InvalidRule;

    fn try_from(text: String) -> Result<Self, InvalidRule> {
        let (tool, subject) = match text.trim().split_once('(') {
            Some((tool, rest)) => {
                (tool.trim(), Some(rest.strip_suffix(')').ok_or(InvalidRule::Shape)?))
            }
            None => (text.trim(), None),
        };
        if tool.is_empty() || tool.contains(char::is_whitespace) {
            return Err(InvalidRule::Shape);
        }
        if let Some(nearest) = misspelt(tool).filter(|_| !tool.contains(['*', '?', ':'])) {
            return Err(InvalidRule::Tool(nearest));
        }
        if FILE_TOOLS.contains(&tool)
            && subject.is_some_and(|path| {
                ["/", "./", "../", "~/"].iter().any(|start| path.starts_with(start))
            })
        {
            return Err(InvalidRule::Path);
        }
        Ok(Self {
            tool: WildMatch::new(tool),
            subject: subject.map(WildMatch::new),
            text: text.clone(),
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
