//! Claude Code's command hooks, as `hooks/hooks.json` declares them.

use std::{collections::BTreeMap, time::Duration};

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{dialect, error::PluginError, folder::Folder};

const USUAL_TIMEOUT_SECONDS: f64 = 60.0;
const MAX_TIMEOUT_SECONDS: f64 = 600.0;

/// The events that a command can be run for, by Claude Code's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HookPoint {
    PreToolUse,
    PostToolUse,
    PostToolUseFailure,
    UserPromptSubmit,
    SessionStart,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandHook {
    pub point: HookPoint,
    /// A regular expression for the tool's name. None matches any.
    pub matcher: Option<String>,
    /// Such as `Bash(git push:*)`.
    pub condition: Option<String>,
    /// For a shell, unless there are `args`.
    pub command: String,
    pub args: Option<Vec<String>>,
    pub timeout: Duration,
}

#[derive(Deserialize)]
struct Group {
    matcher: Option<String>,
    hooks: Vec<Written>,
}

#[derive(Deserialize)]
struct Written {
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    timeout: Option<f64>,
    #[serde(rename = "if")]
    condition: Option<String>,
    #[serde(default, rename = "async")]
    is_async: bool,
    #[serde(default, rename = "asyncRewake")]
    wakes_later: bool,
}

impl CommandHook {
    pub(crate) fn of_plugin(
        folder: &Folder,
        manifest: &Value,
        unsupported: &mut Vec<String>,
    ) -> Result<Vec<Self>, PluginError> {
        let tables =
            folder.tables::<BTreeMap<String, Vec<Group>>>(manifest, "hooks", "hooks/hooks.json")?;
        let mut hooks = Vec::new();
        for (event, groups) in tables.into_iter().flatten() {
            for Group { matcher, hooks: written } in groups {
                for written in written {
                    match Self::new(&event, matcher.clone(), written) {
                        Ok(hook) => hooks.push(hook),
                        Err(why) => unsupported.push(format!("a {event} hook: {why}")),
                    }
                }
            }
        }
        Ok(hooks)
    }

    /// The error says why it cannot run here.
    fn new(event: &str, matcher: Option<String>, written: Written) -> Result<Self, &'static str> {
        let point = HookPoint::deserialize(Value::from(event))
            .map_err(|_| "Turnhouse has no such event")?;
        let is_command = written.kind.as_deref().is_none_or(|kind| kind == "command");
        let command =
            written.command.filter(|_| is_command).ok_or("only a `command` hook can run")?;
        if written.is_async || written.wakes_later {
            return Err("it would run in the background");
        }
        let matcher = matcher
            .filter(|it| !["", "*"].contains(&it.as_str()) && point != HookPoint::UserPromptSubmit);
        let seconds =
            written.timeout.unwrap_or(USUAL_TIMEOUT_SECONDS).clamp(0.1, MAX_TIMEOUT_SECONDS);
        let timeout = Duration::from_secs_f64(seconds);
        let hook = Self {
            point,
            matcher,
            condition: written.condition,
            command,
            args: written.args,
            timeout,
        };
        match (&hook.matcher, hook.names()) {
            (Some(pattern), None) if Regex::new(pattern).is_err() => {
                Err("its matcher is not a regular expression that Turnhouse reads")
            }
            _ if point == HookPoint::SessionStart && !hook.matches(&["startup"]) => {
                Err("it is not for a session's first start")
            }
            (_, Some(names))
                if point != HookPoint::SessionStart
                    && !names.iter().any(|it| dialect::could_be_a_tool(it)) =>
            {
                Err("its matcher names no tool that Turnhouse has")
            }
            _ => Ok(hook),
        }
    }

    /// Whether it is for a tool that goes by any of these names.
    pub fn matches(&self, known_as: &[impl AsRef<str>]) -> bool {
        let mut known_as = known_as.iter().map(AsRef::as_ref);
        match (&self.matcher, self.names()) {
            (None, _) => true,
            (_, Some(names)) => known_as.any(|name| names.contains(&name)),
            (Some(pattern), None) => {
                Regex::new(pattern).is_ok_and(|it| known_as.any(|name| it.is_match(name)))
            }
        }
    }

    /// Whether its `if` holds for a call, given in Claude Code's terms. In doubt it does, and the hook decides.
    pub fn applies_to(&self, known_as: &[impl AsRef<str>], input: &Value) -> bool {
        let Some(condition) = &self.condition else { return true };
        let (name, pattern) =
            condition.trim().trim_end_matches(')').split_once('(').unwrap_or((condition, "*"));
        // A rule for `Edit` is for all that changes a file.
        let is_named = |it: &str| it == name || (name, it) == ("Edit", "Write");
        let spaced = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        let core = spaced(pattern).replace("**/", "*");
        let core = core.trim_start_matches(['.', '~', '/']).trim_end_matches([':', ' ', '*']);
        let subject = input["command"].as_str().or(input["file_path"].as_str());
        let fits = |subject| WildMatch::new(&format!("*{core}*")).matches(&spaced(subject));
        known_as.iter().map(AsRef::as_ref).any(is_named)
            && (core.contains(['[', '{']) || subject.is_none_or(fits))
    }

    /// A matcher that is only a list of names is no regular expression.
    fn names(&self) -> Option<Vec<&str>> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-|, ".contains(c);
        let list = self.matcher.as_ref().filter(|it| it.chars().all(is_plain))?;
        Some(list.split(['|', ',']).map(str::trim).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hook(matcher: &str, condition: Option<&str>) -> Result<CommandHook, &'static str> {
        let written = Written::deserialize(json!({"command": "true", "if": condition})).unwrap();
        CommandHook::new("PreToolUse", Some(matcher.into()), written)
    }

    #[test]
    fn a_matcher_is_a_list_or_a_pattern() {
        let rows = [
            ("*", "Read", true),
            ("Edit|Write", "Write", true),
            ("Edit", "NotebookEdit", false),
            ("mcp__.*__put", "mcp__a__put", true),
            ("^Bash$", "Read", false),
        ];
        for (matcher, tool, expected) in rows {
            assert_eq!(hook(matcher, None).unwrap().matches(&[tool]), expected, "{matcher}");
        }
        assert!(hook("WebFetch|WebSearch", None).is_err() && hook("^(?!Read)", None).is_err());
    }

    #[test]
    fn a_condition_holds_wherever_it_might() {
        let rows = [
            ("Bash(git push:*)", "Bash", "cd a && git  push -f", true),
            ("Bash(git push:*)", "Bash", "git pull", false),
            ("Write(./prod/**)", "Write", "/work/prod/a", true),
            ("Write(src/**/*.ts)", "Write", "/work/src/a.ts", true),
            ("Write(src/**/*.ts)", "Write", "/work/src/a.rs", false),
            ("Read(~/.ssh/*)", "Read", "/home/me/.ssh/id", true),
            ("Edit(*.{lock,sum})", "Write", "/work/a.lock", true),
            ("Edit(*.lock)", "Read", "/work/a.lock", false),
        ];
        for (condition, tool, subject, expected) in rows {
            let input = json!({"command": subject});
            let applies = hook("*", Some(condition)).unwrap().applies_to(&[tool], &input);
            assert_eq!(applies, expected, "{condition} {subject}");
        }
    }
}
