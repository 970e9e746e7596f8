//! The rules of the config's `[approval]`, and of the policy: `TOOL`, or `TOOL(PATTERN)`, with `*` and `?` as wildcards.

pub(crate) mod command_line;

use std::{borrow::Cow, fmt, path::Path, str::FromStr};

use turnhouse_gate::policy::{Line, Policy};
use wildmatch::WildMatch;

const READ: &str = "read";

/// What the pattern of a rule for a tool is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Text with no structure that rules know of: by default, the input as JSON.
    Text,
    /// A path, relative to the workspace.
    Path,
    /// A shell's command line, which may hold several commands.
    CommandLine,
    /// What is typed to a process, which may be a shell or any other program.
    Typing,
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
    /// Where the policy has it, unless it is the user's own.
    pub policy_line: Option<Line>,
}

#[derive(Debug, thiserror::Error)]
#[error("a rule is a tool's name, or TOOL(PATTERN), such as \"shell(cargo test*)\"")]
pub struct InvalidRule;

/// The rule that applies to a call.
pub enum Ruling<'a> {
    /// There are several if they allow a command line between them.
    Allow(Vec<&'a Rule>),
    Ask(&'a Rule),
    Deny(&'a Rule),
}

impl Rules {
    /// These with the policy's before them, so that where both apply, the policy's is the one that rules.
    pub fn under(&self, policy: &Policy) -> Cow<'_, Self> {
        let mut rules = Cow::Borrowed(self);
        // The gate has checked them.
        let parsed = |(line, text): &(Line, String)| {
            Some(Rule { policy_line: Some(line.clone()), ..text.parse().ok()? })
        };
        for (place, rule) in policy.deny_rules().filter_map(parsed).enumerate() {
            rules.to_mut().deny.insert(place, rule);
        }
        for (place, rule) in policy.ask_rules().filter_map(parsed).enumerate() {
            rules.to_mut().ask.insert(place, rule);
        }
        rules
    }

    /// Deny wins over ask, and ask over allow. `names` are the tool's name and its runtime name.
    ///
    /// A restriction holds for any command in a command line. A permission has to cover each of them.
    ///
    /// The user chooses the workspace. So a policy's pattern is also tried on the whole of `path`, and on each end of it.
    pub fn ruling(
        &self,
        names: [&str; 2],
        kind: Subject,
        subject: &str,
        path: Option<&Path>,
    ) -> Option<Ruling<'_>> {
        let path = path.map(Path::to_string_lossy).unwrap_or_default();
        let ends = || {
            path.match_indices('/')
                .map(|(at, _)| &path[at + 1..])
                .chain([&*path])
                .filter(|it| !it.is_empty())
        };
        let has_restrictions = !(self.deny.is_empty() && self.ask.is_empty());
        let commands = match kind {
            Subject::CommandLine | Subject::Typing if has_restrictions => {
                command_line::possible_commands(subject)
            }
            _ => Vec::new(),
        };
        let restricts = |rule: &&Rule| {
            rule.applies(names, |pattern| {
                pattern.matches(subject)
                    || rule.policy_line.is_some() && ends().any(|end| pattern.matches(end))
                    || commands.iter().any(|command| pattern.matches(command))
            })
        };
        let permitting =
            |part: &str| self.allow.iter().find(|rule| rule.permits(names, kind, part));
        let permitted = || {
            if let Some(rule) = permitting(subject) {
                return Some(vec![rule]);
            }
            let is_worth_parsing = kind == Subject::CommandLine && !self.allow.is_empty();
            let parts = is_worth_parsing.then(|| command_line::plain_commands(subject))??;
            let mut rules = parts.into_iter().map(permitting).collect::<Option<Vec<_>>>()?;
            rules.dedup_by_key(|rule| &rule.text);
            Some(rules)
        };
        let denied = self.deny.iter().find(restricts).map(Ruling::Deny);
        denied
            .or_else(|| self.ask.iter().find(restricts).map(Ruling::Ask))
            .or_else(|| permitted().map(Ruling::Allow))
    }

    /// A rule that keeps the `read` tool from some file, which a command could read all the same.
    pub(crate) fn restriction_on_reading(&self) -> Option<&Rule> {
        self.deny.iter().chain(&self.ask).find(|rule| rule.tool.matches(READ))
    }

    /// What they would say to the `read` tool.
    pub(crate) fn on_reading(&self, subject: &str, path: Option<&Path>) -> Option<Ruling<'_>> {
        self.ruling([READ; 2], Subject::Path, subject, path)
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

    /// As an `allow` rule. A wildcard never stretches over more than one command.
    pub(crate) fn permits(&self, names: [&str; 2], kind: Subject, subject: &str) -> bool {
        let is_one_command = || match kind {
            Subject::CommandLine => {
                command_line::plain_commands(subject).is_some_and(|it| it == [subject])
            }
            Subject::Typing => !subject.contains(command_line::SHELL_SYNTAX),
            Subject::Text | Subject::Path => true,
        };
        self.applies(names, |pattern| {
            pattern.pattern() == subject || pattern.matches(subject) && is_one_command()
        })
    }

    fn applies(&self, names: [&str; 2], covers: impl Fn(&WildMatch) -> bool) -> bool {
        names.iter().any(|name| self.tool.matches(name)) && self.pattern.as_ref().is_none_or(covers)
    }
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
        Ok(Self { tool: WildMatch::new(tool), pattern, text: text.to_owned(), policy_line: None })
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
        match rules.ruling(names, kind, subject, None) {
            Some(Ruling::Allow(rules)) => format!("allow {}", rules[0]),
            Some(Ruling::Ask(rule)) => format!("ask {rule}"),
            Some(Ruling::Deny(rule)) => format!("deny {rule}"),
            None => "none".into(),
        }
    }

    #[test]
    fn a_command_line_is_restricted_by_any_part_and_permitted_only_in_every_part() {
        let rows = [
            ("git status", "allow sh(git *)"),
            ("git push origin", "ask sh(git push*)"),
            ("git status; curl x", "none"),
            ("git add . && git log 2>&1 | git column", "allow sh(git *)"),
            ("git commit -m 'a; b (c)'", "allow sh(git *)"),
            ("git add . && git 'push'", "ask sh(git push*)"),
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
