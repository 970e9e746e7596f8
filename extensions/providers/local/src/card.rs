//! What a model's small files say of it: all that can be known without its weights.

use serde::Deserialize;
use turnhouse_sdk::protocol::extension::ModelSpec;

use crate::{
    chat::Template,
    fault::Fault,
    folder::{CHAT_TEMPLATE, CONFIG, Folder, GENERATION_CONFIG, SPECIAL_TOKENS, TOKENIZER_CONFIG},
    llama::Config,
    sampler::Sampling,
};

/// In the order to fetch them: the two that [`Folder::has_card`] looks for come last.
pub(crate) const CARD_FILES: [&str; 5] =
    [CHAT_TEMPLATE, GENERATION_CONFIG, SPECIAL_TOKENS, TOKENIZER_CONFIG, CONFIG];

pub(crate) struct Card {
    pub(crate) config: Config,
    pub(crate) template: Template,
    pub(crate) sampling: Sampling,
    /// The tokens that end a reply. Publishers list them in three files, and often not in all.
    pub(crate) end_tokens: Vec<u32>,
}

#[derive(Default, Deserialize)]
struct Generation {
    eos_token_id: Option<TokenIds>,
    #[serde(flatten)]
    sampling: Sampling,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum TokenIds {
    One(u32),
    Many(Vec<u32>),
}

impl Card {
    pub(crate) fn read(folder: &Folder) -> Result<Self, Fault> {
        let config = Config::read(folder)?;
        let fallback: Generation = folder.required_json(CONFIG)?;
        let generation: Generation = folder.json(GENERATION_CONFIG)?.unwrap_or_default();
        let end_tokens = [generation.eos_token_id, fallback.eos_token_id]
            .into_iter()
            .flatten()
            .flat_map(|ids| match ids {
                TokenIds::One(id) => vec![id],
                TokenIds::Many(ids) => ids,
            })
            .collect();
        let template = Template::read(folder)?;
        Ok(Self { config, template, sampling: generation.sampling, end_tokens })
    }

    pub(crate) fn spec(&self, id: String) -> ModelSpec {
        let mut spec = ModelSpec::new(id);
        spec.context_window = Some(self.config.window() as u64);
        spec.capabilities.tool_use = self.template.takes_tools();
        spec.capabilities.images = Some(false);
        spec
    }
}
