//! What an answer of "always" covers, and the rules that a request proposes for it.

use std::collections::HashSet;

use turnhouse_workspace::Target;

use crate::{
    asking::RULE,
    rules::{Rule, Rules, Ruling, Subject, command_line},
    tool::Definition,
};

/// One call, as the session's earlier answers bear on it.
pub(super) struct Always<'a> {
    pub(super) tool: &'a Definition,
    pub(super) target: &'a Target,
    /// The config's.
    pub(super) rules: &'a Rules,
    pub(super) ruling: Option<&'a Ruling<'a>>,
}

impl Always<'_> {
    /// What an answer of `allow_session` to this call would allow. It is stored with the answer.
    pub(super) fn covers(&self) -> String {
        let calls = match self.tool.subject {
            Subject::CommandLine | Subject::Typing => self.exactly(&self.target.subject),
            Subject::Text | Subject::Path => self.tool.runtime_name.clone(),
        };
        match self.ruling {
            // Allowing a tool for the session lifts an ask rule only if that rule was the question.
            Some(Ruling::Ask(rule)) => format!("{calls} despite {rule}"),
            _ => calls,
        }
    }

    /// `allowed` is what the session's answers have allowed.
    pub(super) fn is_allowed_by(&self, allowed: &HashSet<String>) -> bool {
        allowed.contains(&self.covers())
            || self.ruling.is_none() && !allowed.is_empty() && self.unallowed(allowed).is_empty()
    }

    /// The `allow` rules under which this call, and those like it, would not be asked about. There are none
    /// if no rule can say that.
    pub(super) fn proposal(&self, allowed: &HashSet<String>) -> Vec<String> {
        let name = &self.tool.spec.name;
        match self.tool.subject {
            _ if self.ruling.is_some() => return Vec::new(),
            Subject::Typing => return Vec::new(),
            Subject::Text | Subject::Path => return vec![self.tool.runtime_name.clone()],
            Subject::CommandLine => {}
        }
        let is_plain = command_line::plain_commands(&self.target.subject).is_some();
        let mut rules = Vec::new();
        for command in self.unallowed(allowed) {
            let prefix = command_line::prefix(command).filter(|_| is_plain);
            // A rule has no way to take these as themselves.
            if prefix.as_deref().unwrap_or(command).contains(['*', '?']) {
                return Vec::new();
            }
            let patterns =
                prefix.map_or(vec![command.to_owned()], |it| vec![format!("{it} *"), it]);
            for rule in patterns.iter().map(|pattern| format!("{name}({pattern})")) {
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
        }
        rules
    }

    /// The commands of a plain line, or else the whole subject, that neither a rule nor an answer allows.
    fn unallowed(&self, allowed: &HashSet<String>) -> Vec<&str> {
        let Definition { spec, runtime_name, subject: kind, .. } = self.tool;
        let answered = allowed.iter().filter_map(|it| it.strip_prefix(RULE)?.parse().ok());
        let answered: Vec<Rule> = answered.collect();
        let permits = |part: &str| {
            let mut rules = self.rules.allow.iter().chain(&answered);
            rules.any(|rule| rule.permits([&spec.name, runtime_name], *kind, part))
        };
        let whole = &*self.target.subject;
        if permits(whole) {
            return Vec::new();
        }
        let parts = (*kind == Subject::CommandLine).then(|| command_line::plain_commands(whole));
        let mut parts = parts.flatten().unwrap_or(vec![whole]);
        parts.retain(|part| !permits(part) && !allowed.contains(&self.exactly(part)));
        parts
    }

    fn exactly(&self, command: &str) -> String {
        format!("{}({command})", self.tool.runtime_name)
    }
}
