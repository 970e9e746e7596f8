//! Turnhouse's own tools. A new one is a file in this folder, and a line in the list below.

use turnhouse_engine::tool::Subject;
use turnhouse_home::text;

use crate::definition::Registration;

/// Declares each module, and lists its tool. `cargo fmt` does not follow a macro, so format these
/// files with `scripts/format`.
macro_rules! built_in_tools {
    ($($module:ident::$tool:ident,)*) => {
        $(mod $module;)*
        pub(crate) const ALL: &[Registration] = &[$(Registration::of::<$module::$tool>()),*];
    };
}

// In the order that a model is shown them. `code` stays last, since it describes those before it.
built_in_tools! {
    read::Read,
    list::List,
    search::Search,
    write::Write,
    edit::Edit,
    delete::Delete,
    shell::Shell,
    process::Process,
    command::Command,
    remember::Remember,
    recall::Recall,
    agent::Agent,
    workflow::Workflow,
    skill::Skill,
    tool_search::ToolSearch,
    code::Code,
}

pub(crate) const TOOL_SEARCH: &str = "tool_search";

/// The nearest built-in tool, if no tool can have this name. An extension's has an underscore.
pub fn misspelt(name: &str) -> Option<&'static str> {
    // Other programs' names for the same tools.
    let typed = name.to_lowercase().replace("bash", "shell").replace("grep", "search");
    let nearest = text::nearest(&typed, ALL.iter().map(|tool| tool.name))?;
    (nearest != name && !name.contains('_')).then_some(nearest)
}

pub fn is_built_in(name: &str) -> bool {
    ALL.iter().any(|tool| tool.name == name)
}

/// Whether the pattern of an approval rule for this tool is a path in the workspace.
pub fn takes_a_path(name: &str) -> bool {
    subject_of(name) == Subject::Path
}

/// What a rule's pattern is matched against, for a call of this tool.
pub fn subject_of(name: &str) -> Subject {
    ALL.iter().find(|tool| tool.name == name).map_or(Subject::Text, |tool| tool.subject)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_is_used_twice_or_could_be_an_extensions() {
        for (at, tool) in ALL.iter().enumerate() {
            let is_one_word = tool.name.bytes().all(|byte| byte.is_ascii_lowercase());
            assert!(is_one_word || tool.name == TOOL_SEARCH, "{}", tool.name);
            assert!(ALL[..at].iter().all(|other| other.name != tool.name), "{}", tool.name);
        }
    }

    #[test]
    fn a_name_that_no_tool_can_have_gets_the_nearest() {
        let rows = [
            ("Read", Some("read")),
            ("bash", Some("shell")),
            ("wirte", Some("write")),
            ("read", None),
            ("github_search", None),
        ];
        for (name, expected) in rows {
            assert_eq!(misspelt(name), expected, "{name}");
        }
    }
}
