//! `turnhouse chat`: one turn for each line, until the end of input.

mod completion;
mod input;
mod own_command;
mod slash;

use std::mem;

use turnhouse_client::{Client, display::GO_AHEAD};
use turnhouse_home::Home;
use turnhouse_protocol::{
    Block, Content, Ending,
    api::{Environment, TurnStart},
};

use self::input::Input;
use super::{
    follow::StartedTurn,
    plan::{self, Verdict},
    resume,
    turn::{self, TurnOptions},
};
use crate::{
    connect,
    failure::Failure,
    ui::{
        mentions, terminal,
        transcript::{self, Transcript},
    },
};

/// What a chat keeps between lines. Its commands change the session, the model and the mode in `options`.
struct Chat<'a> {
    home: &'a Home,
    options: TurnOptions,
    json: bool,
    input: Input,
    /// The user's own commands with their output, which go with the next prompt.
    ran: Vec<Block>,
}

/// A turn that fails is reported, and the chat goes on. With no terminal, the first such one ends
/// it, since the lines after it were written for a reply that never came.
pub(crate) async fn run(home: &Home, mut options: TurnOptions, json: bool) -> Result<(), Failure> {
    let client = connect::client(home).await?;
    let resumed = resume::settle(home, &client, &mut options, json).await?;
    let mut chat = Chat { home, options, json, input: Input::open(home)?, ran: Vec::new() };
    let is_typed = chat.input.is_typed();
    if is_typed {
        if let Some(info) = resumed {
            resume::recap(&client, &info, &chat.options).await?;
        }
        chat.offer_commands(&client).await?;
        terminal::note("/help lists the commands, and Ctrl-D leaves");
    }
    while let Some(line) = chat.input.read(chat.options.plan)? {
        if line.split_whitespace().next() == Some("/quit") {
            break;
        }
        match chat.handle(line.trim()).await {
            Err(hung_up @ Failure::HungUp) => return Err(hung_up),
            Err(failure) if is_typed => terminal::note(format!("turnhouse: {failure}")),
            handled => handled?,
        }
    }
    Ok(())
}

impl Chat<'_> {
    async fn handle(&mut self, line: &str) -> Result<(), Failure> {
        if line.is_empty() {
            return Ok(());
        }
        // Piped text may be anyone's, so it runs nothing and names no file.
        if let Some(command) = line.strip_prefix('!').filter(|_| self.input.is_typed()) {
            self.ran.push(own_command::run(self.home, command).await?);
            return Ok(());
        }
        // The daemon may have been stopped while the prompt waited.
        let client = &connect::ensure(self.home, &connect::ON_DEMAND).await?.client;
        connect::reload_config_or_warn(client, Environment::current()).await;
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        match line.strip_prefix('/') {
            Some(escaped) if escaped.starts_with('/') => self.say(client, escaped).await,
            // A path, such as /etc/hosts, is no command.
            Some(_) if !word[1..].contains('/') => self.command(client, word, rest.trim()).await,
            _ => self.say(client, line).await,
        }
    }

    async fn say(&mut self, client: &Client, line: &str) -> Result<(), Failure> {
        let prompt = self.prompt(line)?;
        self.send(client, prompt).await
    }

    /// Runs a turn. If that makes a plan, it goes on as the user says.
    async fn send(&mut self, client: &Client, mut prompt: Content) -> Result<(), Failure> {
        loop {
            let start = TurnStart::new("", prompt);
            let transcript = Transcript::for_a_chat(self.json);
            let started =
                turn::start_prompt(self.home, client.clone(), &self.options, start, &transcript)
                    .await?;
            let session_id = started.session_id.clone();
            transcript::outcome(self.follow(started).await?)?;
            if !self.options.plan || !self.input.is_typed() {
                return Ok(());
            }
            let verdict = plan::ask(client, &session_id, self.json).await?;
            self.options.plan = matches!(verdict, None | Some(Verdict::Change(_)));
            prompt = match verdict {
                Some(Verdict::Accept) => GO_AHEAD.into(),
                Some(Verdict::Change(wishes)) => self.prompt(&wishes)?,
                Some(Verdict::Drop) | None => return Ok(()),
            };
        }
    }

    fn prompt(&mut self, line: &str) -> Result<Content, Failure> {
        let prompt = if self.input.is_typed() { mentions::expand(line)? } else { line.into() };
        Ok(match mem::take(&mut self.ran) {
            ran if ran.is_empty() => prompt,
            ran => [prompt.into_blocks(), ran].concat().into(),
        })
    }

    async fn follow(&mut self, mut turn: StartedTurn) -> Result<Ending, Failure> {
        self.options.session = Some(turn.session_id.clone());
        let ended = turn.follow().await;
        self.input.put_back(turn.typed_ahead());
        ended
    }
}
