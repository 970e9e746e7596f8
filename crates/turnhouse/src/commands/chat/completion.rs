//! What Tab completes at the chat's prompt: slash commands, their choices, and paths after `@` or `!`.

use rustyline::{
    Context, Helper,
    completion::{Completer, FilenameCompleter, Pair},
    highlight::Highlighter,
    hint::Hinter,
    validate::Validator,
};

const CHOICES: [(&str, &[&str]); 2] =
    [("/approval", &["ask", "auto", "read_only"]), ("/undo", &["files", "conversation"])];

pub(super) struct Completion {
    pub(super) commands: Vec<String>,
}

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = &line[..end];
        // The same length as what was typed, with no space that a backslash keeps in a name.
        let start = typed.replace("\\ ", "__").rfind([' ', '\n']).map_or(0, |at| at + 1);
        let word = &typed[start..];
        if let Some(path) = word.strip_prefix('@') {
            let (offset, paths) = FilenameCompleter::new().complete_path(path, path.len())?;
            return Ok((start + 1 + offset, paths));
        }
        if typed.starts_with('!') && start > 0 {
            return FilenameCompleter::new().complete_path(line, end);
        }
        let names = match CHOICES.iter().find(|(command, _)| *command == typed[..start].trim_end())
        {
            Some((_, choices)) => choices.to_vec(),
            None if start == 0 && word.starts_with('/') => {
                self.commands.iter().map(String::as_str).collect()
            }
            None => Vec::new(),
        };
        let names = names.into_iter().filter(|name| name.starts_with(word));
        Ok((
            start,
            names.map(|name| Pair { display: name.into(), replacement: name.into() }).collect(),
        ))
    }
}

impl Hinter for Completion {
    type Hint = String;
}

impl Highlighter for Completion {}

impl Validator for Completion {}

impl Helper for Completion {}
