//! Tool calls, as an editor draws them: a title, a kind, the files, and the output or the change.

use std::{path::Path, time::UNIX_EPOCH};

use agent_client_protocol_schema::v1::{
    Diff, SessionUpdate, ToolCall, ToolCallContent, ToolCallLocation, ToolCallStatus,
    ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};
use serde_json::{Map, Value};
use turnhouse_client::display;
use turnhouse_protocol::{ApprovalRequest, Content};

use crate::{content, diff};

const TITLE_CHARS: usize = 120;

/// The id under which the editor knows a call. It includes the turn's, since a provider may use a
/// call's id again in another turn, and an editor would take the two calls for one.
pub(crate) fn id(turn_id: &str, call_id: &str) -> String {
    format!("{turn_id}/{call_id}")
}

/// For something of the bridge's own that is shown as a call.
pub(crate) fn own_id(what: &str) -> String {
    format!("{what}/{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos())
}

/// A call that the model has made, before it is approved or run.
pub(crate) fn requested(id: &str, name: &str, input: &Map<String, Value>, cwd: &Path) -> ToolCall {
    let kind = match name {
        "read" => ToolKind::Read,
        "list" | "search" | "recall" => ToolKind::Search,
        "write" | "edit" => ToolKind::Edit,
        "delete" => ToolKind::Delete,
        "shell" | "process" | "command" | "code" => ToolKind::Execute,
        "agent" | "workflow" => ToolKind::Think,
        _ => ToolKind::Other,
    };
    // Only a built-in tool's `path` is known to name a file.
    let path = input.get("path").and_then(Value::as_str).filter(|_| kind != ToolKind::Other);
    let line: Option<u32> =
        input.get("offset").and_then(Value::as_u64).and_then(|line| line.try_into().ok());
    let location = path.map(|path| ToolCallLocation::new(cwd.join(path)).line(line));
    let title =
        display::one_line(&format!("{name} {}", display::input_summary(input)), TITLE_CHARS);
    ToolCall::new(id.to_owned(), title)
        .kind(kind)
        .locations(Vec::from_iter(location))
        .raw_input(Value::from(input.clone()))
}

/// A call that awaits approval, as it would run. A title is cut short, so all that the user is to
/// approve is in the content.
pub(crate) fn proposed(id: &str, request: &ApprovalRequest, cwd: &Path) -> ToolCall {
    let mut call = requested(id, &request.name, &request.input, cwd);
    if let Some(path) = &request.path {
        call.locations = vec![ToolCallLocation::new(cwd.join(path))];
    }
    let field = |key| request.input.get(key).and_then(Value::as_str);
    let path = call.locations.first().map(|location| location.path.clone());
    let whole = |text: &str| verbatim(&display::reveal(text));
    let previewed = path.as_ref().zip(request.diff.as_ref()).map(|(path, diff)| diffs(path, diff));
    let change = match (request.name.as_str(), path) {
        ("edit", Some(path)) => field("new")
            .map(|new| Diff::new(path, new).old_text(field("old").map(str::to_owned)).into()),
        ("write", Some(path)) => field("content").map(|new| Diff::new(path, new).into()),
        ("shell", _) => field("command").map(whole),
        _ => None,
    };
    let remarks = [
        request.child_session_id.as_ref().map(|id| format!("The agent {id} asks for this.")),
        request.replaces_bytes.map(|bytes| format!("It replaces a file of {bytes} bytes.")),
        request.reason.as_ref().map(|reason| format!("Asked by {reason}")),
        (request.name == "edit" && request.input.get("all") == Some(&true.into()))
            .then(|| "Every match in the file is replaced.".to_owned()),
    ];
    call.content = remarks.into_iter().flatten().map(|remark| whole(&remark)).collect();
    let input = Value::from(request.input.clone());
    let as_asked = || vec![change.unwrap_or_else(|| whole(&format!("{input:#}")))];
    call.content.extend(previewed.filter(|diffs| !diffs.is_empty()).unwrap_or_else(as_asked));
    call
}

/// One for each hunk of a unified diff.
pub(crate) fn diffs(path: &Path, unified: &str) -> Vec<ToolCallContent> {
    diffs_of(path, diff::hunks(unified))
}

fn diffs_of(path: &Path, hunks: Vec<diff::Hunk>) -> Vec<ToolCallContent> {
    hunks.into_iter().map(|hunk| Diff::new(path, hunk.new).old_text(hunk.old).into()).collect()
}

pub(crate) fn status(id: &str, status: ToolCallStatus) -> SessionUpdate {
    update(id, ToolCallUpdateFields::new().status(status))
}

pub(crate) fn progress(id: &str, message: &str) -> SessionUpdate {
    update(id, ToolCallUpdateFields::new().content(vec![verbatim(message)]))
}

/// A call's result: the diff, if it changed a file, and otherwise its output.
pub(crate) fn finished(
    id: &str,
    output: Content,
    is_error: bool,
    display: Option<Value>,
    cwd: &Path,
) -> SessionUpdate {
    let status = if is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
    let fields = ToolCallUpdateFields::new().status(status);
    let display = display.unwrap_or_default();
    let hunks = diff::hunks(display["diff"].as_str().unwrap_or_default());
    if let Some(path) = display["path"].as_str().filter(|_| !hunks.is_empty()) {
        let path = cwd.join(path);
        let places = hunks.iter().map(|hunk| ToolCallLocation::new(&path).line(hunk.line));
        let fields = fields.locations(Vec::from_iter(places));
        return update(id, fields.content(diffs_of(&path, hunks)));
    }
    let shown = output.into_blocks().into_iter().filter_map(|block| match block.as_text() {
        Some(text) => Some(verbatim(text)),
        None => content::for_editor(block).map(Into::into),
    });
    update(id, fields.content(Vec::from_iter(shown)))
}

fn update(id: &str, fields: ToolCallUpdateFields) -> SessionUpdate {
    SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id.to_owned(), fields))
}

/// Editors read text as Markdown, so it goes in a fence that nothing in it can close.
pub(crate) fn verbatim(text: &str) -> ToolCallContent {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end_matches('\n')).into()
}
