//! Checks on what a sidecar answers.

use serde::Serialize;
use serde_json::value::RawValue;
use turnhouse_protocol::{Block, BlockKind, extension::Reply};

use crate::{Fault, HostError, process::Process};

/// Below the parser's 128, so that what is accepted can still be read inside an event or a request.
const MAX_CONTENT_DEPTH: usize = 100;
const MAX_CALL_NAME_BYTES: usize = 256;

/// What passes here is stored for good, and sent again in every later round.
pub(crate) fn read_reply(
    process: &Process,
    result: &RawValue,
    max_bytes: u64,
) -> Result<Reply, HostError> {
    let refuse = |fault| Err(process.extension.fault(fault, None));
    if result.get().len() as u64 > max_bytes {
        return refuse(Fault::Flood(max_bytes));
    }
    if json_nests_too_deep(result) {
        return refuse(Fault::BadReply("is nested too deeply"));
    }
    let reply: Reply = process.parse(result)?;
    if reply.content.iter().all(is_sound) {
        Ok(reply)
    } else {
        refuse(Fault::BadReply("has a malformed block, such as a tool call with no id or name"))
    }
}

/// A block that lacks a field of its type is read as one of an unknown type.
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

/// Whether this could not be read back once it is inside an event or a request.
pub fn nests_too_deep(content: &(impl Serialize + ?Sized)) -> bool {
    serde_json::value::to_raw_value(content).is_ok_and(|json| json_nests_too_deep(&json))
}

pub(crate) fn json_nests_too_deep(json: &RawValue) -> bool {
    turnhouse_rpc::nests_deeper_than(json.get().as_bytes(), MAX_CONTENT_DEPTH)
}
