//! `commands/NAME.md`: a prompt that the user sends by typing `/NAME`.

use std::{path::Path, sync::LazyLock};

use regex::{Captures, Regex};

use crate::front_matter::{Document, Mistake};

const INLINE_COMMANDS: &str = "The commands above that follow a `!` have not been run. Run them with `shell` first, \
    and go on with their output.";

static PLACEHOLDER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\$ARGUMENTS(?:\[(\d+)\])?|\$\{args\}|\$(\d)\b").ok());

#[derive(Clone, Debug, PartialEq)]
pub struct PromptCommand {
    pub name: String,
    pub description: String,
    pub(crate) body: String,
    /// Whether `$1` is an argument. In a skill it is far more often part of a shell script.
    pub(crate) numbers_its_arguments: bool,
    /// What it asks for that has no effect here.
    pub caveats: Vec<&'static str>,
}

impl PromptCommand {
    pub(crate) fn parse(name: String, source: &str, root: &Path) -> Result<Self, Mistake> {
        let document = Document::parse(source)?;
        let first_line =
            || document.body.lines().next().unwrap_or_default().trim_matches(['#', ' ']).to_owned();
        Ok(Self {
            name,
            description: document.text("description").unwrap_or_else(first_line),
            body: with_folders(&document.body, root, root),
            numbers_its_arguments: true,
            caveats: caveats(&document),
        })
    }

    /// The prompt, with what the user typed after the command's name. That stays text: nothing in it is filled in.
    pub fn expand(&self, arguments: &str) -> String {
        let words = shlex::split(arguments)
            .unwrap_or_else(|| arguments.split_whitespace().map(Into::into).collect());
        // Claude Code has counted from both.
        let first = usize::from(!self.body.contains("$0"));
        let mut is_used = false;
        let fill = |found: &Captures<'_>| {
            let number = |group| found.get(group)?.as_str().parse::<usize>().ok();
            let word = |at: usize| words.get(at).cloned();
            let filled = match (number(1), number(2)) {
                (_, Some(_)) if !self.numbers_its_arguments => None,
                (Some(at), _) => word(at),
                (_, Some(number)) => word(number.saturating_sub(first)),
                _ => Some(arguments.to_owned()),
            };
            is_used |= filled.is_some();
            // With no such argument it may be a price, or part of a script.
            filled.unwrap_or_else(|| found[0].to_owned())
        };
        let filled = PLACEHOLDER.as_ref().map(|pattern| pattern.replace_all(&self.body, fill));
        let parts = [
            Some(filled.as_deref().unwrap_or(&self.body)),
            has_inline_commands(&self.body).then_some(INLINE_COMMANDS),
            (!is_used && !arguments.is_empty()).then_some(arguments),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
    }
}

/// Fills in the names that a text has for its own folder, and for its plugin's.
pub(crate) fn with_folders(body: &str, own: &Path, root: &Path) -> String {
    let own = own.to_string_lossy();
    body.replace("${CLAUDE_PLUGIN_ROOT}", &root.to_string_lossy())
        .replace("${CLAUDE_SKILL_DIR}", &own)
        .replace("{baseDir}", &own)
}

pub(crate) fn caveats(document: &Document) -> Vec<&'static str> {
    let has = |key| document.get(key).is_some();
    let all = [
        (has("allowed-tools"), "`allowed-tools` is ignored, so calls need approval as usual"),
        (has("model"), "`model` is ignored, so the session's is used"),
        (has("context"), "`context` is ignored, so it runs in the session itself"),
        (has("hooks"), "its own `hooks` do not run"),
        (
            has_inline_commands(&document.body),
            "!`commands` are not run beforehand, but by the model through `shell`",
        ),
    ];
    all.into_iter().filter_map(|(holds, caveat)| holds.then_some(caveat)).collect()
}

fn has_inline_commands(body: &str) -> bool {
    body.starts_with("!`") || [" !`", "\n!`", "```!"].iter().any(|mark| body.contains(mark))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_filled_in_once_or_else_added() {
        let rows = [
            ("Fix $ARGUMENTS.", "a $1 b", "Fix a $1 b."),
            ("$2, then $1", "one 'two words'", "two words, then one"),
            ("Spend under $5.", "cart.py", "Spend under $5.\n\ncart.py"),
            ("$0 $1 $ARGUMENTS[0]", "a b", "a b a"),
            ("It costs $100.", "it's late", "It costs $100.\n\nit's late"),
            ("See ${CLAUDE_PLUGIN_ROOT}/x", "", "See /p/x"),
        ];
        for (body, arguments, expected) in rows {
            let command = PromptCommand::parse("c".into(), body, "/p".as_ref()).unwrap();
            assert_eq!(command.expand(arguments), expected);
        }
    }
}
