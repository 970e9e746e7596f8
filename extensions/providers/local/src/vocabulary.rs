//! Text to tokens and back, with control tokens only where the chat template put them.

use tokenizers::{AddedToken, Model, OffsetType, PreTokenizer, Tokenizer};

use crate::{
    chat::CALL_MARKERS,
    fault::Fault,
    folder::{Folder, TOKENIZER},
};

/// A noncharacter, which Unicode reserves for such use. It breaks up the spelling of a control
/// token while those are looked for, and is taken out before the rest becomes tokens.
const BREAK: char = '\u{FDD0}';

pub(crate) struct Vocabulary {
    tokenizer: Tokenizer,
    controls: Vec<String>,
}

impl Vocabulary {
    pub(crate) fn read(folder: &Folder) -> Result<Self, Fault> {
        let tokenizer: Tokenizer = folder.required_json(TOKENIZER)?;
        // Tags such as `</tool_response>` are often added tokens that are not marked as special.
        let is_control =
            |token: &AddedToken| token.special || token.content.starts_with(['<', '[']);
        let added = tokenizer.get_added_tokens_decoder().into_values();
        let controls = added.filter(is_control).map(|token| token.content).collect();
        Ok(Self { tokenizer, controls })
    }

    pub(crate) fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    /// Marks text so that [`Self::encode`] finds no control token in it.
    pub(crate) fn quote(&self, text: &str) -> String {
        let starts = self.controls.iter().flat_map(|control| text.match_indices(control.as_str()));
        let mut starts: Vec<_> = starts.map(|(start, _)| start).collect();
        starts.sort_unstable();
        let mut quoted = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            quoted.push(character);
            if starts.binary_search(&at).is_ok() {
                quoted.push(BREAK);
            }
        }
        quoted
    }

    /// The steps of `Tokenizer::encode`, with the breaks removed in between. The template writes
    /// the start token, and a prompt is never padded or cut, so those steps are left out.
    pub(crate) fn encode(&self, prompt: &str) -> Result<Vec<u32>, Fault> {
        let Self { tokenizer, .. } = self;
        let added = tokenizer.get_added_vocabulary();
        let mut pieces = added.extract_and_normalize(tokenizer.get_normalizer(), prompt);
        pieces.normalize(|piece| piece.replace(BREAK, ""))?;
        if let Some(pre_tokenizer) = tokenizer.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|piece| tokenizer.get_model().tokenize(piece.get()))?;
        Ok(pieces.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
    }

    /// Gives the text that each token of a reply completes, which is never part of a character.
    pub(crate) fn decoder(&self) -> impl FnMut(u32) -> String {
        let mut stream = self.tokenizer.decode_stream(false);
        move |id| {
            if self.is_hidden(id) {
                return String::new();
            }
            stream.step(id).map(Option::unwrap_or_default).unwrap_or_else(|_| {
                // Bytes that are not UTF-8 can spoil the stream's state, but not the whole reply.
                stream = self.tokenizer.decode_stream(false);
                format!("\u{FFFD}{}", stream.step(id).ok().flatten().unwrap_or_default())
            })
        }
    }

    fn is_hidden(&self, id: u32) -> bool {
        let added = self.tokenizer.get_added_vocabulary().get_added_tokens_decoder().get(&id);
        added.is_some_and(|token| token.special && !CALL_MARKERS.contains(&token.content.as_str()))
    }
}
