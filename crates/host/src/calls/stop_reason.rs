//! What a reply's `stop_reason` means for the reply.

use turnhouse_protocol::{
    BlockKind, Content,
    extension::{ErrorData, ErrorKind, Reply, StopReason},
};

use crate::error::Fault;

/// Returns a fault and its detail if the reply must be discarded, and then takes its tool calls
/// out, so that nobody can run them. A reply that has content but an unknown reason only gets a
/// notice.
pub(super) fn judge(reply: &mut Reply) -> Option<(Fault, String)> {
    let of_kind = |kind| {
        let mut data = ErrorData::default();
        data.kind = kind;
        Box::new(data)
    };
    let word = reply.stop_reason.clone().unwrap_or_default();
    let fault = match StopReason::of(Some(&word)) {
        StopReason::Complete | StopReason::Cut => return None,
        StopReason::Refusal => Fault::Reported(of_kind(ErrorKind::Refused)),
        StopReason::Error => Fault::Abandoned(of_kind(ErrorKind::Unavailable)),
        _ if is_empty(reply) => Fault::BadReply("is empty, and ended for an unknown reason"),
        _ => {
            let notice = format!("the reply may be incomplete: it ended for the reason `{word}`");
            reply.notices.push(notice);
            return None;
        }
    };
    reply.content.retain(|block| !matches!(block.kind, BlockKind::ToolUse(_)));
    let said = Content::from(reply.content.clone()).text();
    let detail = match reply.stop_detail.take() {
        Some(detail) => detail,
        None if said.trim().is_empty() => format!("the reply ended for the reason `{word}`"),
        None => format!("the reply ended for the reason `{word}`, after: {said}"),
    };
    Some((fault, detail))
}

fn is_empty(reply: &Reply) -> bool {
    reply.content.iter().all(|block| match &block.kind {
        BlockKind::Text { text, .. } => text.trim().is_empty(),
        kind => !matches!(kind, BlockKind::ToolUse(_)),
    })
}
