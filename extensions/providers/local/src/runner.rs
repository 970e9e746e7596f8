//! Keeps one model in memory, and runs one call at a time on it, away from the async runtime.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc};
use turnhouse_sdk::{
    Stream,
    protocol::{
        Usage,
        extension::{ProviderRequest, Reply},
    },
};

use crate::{
    card::ModelCard,
    chat::ReplyReader,
    error::LocalError,
    folder::{Folder, Stamp},
    llama::Llama,
    memory,
    sampler::{Sampler, is_looping},
    vocabulary::Vocabulary,
};

const DEFAULT_MAX_TOKENS: usize = 2048;
/// A prompt must leave this part of the window for the reply, unless `max_tokens` is less.
const REPLY_SHARE: usize = 16;
/// A prompt with more bytes than this for each token of the window is not worth tokenizing.
const MAX_BYTES_PER_TOKEN: usize = 64;
const QUEUED_DELTAS: usize = 64;

/// Owns the loaded model. Calls wait for its lock, in the order in which they came.
#[derive(Default)]
pub(crate) struct Runner(Arc<Mutex<Option<Loaded>>>);

/// The model that is in memory.
struct Loaded {
    stamp: Stamp,
    vocabulary: Vocabulary,
    llama: Llama,
}

/// The worker's end of a call. The other end closes when the call is canceled.
struct Caller(mpsc::Sender<String>);

impl Runner {
    pub(crate) async fn reply(
        &self,
        folder: Folder,
        request: ProviderRequest,
        stream: &Stream,
    ) -> Result<Reply, LocalError> {
        let mut slot = self.0.clone().lock_owned().await;
        let (sender, mut deltas) = mpsc::channel(QUEUED_DELTAS);
        let worker = tokio::task::spawn_blocking(move || {
            // From inside its pool, rayon shares out an operation without putting us to sleep.
            rayon::scope(|_| {
                let card = ModelCard::read(&folder)?;
                let caller = Caller(sender);
                load(&mut slot, &folder, &card, &caller)?.reply(&card, &request, &caller)
            })
        });
        while let Some(delta) = deltas.recv().await {
            stream.text(&delta).await;
        }
        worker.await?
    }
}

/// The model in `folder`, which is read unless it is the one in the slot and its files are
/// unchanged.
fn load<'a>(
    slot: &'a mut Option<Loaded>,
    folder: &Folder,
    card: &ModelCard,
    caller: &Caller,
) -> Result<&'a mut Loaded, LocalError> {
    let stamp = folder.stamp()?;
    // Another model is dropped here, before this one is read.
    if let Some(loaded) = slot.take().filter(|loaded| loaded.stamp == stamp) {
        return Ok(slot.insert(loaded));
    }
    memory::require(card.config.bytes_needed(0))?;
    let vocabulary = Vocabulary::read(folder)?;
    let llama = Llama::load(folder, &card.config, &|| caller.check_canceled())?;
    Ok(slot.insert(Loaded { stamp, vocabulary, llama }))
}

impl Loaded {
    fn reply(
        &mut self,
        card: &ModelCard,
        request: &ProviderRequest,
        caller: &Caller,
    ) -> Result<Reply, LocalError> {
        let (mut tokens, limit) = self.prompt(card, request)?;
        let prompt_length = tokens.len();
        memory::require(card.config.bytes_needed(prompt_length + limit))?;
        let cached = self.llama.begin(&tokens, prompt_length + limit);

        let eos_token = card.template.eos_token().and_then(|token| self.vocabulary.id(token));
        let tools = if card.template.takes_tools() { &request.tools[..] } else { &[] };
        let mut sampler = Sampler::new(&card.sampling, request.temperature);
        let mut decode = self.vocabulary.decoder();
        let mut reader = ReplyReader::new(tools);
        let cut_short = loop {
            let written = &tokens[prompt_length..];
            if written.len() >= limit {
                break Some("max_tokens");
            } else if is_looping(written) {
                break Some("repetition");
            }
            let logits = self.llama.next_logits(&tokens, &|| caller.check_canceled())?;
            let token = sampler.pick(logits, &tokens);
            tokens.push(token);
            if card.end_tokens.contains(&token) || eos_token == Some(token) {
                break None;
            }
            caller.show(reader.push(&decode(token)))?;
        };

        let (last_text, content) = reader.finish(cut_short.is_some());
        caller.show(last_text)?;
        let has_calls = content.iter().any(|block| block.as_text().is_none());
        let stop_reason = cut_short.unwrap_or(if has_calls { "tool_use" } else { "end_turn" });
        let mut usage = Usage::default();
        usage.input_tokens = (prompt_length - cached) as u64;
        usage.cache_read_input_tokens = cached as u64;
        usage.output_tokens = (tokens.len() - prompt_length) as u64;
        let mut reply = Reply::new(content);
        reply.stop_reason = Some(stop_reason.to_owned());
        reply.usage = Some(usage);
        Ok(reply)
    }

    /// The prompt's tokens, and how many may follow them.
    fn prompt(
        &self,
        card: &ModelCard,
        request: &ProviderRequest,
    ) -> Result<(Vec<u32>, usize), LocalError> {
        let window = card.config.window();
        let text = card.template.render(request, &|text| self.vocabulary.quote(text))?;
        if text.len() / MAX_BYTES_PER_TOKEN > window {
            return Err(LocalError::Overflow { window });
        }
        let tokens = self.vocabulary.encode(&text)?;
        let asked = request.max_tokens.map(|asked| asked.try_into().unwrap_or(usize::MAX));
        let wanted = asked.unwrap_or(DEFAULT_MAX_TOKENS);
        match window.saturating_sub(tokens.len()) {
            room if room < wanted.min(window.div_ceil(REPLY_SHARE)) => {
                Err(LocalError::Overflow { window })
            }
            room => Ok((tokens, wanted.min(room))),
        }
    }
}

impl Caller {
    fn check_canceled(&self) -> Result<(), LocalError> {
        if self.0.is_closed() { Err(LocalError::Canceled) } else { Ok(()) }
    }

    fn show(&self, text: String) -> Result<(), LocalError> {
        if text.is_empty() {
            return Ok(());
        }
        self.0.blocking_send(text).map_err(|_| LocalError::Canceled)
    }
}
