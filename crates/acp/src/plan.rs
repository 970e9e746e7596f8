//! Asking the user, in the editor, whether a plan is to be carried out.

use agent_client_protocol_schema::v1::{
    PermissionOption, PermissionOptionKind, SessionUpdate, ToolCall, ToolCallStatus, ToolKind,
};
use tokio_util::sync::CancellationToken;

use crate::{calls, editor::Editor};

/// Each is the id of a mode, with its option's label.
const CHOICES: [(&str, &str, PermissionOptionKind); 3] = [
    ("ask", "Go ahead, and ask before each change", PermissionOptionKind::AllowOnce),
    ("auto", "Go ahead without asking", PermissionOptionKind::AllowAlways),
    ("plan", "No, keep planning", PermissionOptionKind::RejectOnce),
];

/// Gives the mode in which to carry it out.
pub(crate) async fn ask(editor: &Editor, cancel: &CancellationToken) -> Option<&'static str> {
    let id = calls::own_id("plan");
    let call = ToolCall::new(id.clone(), "Carry out the plan").kind(ToolKind::SwitchMode);
    editor.show([SessionUpdate::ToolCall(call.clone())]).await;
    let options = CHOICES.map(|(mode, label, kind)| PermissionOption::new(mode, label, kind));
    let chosen = editor.choose(call.into(), options.into(), cancel).await;
    let mode =
        CHOICES[..2].iter().map(|(mode, ..)| *mode).find(|mode| chosen.as_deref() == Some(mode));
    let status = if mode.is_some() { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
    editor.show([calls::status(&id, status)]).await;
    mode
}
