//! The slash commands that the bridge answers itself.

use std::path::Path;

use agent_client_protocol_schema::v1 as acp;
use turnhouse_client::{Client, Error as ClientError, display};
use turnhouse_protocol::{
    Content,
    api::{Environment, SessionDiff, SessionRewind},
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

/// They are offered once a turn has changed a file.
pub(crate) fn offer() -> acp::SessionUpdate {
    let commands =
        COMMANDS.map(|(name, description)| acp::AvailableCommand::new(name, description));
    acp::SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(commands.into()))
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
        lines.extend(lines.is_empty().then(|| "no file has changed".to_owned()));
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
