//! The chat's prompt: lines from the user or from a pipe.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, IsTerminal},
    mem,
    path::PathBuf,
};

use rustyline::{
    CompletionType, Config, Editor, config::Behavior, error::ReadlineError, history::FileHistory,
};
use turnhouse_home::{Home, text};

use super::completion::Completion;
use crate::{commands::follow::TypedAhead, ui::prompt};

const KEPT_LINES: usize = 1000;

pub(super) enum Input {
    Typed(Box<Typed>),
    Piped(Box<dyn BufRead>),
}

pub(super) struct Typed {
    editor: Editor<Completion, FileHistory>,
    history: PathBuf,
    /// Typed during a turn.
    waiting: VecDeque<String>,
    draft: String,
}

impl Input {
    pub(super) fn open(home: &Home) -> Result<Self, ReadlineError> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Piped(Box::new(BufReader::new(text::decoded(io::stdin())))));
        }
        // Stdout may be a file, which is to get only the replies.
        let config =
            Config::builder().behavior(Behavior::PreferTerm).max_history_size(KEPT_LINES)?;
        let config = config.history_ignore_space(true).completion_type(CompletionType::List);
        let mut editor = Editor::with_config(config.build())?;
        let history = home.chat_history();
        let _ = editor.load_history(&history);
        Ok(Self::Typed(
            Typed { editor, history, waiting: VecDeque::new(), draft: String::new() }.into(),
        ))
    }

    pub(super) fn is_typed(&self) -> bool {
        matches!(self, Self::Typed(_))
    }

    /// These slash commands are completed.
    pub(super) fn offer(&mut self, commands: Vec<String>) {
        if let Self::Typed(typed) = self {
            typed.editor.set_helper(Some(Completion { commands }));
        }
    }

    pub(super) fn put_back(&mut self, TypedAhead { lines, draft }: TypedAhead) {
        if let Self::Typed(typed) = self {
            typed.waiting.extend(lines);
            let gap = if typed.draft.is_empty() || draft.is_empty() { "" } else { "\n" };
            typed.draft.extend([gap, &draft]);
        }
    }

    /// Reads one prompt, joining lines that end in a backslash. `None` at the end of input. Ctrl-C gives an
    /// empty prompt.
    pub(super) fn read(&mut self, is_planning: bool) -> Result<Option<String>, ReadlineError> {
        let mut whole = String::new();
        let mut prompt = if is_planning { "plan >>> " } else { ">>> " };
        loop {
            match self.line(prompt) {
                Ok(line) => match line.strip_suffix('\\') {
                    Some(start) => whole += &format!("{start}\n"),
                    None => {
                        whole += &line;
                        break;
                    }
                },
                Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
                Err(ReadlineError::Eof) => return Ok(Some(whole).filter(|whole| !whole.is_empty())),
                Err(error) => return Err(error),
            }
            prompt = "... ";
        }
        if let Self::Typed(typed) = self
            && typed.editor.add_history_entry(&whole)?
        {
            // A chat can do without its history.
            let _ = typed.editor.append_history(&typed.history);
        }
        Ok(Some(whole))
    }

    fn line(&mut self, prompt: &str) -> Result<String, ReadlineError> {
        match self {
            Self::Typed(typed) => match typed.waiting.pop_front() {
                Some(line) => Ok(line),
                None => {
                    typed.editor.readline_with_initial(prompt, (&mem::take(&mut typed.draft), ""))
                }
            },
            Self::Piped(lines) => {
                let mut line = Vec::new();
                if lines.read_until(b'\n', &mut line)? == 0 {
                    return Err(ReadlineError::Eof);
                }
                Ok(prompt::piped_text(&line).trim_end_matches('\n').to_owned())
            }
        }
    }
}
