//! The `[approval]` rules of the config: `TOOL`, or `TOOL(SUBJECT)`, with `*` and `?` as wildcards.

use std::fmt;

use serde::Deserialize;
use wildmatch::WildMatch;

/// With one of these, a command line can do more than its first words say.
const SHELL_SYNTAX: [char; 10] = [';', '&', '|', '\n', '`', '$', '<', '>', '(', ')'];

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    allow: Vec<Rule>,
    ask: Vec<Rule>,
    deny: Vec<Rule>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Rule {
    tool: WildMatch,
    subject: Option<WildMatch>,
    text: String,
}

#[derive(Debug, thiserror::Error)]
#[error("a rule is a tool's name, or TOOL(PATTERN), such as \"shell(cargo test*)\"")]
pub(crate) struct InvalidRule;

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
        let restricts = |pattern: &WildMatch| {
            pattern.matches(subject)
                || is_compound
                    && subject.split(SHELL_SYNTAX).any(|part| pattern.matches(part.trim()))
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

impl TryFrom<String> for Rule {
    type Error = InvalidRule;

    fn try_from(text: String) -> Result<Self, InvalidRule> {
        let (tool, subject) = match text.trim().split_once('(') {
            Some((tool, rest)) => (tool.trim(), Some(rest.strip_suffix(')').ok_or(InvalidRule)?)),
            None => (text.trim(), None),
        };
        if tool.is_empty() || tool.contains(char::is_whitespace) {
            return Err(InvalidRule);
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
