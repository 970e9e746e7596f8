//! The hooks that see a request before it leaves for a model.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use turnhouse_protocol::{
    Block, BlockKind, Content, Message, ModelId, Role,
    extension::{HookAction, HookKind, ProviderRequest},
};

use super::{
    compose::OutputChain,
    original::OtherTexts,
    subscriber::{Subscriber, Subscriptions, new_event},
};
use crate::{
    error::{Fault, HostError},
    supervisor::scope::Scope,
};

/// Past this, all that the guards have said is forgotten, and they are asked again.
const MAX_REMEMBERED_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 64;

/// Stands for one text, on its way to one model in one session, past one set of guards.
type Key = [u8; 32];
/// What takes a text's place. None if it goes as it is.
type Replacement = Option<Arc<str>>;
/// Is given each text with the name of its part, and gives what is to take its place.
type Rewrite<'a> = dyn FnMut(&'static str, &str) -> Replacement + 'a;

/// Puts each text of a request before the guards, and fails closed.
///
/// A request has the whole history, so it remembers what they made of each text, and shows them only what is
/// new. The newest message counts as new each time, so that no request leaves without their say.
pub(crate) struct RequestGuards {
    subscriptions: Subscriptions,
    verdicts: Mutex<Verdicts>,
}

#[derive(Default)]
struct Verdicts {
    by_key: HashMap<Key, Replacement>,
    /// About how much memory they take.
    bytes: usize,
}

impl RequestGuards {
    pub(crate) fn new(subscriptions: Subscriptions) -> Self {
        Self { subscriptions, verdicts: Mutex::default() }
    }

    /// A guard with new files or a new config may judge otherwise.
    pub(crate) fn forget(&self) {
        *self.verdicts.lock() = Default::default();
    }

    /// Redacts the request as the guards say. The history that it shares its messages with stays as it is.
    pub(crate) async fn filter(
        &self,
        model: &ModelId,
        request: &mut ProviderRequest,
        scope: Scope<'_>,
    ) -> Result<(), HostError> {
        let guards = self.subscriptions.to(HookKind::BeforeRequest, scope)?;
        if guards.is_empty() {
            return Ok(());
        }
        let grants =
            Vec::from_iter(guards.iter().map(|guard| (&guard.id, &guard.grant.granted_at)));
        let context = Sha256::new_with_prefix(json!([scope.session_id, model, grants]).to_string());
        let key_of = |part: &str, text: &str| -> Key {
            context
                .clone()
                .chain_update(part)
                .chain_update([0])
                .chain_update(text)
                .finalize()
                .into()
        };

        let mut known = HashMap::new();
        let others = OtherTexts::of(request);
        for (key, part, text) in self.new_texts(request, &others, &key_of, &mut known) {
            let replacement = ask(&guards, model, part, text, scope).await?;
            // An optional guard that gave no answer has to see the text again.
            if !guards.iter().any(Subscriber::was_passed_over) {
                self.remember(key, replacement.clone());
            }
            known.insert(key, replacement);
        }
        let is_redacted = known.values().any(Option::is_some);
        let redact: &mut Rewrite<'_> = &mut |part, text| known.get(&key_of(part, text)).cloned()?;
        others.withhold(request, is_redacted, |text| redact("other", text).is_some());
        if !is_redacted {
            return Ok(());
        }
        if let Some(new) = request.system_prompt.as_ref().and_then(|text| redact("system", text)) {
            request.system_prompt = Some(new.to_string());
            // The schema is in the system prompt too, and may be what was changed.
            if request.output_schema.take().is_some()
                && let Some(controls) = &mut request.controls
            {
                controls
                    .untranslated
                    .extend(controls.response_format.take().map(|_| "response_format".into()));
            }
        }
        for message in &mut request.messages {
            if let Some(content) = rewritten(&message.content, part_of(message), redact) {
                *message = Message::new(message.role, content).into();
            }
        }
        Ok(())
    }

    /// Gives the texts that the guards have to see, each once, and adds the verdicts on the others to `known`.
    fn new_texts(
        &self,
        request: &ProviderRequest,
        others: &OtherTexts,
        key_of: &dyn Fn(&str, &str) -> Key,
        known: &mut HashMap<Key, Replacement>,
    ) -> Vec<(Key, &'static str, String)> {
        let (mut new, mut listed) = (Vec::new(), HashSet::new());
        let mut sort = |part, text: &str, is_newest: bool| {
            let key = key_of(part, text);
            let remembered = self.verdicts.lock().by_key.get(&key).filter(|_| !is_newest).cloned();
            match remembered {
                Some(replacement) => drop(known.insert(key, replacement)),
                None if listed.insert(key) => new.push((key, part, text.to_owned())),
                None => {}
            }
            None
        };
        request.system_prompt.iter().for_each(|text| drop(sort("system", text, false)));
        for (at, message) in request.messages.iter().enumerate() {
            let is_newest = at + 1 == request.messages.len();
            rewritten(&message.content, part_of(message), &mut |part, text| {
                sort(part, text, is_newest)
            });
        }
        others.iter().for_each(|text| drop(sort("other", text, false)));
        if new.is_empty() {
            new.push((key_of("user", ""), "user", String::new()));
        }
        new
    }

    fn remember(&self, key: Key, replacement: Replacement) {
        let mut verdicts = self.verdicts.lock();
        if verdicts.bytes > MAX_REMEMBERED_BYTES {
            *verdicts = Verdicts::default();
        }
        verdicts.bytes += ENTRY_BYTES + replacement.as_ref().map_or(0, |text| text.len());
        verdicts.by_key.insert(key, replacement);
    }
}

async fn ask(
    guards: &[Subscriber<'_>],
    model: &ModelId,
    part: &str,
    text: String,
    scope: Scope<'_>,
) -> Result<Replacement, HostError> {
    let mut event = new_event(HookKind::BeforeRequest, scope);
    event.data = Some(json!({"model": model, "part": part}));
    let mut chain = OutputChain::of_whole(guards.len(), text);
    while let Some(position) = chain.next_guard() {
        let guard = &guards[position];
        let id = || guard.id.clone();
        let unguarded =
            |source: HostError| HostError::Unguarded { id: id(), source: source.into() };
        event.message = Some(chain.text().to_owned());
        match guard.consult(&event).await.map_err(unguarded)? {
            HookAction::Block { reason } => return Err(HostError::Blocked { id: id(), reason }),
            HookAction::Replace { output } if output != chain.text() => {
                (scope.notice)(
                    &guard.id,
                    format!("{} has changed part of what is sent to the model", guard.id),
                );
                let fault = Fault::BadReply("keeps changing what another hook makes of a text");
                let unsettled = |_| unguarded(HostError::Sidecar { id: id(), fault, detail: None });
                chain.apply(position, HookAction::Replace { output }).map_err(unsettled)?;
            }
            _ => {}
        }
    }
    Ok(chain.finish().map(Into::into))
}

fn part_of(message: &Message) -> &'static str {
    if message.role == Role::User { "user" } else { "assistant" }
}

/// The content with its texts rewritten. None if none has changed.
pub(super) fn rewritten(
    content: &Content,
    part: &'static str,
    rewrite: &mut Rewrite<'_>,
) -> Option<Content> {
    let Content::Blocks(blocks) = content else {
        return rewrite(part, &content.text()).map(|it| it.to_string().into());
    };
    let new = Vec::from_iter(blocks.iter().map(|block| rewritten_block(block, part, rewrite)));
    let has_changed = new.iter().any(Option::is_some);
    has_changed.then(|| {
        Vec::from_iter(
            new.into_iter().zip(blocks).map(|(new, old)| new.unwrap_or_else(|| old.clone())),
        )
        .into()
    })
}

/// A block that cannot be changed in part, such as a PDF or signed thinking, gives way to its new text.
fn rewritten_block(block: &Block, part: &'static str, rewrite: &mut Rewrite<'_>) -> Option<Block> {
    let text = match &block.kind {
        BlockKind::Text { text, .. } => rewrite(part, text),
        BlockKind::Thinking { thinking, .. } => rewrite("thinking", thinking),
        BlockKind::Image { source, .. } => rewrite("image", source.media_type()),
        BlockKind::Document(document) => {
            let texts = Vec::from_iter(
                [&document.title, &document.text].into_iter().flatten().map(String::as_str),
            );
            rewrite("document", &texts.join("\n"))
        }
        BlockKind::ToolResult { tool_use_id, content, is_error, .. } => {
            return Some(Block::tool_result(
                tool_use_id,
                rewritten(content, "tool_result", rewrite)?,
                *is_error,
            ));
        }
        BlockKind::ToolUse(call) => {
            let mut new = call.clone();
            new.input.values_mut().for_each(|value| rewrite_strings(value, rewrite));
            let mut block = (new.input != call.input).then(|| block.clone())?;
            block.kind = BlockKind::ToolUse(new);
            return Some(block);
        }
        _ => rewrite("other", &json!(block).to_string()),
    };
    text.map(|text| Block::text(&*text))
}

fn rewrite_strings(value: &mut Value, rewrite: &mut Rewrite<'_>) {
    match value {
        Value::String(text) => {
            if let Some(new) = rewrite("tool_input", text) {
                *text = new.to_string();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite_strings(item, rewrite)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|item| rewrite_strings(item, rewrite))
        }
        _ => {}
    }
}
