use std::{collections::HashSet, sync::Arc};

use turnhouse_protocol::{BlockKind, Content, EventKind, Message, ModelId};

/// What a model is shown of a session.
#[derive(Default)]
pub struct History {
    /// Each with the model that wrote it.
    messages: Vec<(Arc<Message>, Option<ModelId>)>,
    /// What hooks added to the system prompt.
    pub(crate) injected: Option<String>,
    /// What the user has allowed for the whole session.
    pub(crate) allowed: HashSet<String>,
}

impl History {
    pub fn observe(&mut self, event: EventKind) {
        match event {
            EventKind::Message { message, model, .. } => {
                self.messages.push((Arc::new(message), model))
            }
            EventKind::Injected { text, .. } => self.injected = Some(text),
            EventKind::ApprovalAnswered { covers, .. } => self.allowed.extend(covers),
            _ => {}
        }
    }

    /// The messages as `model` may see them: `provider_data` goes back only to its own provider.
    pub fn for_model(&self, model: Option<&ModelId>) -> Vec<Arc<Message>> {
        let provider = |model: &ModelId| (model.plugin().to_owned(), model.provider().to_owned());
        let shown = |(message, author): &(Arc<Message>, Option<ModelId>)| {
            let mut message = message.clone();
            if message.content.blocks().iter().any(|block| block.provider_data.is_some())
                && author.as_ref().map(provider) != model.map(provider)
                && let Content::Blocks(blocks) = &mut Arc::make_mut(&mut message).content
            {
                blocks.iter_mut().for_each(|block| block.provider_data = None);
            }
            message
        };
        self.messages.iter().map(shown).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }
}

pub(crate) fn has_images(content: &Content) -> bool {
    content.blocks().iter().any(|block| match &block.kind {
        BlockKind::ToolResult { content, .. } => has_images(content),
        kind => matches!(kind, BlockKind::Image { .. }),
    })
}
