//! `turnhouse chat`: one turn for each line, until the end of input.

use std::io::{self, IsTerminal};

use rustyline::{Config, DefaultEditor, config::Behavior, error::ReadlineError};
use turnhouse_client::Client;
use turnhouse_home::{Home, text};
use turnhouse_protocol::{ModelId, api::TurnStart};

use super::{
    models::{self, ModelsArgs},
    session,
    turn::{self, TurnOptions},
};
use crate::{
    connect,
    failure::Failure,
    ui::{terminal, transcript::Transcript},
};

const KEPT_LINES: usize = 1000;
const COMMANDS: [(&str, &str); 7] = [
    ("/model", "Show the model, or with an id go on with another"),
    ("/models", "List the models"),
    ("/session", "Show the session's id, or with an id go on with another"),
    ("/new", "Start a new session"),
    ("/compact", "Have the history summarised now"),
    ("/help", "Show this. End a line with \\ to go on in the next, and start one with // for /"),
    ("/quit", "Leave, as Ctrl-D does. Ctrl-C cancels a turn"),
];

/// What a chat keeps between lines. Its commands change the session and the model in `options`.
struct Chat<'a> {
    home: &'a Home,
    options: TurnOptions,
    json: bool,
}

/// A turn that fails is reported, and the chat goes on. With no terminal, the first such one ends
/// it, since the lines after it were written for a reply that never came.
pub(crate) async fn run(home: &Home, options: TurnOptions, json: bool) -> Result<(), Failure> {
    let client = connect::client(home).await?;
    if let Some(id) = &options.session {
        session::info(&client, id).await?;
    }
    let is_typed = io::stdin().is_terminal();
    let history = home.chat_history();
    // Stdout may be a file, which is to get only the replies.
    let behavior = if is_typed { Behavior::PreferTerm } else { Behavior::Stdio };
    let config = Config::builder().behavior(behavior).max_history_size(KEPT_LINES)?;
    let mut editor = DefaultEditor::with_config(config.history_ignore_space(true).build())?;
    if is_typed {
        let _ = editor.load_history(&history);
        terminal::note("/help lists the commands, and Ctrl-D leaves");
    }
    let mut chat = Chat { home, options, json };
    while let Some(line) = read(&mut editor, is_typed)? {
        if line.split_whitespace().next() == Some("/quit") {
            break;
        }
        if is_typed && editor.add_history_entry(&line)? {
            // A chat can do without its history.
            let _ = editor.append_history(&history);
        }
        match chat.handle(line.trim()).await {
            Err(hung_up @ Failure::HungUp) => return Err(hung_up),
            Err(failure) if is_typed => terminal::note(format!("turnhouse: {failure}")),
            handled => handled?,
        }
    }
    Ok(())
}

/// Reads one prompt, joining lines that end in a backslash. `None` at the end of input. Ctrl-C
/// gives an empty prompt.
fn read(editor: &mut DefaultEditor, is_typed: bool) -> Result<Option<String>, ReadlineError> {
    let mut whole = String::new();
    loop {
        let prompt = if !is_typed {
            ""
        } else if whole.is_empty() {
            ">>> "
        } else {
            "... "
        };
        match editor.readline(prompt) {
            Ok(line) => match line.strip_suffix('\\') {
                Some(start) => whole += &format!("{start}\n"),
                None => return Ok(Some(whole + line.trim_start_matches('\u{feff}'))),
            },
            Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
            Err(ReadlineError::Eof) => return Ok(Some(whole).filter(|whole| !whole.is_empty())),
            Err(error) => return Err(error),
        }
    }
}

impl Chat<'_> {
    async fn handle(&mut self, line: &str) -> Result<(), Failure> {
        if line.is_empty() {
            return Ok(());
        }
        // The daemon may have been stopped while the prompt waited.
        let client = &connect::ensure(self.home, &connect::ON_DEMAND).await?.client;
        if let Some(why) = connect::reload_config(client).await {
            terminal::note(format!("warning: {why}"));
        }
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        match line.strip_prefix('/') {
            Some(escaped) if escaped.starts_with('/') => self.say(client, escaped).await,
            // A path, such as /etc/hosts, is no command.
            Some(_) if !word[1..].contains('/') => self.command(client, word, rest.trim()).await,
            _ => self.say(client, line).await,
        }
    }

    async fn say(&mut self, client: &Client, prompt: &str) -> Result<(), Failure> {
        let start = TurnStart::new("", prompt);
        let started =
            turn::start_prompt(self.home, client.clone(), &self.options, start, self.json).await?;
        self.options.session = Some(started.session_id.clone());
        let mut transcript = Transcript::new(self.json);
        transcript.is_for_a_chat = true;
        started.follow(transcript).await
    }

    async fn command(
        &mut self,
        client: &Client,
        word: &str,
        argument: &str,
    ) -> Result<(), Failure> {
        let no_session =
            || Failure::Usage("there is no session until you have said something".into());
        match (word, argument) {
            ("/model", "") => {
                terminal::note(self.model(client).await?.map_or("none yet".into(), String::from))
            }
            ("/model", id) => {
                self.options.model =
                    Some(id.parse().map_err(|error| Failure::Usage(format!("{error}")))?)
            }
            ("/models", only) => {
                let only = (!only.is_empty()).then(|| only.to_owned());
                models::run(self.home, ModelsArgs { only }, self.json).await?
            }
            ("/session", "") => {
                terminal::note(self.options.session.as_ref().ok_or_else(no_session)?)
            }
            ("/session", id) => {
                let info = session::info(client, id).await?;
                self.options.session = Some(info.session_id);
                self.options.model = info.model;
            }
            ("/new", _) => {
                self.options.model = self.model(client).await?;
                self.options.session = None;
            }
            ("/compact", _) => {
                let id = self.options.session.clone().ok_or_else(no_session)?;
                session::compact(client, id, self.options.model.clone(), self.json).await?;
            }
            ("/help", _) => {
                for (name, what) in COMMANDS {
                    terminal::note(format!("{name:10}{what}"));
                }
            }
            _ => {
                let nearest =
                    text::nearest(word, COMMANDS.map(|(name, _)| name)).unwrap_or_default();
                return Err(Failure::Usage(format!(
                    "there is no such command; the nearest is {nearest}"
                )));
            }
        }
        Ok(())
    }

    /// The model that the next turn would use: the one chosen here, or else the session's.
    async fn model(&self, client: &Client) -> Result<Option<ModelId>, Failure> {
        match (&self.options.model, &self.options.session) {
            (None, Some(id)) => Ok(session::info(client, id).await?.model),
            (model, _) => Ok(model.clone()),
        }
    }
}
