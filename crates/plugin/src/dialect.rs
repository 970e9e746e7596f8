//! What Claude Code and Synaps call Turnhouse's tools and their inputs.

use serde_json::{Map, Value, json};

#[derive(Clone, Copy)]
pub enum Dialect {
    Claude = 0,
    Synaps = 1,
}

/// Turnhouse's name, and then each dialect's.
type Names = (&'static str, [&'static str; 2]);

const PATH: Names = ("path", ["file_path", "path"]);
/// A `list` with a `glob` is the second of its two.
const TOOLS: [(Names, &[Names]); 9] = [
    (
        ("shell", ["Bash", "bash"]),
        &[
            ("timeout_ms", ["timeout", "timeout_ms"]),
            ("background", ["run_in_background", "background"]),
        ],
    ),
    (("read", ["Read", "read"]), &[PATH]),
    (("write", ["Write", "write"]), &[PATH]),
    (
        ("edit", ["Edit", "edit"]),
        &[
            PATH,
            ("old", ["old_string"; 2]),
            ("new", ["new_string"; 2]),
            ("all", ["replace_all", "all"]),
        ],
    ),
    (("search", ["Grep", "grep"]), &[("glob", ["glob", "include"])]),
    (("list", ["LS", "ls"]), &[]),
    (("list", ["Glob", "find"]), &[("glob", ["pattern"; 2])]),
    (
        ("agent", ["Task", "subagent"]),
        &[("prompt", ["prompt", "task"]), ("profile", ["subagent_type", "agent"])],
    ),
    (("skill", ["Skill", "skill"]), &[("name", ["skill", "name"])]),
];
/// Claude Code's further names for those tools.
const SYNONYMS: [(&str, &str); 6] = [
    ("Agent", "agent"),
    ("MultiEdit", "edit"),
    ("NotebookRead", "read"),
    ("BashOutput", "process"),
    ("KillShell", "process"),
    ("KillBash", "process"),
];

/// One call's tool, in a dialect.
pub struct Translation {
    pub name: &'static str,
    /// Turnhouse's name for each key, and the dialect's.
    keys: Vec<(&'static str, &'static str)>,
}

impl Dialect {
    /// None for a tool that the dialect does not have.
    pub fn translate(self, tool: &str, input: &Value) -> Option<Translation> {
        let mut rows = TOOLS.iter().filter(|((ours, _), _)| *ours == tool);
        let ((_, names), keys) =
            if input["glob"].is_null() { rows.next() } else { rows.next_back() }?;
        let keys = keys.iter().map(|(ours, theirs)| (*ours, theirs[self as usize])).collect();
        Some(Translation { name: names[self as usize], keys })
    }

    /// Turnhouse's name for one of the dialect's tools.
    pub fn our_name(self, theirs: &str) -> Option<String> {
        let rows = TOOLS.iter().map(|((ours, names), _)| (names[self as usize], *ours));
        let synonyms = SYNONYMS.into_iter().filter(|_| matches!(self, Self::Claude));
        let built_in = rows.chain(synonyms).find(|(name, _)| *name == theirs);
        let of_a_server = || Some(theirs.strip_prefix("mcp__")?.replacen("__", "_", 1));
        built_in.map(|(_, ours)| ours.to_owned()).or_else(of_a_server)
    }
}

/// Claude Code's further names for one of Turnhouse's tools.
pub fn synonyms(ours: &str) -> impl Iterator<Item = &'static str> {
    SYNONYMS.into_iter().filter(move |(_, it)| *it == ours).map(|(name, _)| name)
}

/// For a call of a tool that Claude Code lacks, the calls by which it would do the same. Its guards look for those.
pub fn stand_ins(tool: &str, input: &Value) -> Vec<(&'static str, Value)> {
    match (tool, input["path"].as_str(), input["text"].as_str()) {
        ("delete", Some(path), _) => {
            let command = format!("rm {}", shlex::try_quote(path).unwrap_or_default());
            vec![
                ("Bash", json!({"command": command})),
                ("Write", json!({"file_path": path, "content": ""})),
            ]
        }
        ("process", _, Some(typed)) => vec![("Bash", json!({"command": typed}))],
        _ => Vec::new(),
    }
}

/// False for a name in Claude Code's style that nothing here goes by, such as `WebFetch`.
pub fn could_be_a_tool(name: &str) -> bool {
    !name.starts_with(char::is_uppercase) || Dialect::Claude.our_name(name).is_some()
}

impl Translation {
    pub fn outward(&self, input: &Value) -> Value {
        renamed(input, self.keys.iter().copied())
    }

    pub fn inward(&self, input: &Value) -> Value {
        renamed(input, self.keys.iter().map(|(ours, theirs)| (*theirs, *ours)))
    }
}

/// A key that is there under its new name already is kept, since a hook can only have added it.
fn renamed<'a>(input: &Value, pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Value {
    let Some(mut fields): Option<Map<_, _>> = input.as_object().cloned() else {
        return input.clone();
    };
    for (from, to) in pairs {
        if let Some(value) = fields.remove(from) {
            fields.entry(to).or_insert(value);
        }
    }
    fields.sort_keys();
    fields.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_goes_out_and_comes_back_the_same() {
        let rows = [
            (
                Dialect::Synaps,
                "edit",
                json!({"path": "a", "old": "b", "new": "c"}),
                "edit",
                json!({"path": "a", "old_string": "b", "new_string": "c"}),
            ),
            (
                Dialect::Synaps,
                "search",
                json!({"pattern": "a", "glob": "b"}),
                "grep",
                json!({"pattern": "a", "include": "b"}),
            ),
            (Dialect::Synaps, "list", json!({}), "ls", json!({})),
            (Dialect::Claude, "list", json!({"glob": "*"}), "Glob", json!({"pattern": "*"})),
            (Dialect::Claude, "read", json!({"path": "a"}), "Read", json!({"file_path": "a"})),
        ];
        for (dialect, tool, input, name, theirs) in rows {
            let translation = dialect.translate(tool, &input).unwrap();
            assert_eq!((translation.name, translation.outward(&input)), (name, theirs.clone()));
            assert_eq!(
                (dialect.our_name(name).unwrap(), translation.inward(&theirs)),
                (tool.into(), input)
            );
        }
    }
}
