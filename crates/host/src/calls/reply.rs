//! Checks on a provider's reply.

use serde_json::value::RawValue;
use turnhouse_protocol::{Block, BlockKind, extension::Reply};

use crate::{
    depth::json_nests_too_deep,
    error::{Fault, HostError},
    extension::connection::Connection,
};

const MAX_CALL_NAME_BYTES: usize = 256;

/// Parses a reply strictly, because what passes is stored for good and sent again in every later
/// round.
pub(super) fn read_reply(
    connection: &Connection,
    result: &RawValue,
    max_bytes: u64,
) -> Result<Reply, HostError> {
    let refuse = |fault| Err(connection.extension.fault(fault, None));
    if result.get().len() as u64 > max_bytes {
        return refuse(Fault::Flood(max_bytes));
    }
    if json_nests_too_deep(result) {
        return refuse(Fault::BadReply("is nested too deeply"));
    }
    let reply: Reply = connection.parse(result)?;
    if reply.content.iter().all(is_sound) {
        Ok(reply)
    } else {
        refuse(Fault::BadReply("has a malformed block, such as a tool call with no id or name"))
    }
}

/// Whether a block may be part of a reply. One that lacks a field of its type is parsed as `Other`,
/// so that is refused if it claims a known type.
pub fn is_sound(block: &Block) -> bool {
    let is_name = |name: &str| !name.trim().is_empty() && name.len() <= MAX_CALL_NAME_BYTES;
    match &block.kind {
        BlockKind::ToolUse(call) => is_name(&call.id) && is_name(&call.name),
        BlockKind::ToolResult { .. } => false,
        BlockKind::Other(block) => block
            .get("type")
            .and_then(|kind| kind.as_str())
            .is_some_and(|kind| !["text", "tool_use", "tool_result"].contains(&kind)),
        _ => true,
    }
}
