//! Slash commands: those that the bridge answers itself, and those that stand for a prompt.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1 as acp;
use turnhouse_client::{Client, Error as ClientError, display};
use turnhouse_protocol::{
    Block, Content,
    api::{CommandExpand, CommandInfo, CommandList, Environment, SessionDiff, SessionRewind},
};

use crate::{Error, calls, editor::Editor};

const MAX_LISTED: usize = 40;
const COMMANDS: [(&str, &str); 3] = [
    ("diff", "Show what the session has changed"),
    ("undo", "Take back the last turn, or with `files` or `conversation` only that part"),
    ("redo", "Take back the last undo"),
];

pub(crate) enum Command {
    Diff,
    Rewind(SessionRewind),
}

/// The bridge's own are offered once a turn has changed a file, or beside any `prompts`.
pub(crate) fn offer(prompts: Vec<CommandInfo>) -> acp::SessionUpdate {
    let mut all = Vec::from(
        COMMANDS.map(|(name, description)| acp::AvailableCommand::new(name, description)),
    );
    for command in prompts {
        let is_taken = all.iter().any(|other| other.name == command.name);
        let owner = command.extension.as_deref().unwrap_or("user");
        let name = if is_taken { format!("{owner}:{}", command.name) } else { command.name };
        all.push(acp::AvailableCommand::new(name, command.description));
    }
    acp::SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(all))
}

/// The commands that stand for a prompt.
pub(crate) async fn prompts(client: &Client, cwd: &Path) -> Vec<CommandInfo> {
    let mut list = CommandList::default();
    list.cwd = cwd.is_dir().then(|| cwd.to_owned());
    client
        .call(&list)
        .await
        .unwrap_or_default()
        .commands
        .into_iter()
        .filter(|it| it.prompt)
        .collect()
}

/// For a session that is being opened. The daemon is asked first, so the editor knows of the session by then.
pub(crate) async fn offer_prompts(client: Client, editor: Editor, cwd: PathBuf) {
    let prompts = prompts(&client, &cwd).await;
    editor.show((!prompts.is_empty()).then(|| offer(prompts))).await;
}

/// The prompt, with a slash command at its start replaced by what that stands for.
pub(crate) async fn expanded(
    client: &Client,
    prompt: Content,
    cwd: &Path,
) -> Result<Content, ClientError> {
    let mut blocks = prompt.clone().into_blocks();
    let Some(mut expand) = blocks.first().and_then(Block::as_text).and_then(CommandExpand::of_line)
    else {
        return Ok(prompt);
    };
    expand.cwd = cwd.is_dir().then(|| cwd.to_owned());
    let Some(text) = client.call(&expand).await?.prompt else { return Ok(prompt) };
    blocks[0] = Block::text(text);
    Ok(blocks.into())
}

impl Command {
    /// None for any other prompt.
    pub(crate) fn of(prompt: &Content) -> Option<Self> {
        let text = prompt.text();
        let mut rewind = SessionRewind::default();
        match Vec::from_iter(text.split_whitespace().take(3))[..] {
            ["/diff"] => return Some(Self::Diff),
            ["/undo"] => {}
            ["/undo", "files"] => rewind.conversation = Some(false),
            ["/undo", "conversation"] => rewind.files = Some(false),
            ["/redo"] => rewind.redo = true,
            _ => return None,
        }
        Some(Self::Rewind(rewind))
    }

    /// Its outcome is shown as a tool call's is.
    pub(crate) async fn run(
        self,
        client: &Client,
        editor: &Editor,
        cwd: &Path,
    ) -> Result<acp::PromptResponse, Error> {
        let title = if let Self::Diff = self { "Changes" } else { "Undo" };
        let (status, content) = match self.outcome(client, editor.session_id.to_string(), cwd).await
        {
            Ok(content) => (acp::ToolCallStatus::Completed, content),
            Err(ClientError::Refused { message, .. }) => {
                (acp::ToolCallStatus::Failed, vec![calls::verbatim(&message)])
            }
            Err(error) => return Err(error.into()),
        };
        let call = acp::ToolCall::new(calls::own_id(title), title).kind(acp::ToolKind::Edit);
        editor.show([acp::SessionUpdate::ToolCall(call.status(status).content(content))]).await;
        Ok(acp::PromptResponse::new(acp::StopReason::EndTurn))
    }

    async fn outcome(
        self,
        client: &Client,
        session_id: String,
        cwd: &Path,
    ) -> Result<Vec<acp::ToolCallContent>, ClientError> {
        let env = Some(Environment::current());
        if let Self::Rewind(mut rewind) = self {
            rewind.session_id = session_id;
            rewind.env = env;
            let lines = display::rewind(&client.call(&rewind).await?.rewind, MAX_LISTED);
            return Ok(vec![calls::verbatim(&lines.join("\n"))]);
        }
        let mut diff = SessionDiff::new(session_id);
        diff.env = env;
        let changes = client.call(&diff).await?;
        let mut lines =
            Vec::from_iter(changes.files.iter().map(|it| format!("{} {}", it.change, it.path)));
        if lines.is_empty() {
            lines.push("no file has changed".to_owned());
        }
        lines.extend(display::caveats(
            "not covered",
            &changes.uncovered,
            &changes.notes,
            MAX_LISTED,
        ));
        let diffs = changes
            .files
            .iter()
            .flat_map(|it| calls::diffs(&cwd.join(&it.path), it.diff.as_deref().unwrap_or("")));
        Ok([calls::verbatim(&lines.join("\n"))].into_iter().chain(diffs).collect())
    }
}
