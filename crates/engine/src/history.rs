use std::sync::Arc;

use turnhouse_protocol::{Content, EventKind, Message, ModelId};

/// A session's messages, each with the model that wrote it.
#[derive(Default)]
pub struct History(Vec<(Arc<Message>, Option<ModelId>)>);

impl History {
    /// Keeps the event if it is a message.
    pub fn observe(&mut self, event: EventKind) {
        if let EventKind::Message { message, model, .. } = event {
            self.0.push((Arc::new(message), model));
        }
    }

    /// The messages as `model` may see them: `provider_data` goes back only to its own provider.
    pub(crate) fn for_model(&self, model: &ModelId) -> Vec<Arc<Message>> {
        let is_ours = |author: &ModelId| {
            (author.plugin(), author.provider()) == (model.plugin(), model.provider())
        };
        let shown = |(message, author): &(Arc<Message>, Option<ModelId>)| {
            let mut message = message.clone();
            if !author.as_ref().is_some_and(is_ours)
                && message.content.blocks().iter().any(|block| block.provider_data.is_some())
                && let Content::Blocks(blocks) = &mut Arc::make_mut(&mut message).content
            {
                blocks.iter_mut().for_each(|block| block.provider_data = None);
            }
            message
        };
        self.0.iter().map(shown).collect()
    }
}
