//! Keeping each request within the model's context window, and within a frame.

mod compaction;
mod gauge;
mod size;
mod transcript;

use turnhouse_host::Route;
use turnhouse_protocol::{ErrorCode, TurnError, Usage};

pub(crate) use self::{
    gauge::Gauge,
    size::{Size, json_bytes},
    transcript::tool_passage,
};
use crate::{Halt, Journal, Model, history::Cut, turn::Turn};

impl<J: Journal> Turn<'_, J> {
    /// Compacts the history if the next request would not fit. `fixed` is the rest of the request.
    pub(crate) async fn make_room(&self, route: &Route, fixed: Size) -> Result<(), Halt> {
        let room = self.measure(route, fixed).room();
        let (history, prompt) = {
            let history = self.history.lock();
            (history.size(), history.prompt_size())
        };
        if !(fixed + history).fits(room) {
            self.check_prompt(route, prompt, fixed)?;
            // A summary that gains next to nothing would be asked for in every round.
            let is_worthwhile = |cut: &Cut| !(history - cut.remaining).fits(room / 8);
            if let Some(cut) = self.cut().filter(is_worthwhile) {
                self.compact(cut, "auto").await?;
            }
        }
        let sent = (fixed + self.history.lock().size()).tokens;
        self.gauge.lock().sent = sent;
        Ok(())
    }

    /// An estimate may be off, so only what cannot possibly fit is refused untried.
    pub(crate) fn check_prompt(
        &self,
        route: &Route,
        prompt: Size,
        fixed: Size,
    ) -> Result<(), TurnError> {
        let least = (fixed + prompt).tokens / 3 * 2;
        match route.spec.context_window.filter(|window| (1..least).contains(window)) {
            Some(window) => Err(too_long(self.model(), window, prompt, fixed)),
            None => Ok(()),
        }
    }

    /// Some servers know a model's window only once it has been called.
    pub(crate) async fn learn_window(&self, model: &Model) {
        if let Ok(route) = self.route(model).await {
            self.gauge.lock().window = route.spec.context_window.filter(|window| *window > 0);
        }
    }

    /// After the provider found a request too long. Gives whether the next one is shorter.
    pub(crate) async fn shrink(&self) -> Result<bool, Halt> {
        let sent = self.gauge.lock().sent;
        self.gauge.lock().overflowed(sent);
        let history = self.history.lock().size();
        let is_worthwhile = |cut: &Cut| sent > 0 && (history - cut.remaining).tokens > sent / 20;
        match self.cut().filter(is_worthwhile) {
            Some(cut) => self.compact(cut, "auto").await.map(|_| true),
            None => Ok(false),
        }
    }

    /// Gives the summary, which is empty if there was nothing to summarise.
    pub(crate) async fn compact_all(&self, route: &Route) -> Result<String, Halt> {
        self.measure(route, Size::default());
        let cut = self.history.lock().cut(Size::default(), Size::default());
        match cut {
            Some(cut) => self.compact(cut, "manual").await,
            None => Ok(String::new()),
        }
    }

    /// Compares the provider's count of the latest request with the estimate.
    pub(crate) fn calibrate(&self, model: &Model, usage: Usage, had_attachments: bool) {
        let (counted, mut gauge) = (usage.all_input_tokens(), self.gauge.lock());
        gauge.calibrate(counted);
        let is_server = model.destination.endpoint.is_some();
        if is_server && !had_attachments && gauge.suggests_dropped_input(counted) {
            let message = format!(
                "the server counted less than half of the tokens that it was sent, so it may be \
                 dropping part of the conversation. Raise its context size (for Ollama, \
                 OLLAMA_CONTEXT_LENGTH), or set context_window under [models.\"{}\"] in config.toml",
                model.id
            );
            self.notice(model, message);
        }
    }

    fn measure(&self, route: &Route, fixed: Size) -> Gauge {
        let prompt = self.history.lock().prompt_size();
        let mut gauge = self.gauge.lock();
        gauge.window = route.spec.context_window.filter(|window| *window > 0);
        gauge.max_tokens = self.spec.sampling.max_tokens;
        gauge.max_bytes = self.spec.budget.max_request_bytes as u64;
        (gauge.fixed, gauge.prompt, gauge.sent) = (fixed, prompt, 0);
        *gauge
    }

    /// Keeps a third of what is free, so that the next compaction is some way off.
    fn cut(&self) -> Option<Cut> {
        let gauge = *self.gauge.lock();
        self.history.lock().cut(gauge.free() / 3, gauge.round_room())
    }
}

fn too_long(model: &Model, window: u64, prompt: Size, fixed: Size) -> TurnError {
    let message = format!(
        "{} takes {window} tokens, but the prompt has about {}, and the system prompt and tools \
         {} more; shorten them, or use a model with a larger context window",
        model.id, prompt.tokens, fixed.tokens
    );
    TurnError::new(ErrorCode::ContextOverflow, message)
}
