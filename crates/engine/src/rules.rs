//! The `[approval]` rules of the config: `TOOL`, or `TOOL(PATTERN)`, with `*` and `?` as wildcards.

use std::{fmt, str::FromStr};

use wildmatch::WildMatch;

/// With one of these, a command line can do more than its first words say.
const SHELL_SYNTAX: [char; 10] = [';', '&', '|', '\n', '`', '$', '<', '>', '(', ')'];

/// Words that come before a command without being it.
const LEAD_INS: [&str; 14] = [
    "if", "then", "elif", "else", "while", "until", "do", "{", "!", "time", "exec", "env",
    "command", "xargs",
];

/// What the pattern of a rule for a tool is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Text with no structure that rules know of: by default, the input as JSON.
    Text,
    /// A path, relative to the workspace.
    Path,
    /// A shell's command line, which may hold several commands.
    CommandLine,
}

#[derive(Clone, Default)]
pub struct Rules {
    pub allow: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub deny: Vec<Rule>,
}

#[derive(Clone)]
pub struct Rule {
    tool: WildMatch,
    pattern: Option<WildMatch>,
    /// As the user wrote it.
    text: String,
}

#[derive(Debug, thiserror::Error)]
#[error("a rule is a tool's name, or TOOL(PATTERN), such as \"shell(cargo test*)\"")]
pub struct InvalidRule;

/// The rule that applies to a call.
pub enum Ruling<'a> {
    Allow(&'a Rule),
    Ask(&'a Rule),
    Deny(&'a Rule),
}

impl Rules {
    /// Deny wins over ask, and ask over allow. `names` are the tool's name and its runtime name.
    ///
    /// A restriction holds for any command in a command line, but a permission covers a line with
    /// several only if it names that whole line exactly.
    pub fn ruling(&self, names: [&str; 2], kind: Subject, subject: &str) -> Option<Ruling<'_>> {
        let is_command_line = kind == Subject::CommandLine;
        let is_compound = is_command_line && subject.contains(SHELL_SYNTAX);
        let commands = if is_command_line { commands_in(subject) } else { Vec::new() };
        let restricts = |rule: &&Rule| {
            rule.applies(names, |pattern| {
                pattern.matches(subject) || commands.iter().any(|command| pattern.matches(command))
            })
        };
        let permits = |rule: &&Rule| {
            rule.applies(names, |pattern| match is_compound {
                true => pattern.pattern() == subject,
                false => pattern.matches(subject),
            })
        };
        let denied = self.deny.iter().find(restricts).map(Ruling::Deny);
        denied
            .or_else(|| self.ask.iter().find(restricts).map(Ruling::Ask))
            .or_else(|| self.allow.iter().find(permits).map(Ruling::Allow))
    }
}

impl Rule {
    /// The part that names tools, which may have wildcards.
    pub fn tool(&self) -> String {
        self.tool.pattern()
    }

    pub fn pattern(&self) -> Option<String> {
        self.pattern.as_ref().map(WildMatch::pattern)
    }

    fn applies(&self, names: [&str; 2], covers: impl Fn(&WildMatch) -> bool) -> bool {
        names.iter().any(|name| self.tool.matches(name)) && self.pattern.as_ref().is_none_or(covers)
    }
}

/// The simple commands of a command line, with one space between their words.
fn commands_in(line: &str) -> Vec<String> {
    let is_lead_in = |word: &&str| LEAD_INS.contains(word) || word.contains('=');
    let command =
        |part: &str| Vec::from_iter(part.split_whitespace().skip_while(is_lead_in)).join(" ");
    line.split(SHELL_SYNTAX).map(command).collect()
}

impl FromStr for Rule {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let (tool, pattern) = match text.trim().split_once('(') {
            Some((tool, rest)) => (tool.trim(), Some(rest.strip_suffix(')').ok_or(InvalidRule)?)),
            None => (text.trim(), None),
        };
        if tool.is_empty() || tool.contains(char::is_whitespace) {
            return Err(InvalidRule);
        }
        let pattern = pattern.map(WildMatch::new);
        Ok(Self { tool: WildMatch::new(tool), pattern, text: text.to_owned() })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ruling(names: [&str; 2], kind: Subject, subject: &str) -> String {
        let parse = |rules: &[&str]| rules.iter().map(|rule| rule.parse().unwrap()).collect();
        let rules = Rules {
            allow: parse(&["sh(git *)", "sh(make && make test)", "put", "acme:*"]),
            ask: parse(&["sh(git push*)", "put(src/*)"]),
            deny: parse(&["sh(rm *)", "put(src/keys/*)", "acme_drop"]),
        };
        match rules.ruling(names, kind, subject) {
            Some(Ruling::Allow(rule)) => format!("allow {rule}"),
            Some(Ruling::Ask(rule)) => format!("ask {rule}"),
            Some(Ruling::Deny(rule)) => format!("deny {rule}"),
            None => "none".into(),
        }
    }

    #[test]
    fn a_command_line_is_restricted_by_any_part_and_permitted_only_whole() {
        let rows = [
            ("git status", "allow sh(git *)"),
            ("git push origin", "ask sh(git push*)"),
            ("git status; curl x", "none"),
            ("git log $(whoami)", "none"),
            ("git log > file", "none"),
            ("make && make test", "allow sh(make && make test)"),
            ("git status && rm -r x", "deny sh(rm *)"),
            ("if true; then  rm   x; fi", "deny sh(rm *)"),
            ("A=1 env rm x", "deny sh(rm *)"),
            ("ls | xargs rm -f", "deny sh(rm *)"),
            ("echo rm x", "none"),
        ];
        for (line, expected) in rows {
            assert_eq!(ruling(["sh"; 2], Subject::CommandLine, line), expected, "{line}");
        }
    }

    #[test]
    fn deny_wins_over_ask_and_ask_over_allow_by_either_name() {
        let rows = [
            (["put"; 2], "docs/a (1);b", "allow put"),
            (["put"; 2], "src/a", "ask put(src/*)"),
            (["put"; 2], "src/keys/a", "deny put(src/keys/*)"),
            (["acme_get", "acme:get"], "{}", "allow acme:*"),
            (["acme_drop", "acme:drop"], "{}", "deny acme_drop"),
            (["other"; 2], "src/a", "none"),
        ];
        for (names, subject, expected) in rows {
            assert_eq!(ruling(names, Subject::Path, subject), expected, "{subject}");
        }
    }

    #[test]
    fn a_rule_of_another_shape_is_refused() {
        for rule in ["", " ", "(x)", "sh(x", "sh x", "sh(x) y"] {
            assert!(rule.parse::<Rule>().is_err(), "{rule:?}");
        }
    }
}
