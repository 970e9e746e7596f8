//! The chat's slash commands: its own, the user's workflows and prompts, and extensions'.

use clap::ValueEnum;
use turnhouse_client::Client;
use turnhouse_home::text;
use turnhouse_protocol::{
    ModelId,
    api::{
        CommandExpand, CommandInfo, CommandList, Environment, ExtensionInvoke, SessionRewind,
        SessionUpdate, TurnStart, WorkflowStart,
    },
};

use super::Chat;
use crate::{
    commands::{
        ext,
        follow::StartedTurn,
        models::{self, ModelsArgs},
        resume,
        session::{self, ListArgs},
        turn::{self, ApprovalMode, TurnSession},
    },
    failure::Failure,
    ui::{
        terminal,
        transcript::{self, Transcript},
    },
};

const COMMANDS: [(&str, &str); 13] = [
    ("/plan", "Plan first: the model only looks, and you accept, change or drop its plan"),
    ("/diff", "Show what the session has changed"),
    ("/undo", "Take back the last turn, or with `files` or `conversation` only that part"),
    ("/redo", "Take back the last undo"),
    ("/approval", "Show the mode, or change it to ask, auto or read_only"),
    ("/model", "Show the model, or with an id go on with another"),
    ("/models", "List the models"),
    ("/session", "Show the session's id, or with an id go on with another"),
    ("/sessions", "List this folder's sessions, or search them"),
    ("/new", "Start a new session"),
    ("/compact", "Have the history summarised now"),
    ("/help", "Show this"),
    ("/quit", "Leave, as Ctrl-D does"),
];
const KEYS: &str = "@FILE adds a file, !COMMAND runs one of your own, and Tab completes.
End a line with \\ to go on in the next, and start one with // for /.
During a turn, what you type steers it, and Esc stops it.";

impl Chat<'_> {
    pub(super) async fn offer_commands(&mut self, client: &Client) -> Result<(), Failure> {
        let others = others(client).await?.into_iter().map(|(name, _)| name);
        self.input.offer(COMMANDS.iter().map(|(name, _)| name.to_string()).chain(others).collect());
        Ok(())
    }

    pub(super) async fn command(
        &mut self,
        client: &Client,
        word: &str,
        argument: &str,
    ) -> Result<(), Failure> {
        let only = (!argument.is_empty()).then(|| argument.to_owned());
        match (word, argument) {
            ("/plan", "") => {
                self.options.plan = !self.options.plan;
                terminal::note(if self.options.plan {
                    "plan mode is on"
                } else {
                    "plan mode is off"
                });
            }
            ("/plan", request) => {
                self.options.plan = true;
                Box::pin(self.say(client, request)).await?;
            }
            ("/diff", _) => session::diff(client, self.session()?, only, false, self.json).await?,
            ("/undo", "" | "files" | "conversation") | ("/redo", "") => {
                let mut rewind = SessionRewind::new(self.session()?);
                rewind.redo = word == "/redo";
                rewind.files = Some(argument != "conversation");
                rewind.conversation = Some(argument != "files");
                session::rewind(client, rewind, self.json).await?;
            }
            ("/undo" | "/redo", _) => {
                return Err(Failure::Usage(
                    "write /undo, /undo files, /undo conversation or /redo".into(),
                ));
            }
            ("/approval", mode) => self.approval(client, mode).await?,
            ("/model", "") => {
                terminal::note(self.model(client).await?.map_or("none yet".into(), String::from))
            }
            ("/model", id) => {
                self.options.model = Some(
                    ModelId::or_alias(id).map_err(|error| Failure::Usage(format!("{error}")))?,
                )
            }
            ("/models", _) => models::run(self.home, ModelsArgs { only }, self.json).await?,
            ("/session", "") => terminal::note(self.session()?),
            ("/session", id) => self.switch_to(client, id).await?,
            ("/sessions", _) => {
                let args = ListArgs { here: true, parent: None, words: Vec::from_iter(only) };
                session::list(client, args, self.json).await?;
            }
            ("/new", _) => {
                self.options.model = self.model(client).await?;
                self.options.session = None;
            }
            ("/compact", _) => {
                session::compact(client, self.session()?, self.options.model.clone(), self.json)
                    .await?
            }
            ("/help", _) => {
                let others = others(client).await?;
                let others = others.iter().map(|(name, it)| (&**name, &*it.description));
                for (name, what) in COMMANDS.into_iter().chain(others) {
                    terminal::note(format!("{name:10} {}", terminal::one_line(what, 100)));
                }
                terminal::note(KEYS);
            }
            _ => self.other_command(client, word, argument).await?,
        }
        Ok(())
    }

    async fn approval(&mut self, client: &Client, mode: &str) -> Result<(), Failure> {
        let unknown = |_| Failure::Usage("the mode is ask, auto or read_only".into());
        let wanted = (!mode.is_empty())
            .then(|| ApprovalMode::from_str(mode, true))
            .transpose()
            .map_err(unknown)?;
        let mut update = SessionUpdate::new(self.open_session(client).await?.id);
        update.approval = wanted.map(Into::into);
        let info = client.call(&update).await?;
        // The session has it now, and a new one starts as usual.
        self.options.approval.take_if(|_| wanted.is_some());
        terminal::note(format!(
            "approval is {}",
            self.options.approval.map_or(info.approval, Into::into)
        ));
        Ok(())
    }

    async fn switch_to(&mut self, client: &Client, id: &str) -> Result<(), Failure> {
        let info = session::info(client, id).await?;
        resume::confirm_folder(&info, self.json || !self.input.is_typed()).await?;
        self.options.session = Some(info.session_id.clone());
        self.options.model = info.model.clone();
        if self.input.is_typed() {
            resume::recap(client, &info, &self.options).await?;
        }
        Ok(())
    }

    async fn other_command(
        &mut self,
        client: &Client,
        word: &str,
        argument: &str,
    ) -> Result<(), Failure> {
        let others = others(client).await?;
        let found = others.iter().find(|(name, _)| name == word);
        let Some((_, command)) = found.filter(|(_, command)| !command.prompt) else {
            // An MCP server's prompt is not listed until the server has run.
            if let Some(mut expand) = CommandExpand::of_line(&format!("{word} {argument}")) {
                expand.cwd = std::env::current_dir().ok();
                // Its text is a stranger's, so an `@` in it names no file.
                if let Some(prompt) = client.call(&expand).await?.prompt {
                    return Box::pin(self.send(client, prompt.into())).await;
                }
            }
            let names = COMMANDS
                .iter()
                .map(|(name, _)| *name)
                .chain(others.iter().map(|(name, _)| &**name));
            let nearest = text::nearest(word, names).unwrap_or_default();
            return Err(Failure::Usage(format!(
                "there is no such command; the nearest is {nearest}"
            )));
        };
        if let Some(extension) = &command.extension {
            let mut invoke = ExtensionInvoke::new(extension, &command.name);
            invoke.args = shlex::split(argument)
                .unwrap_or_else(|| argument.split_whitespace().map(Into::into).collect());
            invoke.cwd = std::env::current_dir().ok();
            return ext::print_invoked(client.call(&invoke).await?, self.json);
        }
        if self.options.plan {
            return Err(Failure::Usage(
                "a workflow could change things; leave plan mode with /plan first".into(),
            ));
        }
        let session = self.open_session(client).await?;
        let mut start = WorkflowStart::new(&session.id, &command.name);
        start.input = (!argument.is_empty()).then(|| argument.into());
        start.model = self.options.model.clone();
        start.approval = self.options.approval.map(Into::into);
        start.env = Some(Environment::current());
        let started =
            StartedTurn::start(client, &start, &session, Transcript::for_a_chat(self.json)).await?;
        transcript::outcome(self.follow(started).await?)
    }

    fn session(&self) -> Result<String, Failure> {
        let missing = || Failure::Usage("there is no session until you have said something".into());
        self.options.session.clone().ok_or_else(missing)
    }

    /// Creates one if there is none yet.
    async fn open_session(&mut self, client: &Client) -> Result<TurnSession, Failure> {
        let session =
            turn::prepare(client, self.options.clone(), &mut TurnStart::default()).await?;
        self.options.session = Some(session.id.clone());
        Ok(session)
    }

    /// The model that the next turn would use: the one chosen here, or else the session's.
    async fn model(&self, client: &Client) -> Result<Option<ModelId>, Failure> {
        match (&self.options.model, &self.options.session) {
            (None, Some(id)) => Ok(session::info(client, id).await?.model),
            (model, _) => Ok(model.clone()),
        }
    }
}

/// Each with what is typed for it: its name, or if that is taken, `/OWNER:NAME`.
async fn others(client: &Client) -> Result<Vec<(String, CommandInfo)>, Failure> {
    let mut named = Vec::<(String, CommandInfo)>::new();
    let mut list = CommandList::default();
    list.cwd = std::env::current_dir().ok();
    for command in client.call(&list).await?.commands {
        let mut name = format!("/{}", command.name);
        if COMMANDS.iter().any(|(own, _)| *own == name)
            || named.iter().any(|(other, _)| *other == name)
        {
            let own = if command.prompt { "user" } else { "workflow" };
            name = format!("/{}:{}", command.extension.as_deref().unwrap_or(own), command.name);
        }
        named.push((terminal::one_line(&name, 80), command));
    }
    Ok(named)
}
