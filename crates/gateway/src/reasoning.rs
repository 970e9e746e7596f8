//! Keeps a reply's reasoning until its tool calls have been answered.
//!
//! A provider wants its signed or encrypted reasoning back in the next request, and a caller that
//! speaks another API has nowhere to keep that. So it waits here, in memory only.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use turnhouse_protocol::{Block, BlockKind, Content, api::ModelStream};

/// Past this, the oldest replies are forgotten. A provider then goes on without their reasoning.
const MAX_BYTES: usize = 32 << 20;

/// Stands for one reply: who asked which model, how the conversation began, and its calls.
type Key = [u8; 32];

#[derive(Clone, Default)]
pub(crate) struct ReasoningCache(Arc<Mutex<Replies>>);

#[derive(Default)]
struct Replies {
    by_key: HashMap<Key, Content>,
    /// Oldest first, with their sizes.
    order: VecDeque<(Key, usize)>,
    bytes: usize,
}

/// Where the reply to one request is to be kept.
pub(crate) struct Memo {
    cache: ReasoningCache,
    /// Has been fed the caller, the model and the first message.
    context: Sha256,
}

impl ReasoningCache {
    /// Gives each reply in the call's history its reasoning back.
    pub(crate) fn restore(&self, call: &mut ModelStream) -> Memo {
        let mut context = Sha256::new_with_prefix(json!([call.token, call.model]).to_string());
        let opening = call.messages.first().map(|message| message.content.text());
        context.update(opening.unwrap_or_default());
        for message in &mut call.messages {
            let Some(key) = key_of(&context, &message.content) else { continue };
            if let Some(kept) = self.0.lock().by_key.get(&key) {
                message.content = merged(kept, &message.content).into();
            }
        }
        Memo { cache: self.clone(), context }
    }
}

impl Memo {
    pub(crate) fn keep(&self, reply: &[Block]) {
        let is_plain = |block: &Block| {
            matches!(block.kind, BlockKind::Text { .. } | BlockKind::ToolUse(_))
                && block.provider_data.is_none()
        };
        if reply.iter().all(is_plain) {
            return;
        }
        let reply = Content::from(reply.to_vec());
        let Some(key) = key_of(&self.context, &reply) else { return };
        let size = json!(reply).to_string().len();
        let replies = &mut *self.cache.0.lock();
        replies.by_key.insert(key, reply);
        replies.order.push_back((key, size));
        replies.bytes += size;
        while replies.bytes > MAX_BYTES
            && let Some((oldest, size)) = replies.order.pop_front()
        {
            replies.by_key.remove(&oldest);
            replies.bytes -= size;
        }
    }
}

/// None for a message with no calls.
fn key_of(context: &Sha256, content: &Content) -> Option<Key> {
    let calls = Vec::from_iter(content.tool_uses().map(|call| (&call.id, &call.name)));
    (!calls.is_empty())
        .then(|| context.clone().chain_update(json!(calls).to_string()).finalize().into())
}

/// The reply as it was kept, but with the text, the inputs and the cache marks that the caller has
/// sent, since it may have changed those.
fn merged(kept: &Content, sent: &Content) -> Vec<Block> {
    let is_call = |block: &Block| matches!(block.kind, BlockKind::ToolUse(_));
    let mut blocks = kept.blocks().to_vec();
    let sent_calls = sent.blocks().iter().filter(|it| is_call(it));
    for (block, sent) in blocks.iter_mut().filter(|it| is_call(it)).zip(sent_calls) {
        block.kind = sent.kind.clone();
        block.provider_data = block.provider_data.take().or_else(|| sent.provider_data.clone());
    }
    if kept.text() != sent.text() {
        blocks.retain(|block| block.as_text().is_none());
        let at = blocks.iter().position(is_call).unwrap_or_default();
        blocks.splice(at..at, sent.blocks().iter().filter(|it| it.as_text().is_some()).cloned());
    }
    blocks
}
