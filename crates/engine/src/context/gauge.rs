//! What a turn has learned of what its model takes.

use crate::size::Size;

const MAX_REPLY_RESERVE: u64 = 20_000;
const MAX_SUMMARY_TOKENS: u64 = 4000;
const MIN_RESULT_BYTES: u64 = 512;
/// What a round takes besides its results: the calls, and the notes on results that were cut.
const ROUND_TOKENS: u64 = 200;
/// Below this, a chat template's own tokens would swamp a comparison.
const COMPARABLE_TOKENS: u64 = 1000;

/// Reckons how much room a request has. All of its token counts are our own estimates, which it
/// corrects by what the provider counts and by what the provider finds too long.
#[derive(Default)]
pub(super) struct Gauge {
    /// As the provider or the config gives it.
    pub(super) window: Option<u64>,
    pub(super) max_tokens: Option<u64>,
    pub(super) max_bytes: u64,
    /// The part of the latest request that is not history: the system prompt and the tools.
    pub(super) fixed: Size,
    pub(super) prompt: Size,
    /// The estimate of the latest request.
    pub(super) sent: u64,
    /// How many of the provider's tokens make one of ours.
    scale: f64,
    /// A window in our tokens, from a request that the provider found too long.
    learned: Option<u64>,
}

impl Gauge {
    /// What a request may take, so that the reply fits too.
    pub(super) fn room(&self) -> Size {
        let tokens = self.estimated_window().map_or(u64::MAX, |window| {
            let usual = (window / 5).min(MAX_REPLY_RESERVE);
            window - self.max_tokens.unwrap_or(0).max(usual).min(window / 2)
        });
        Size { tokens, bytes: self.max_bytes }
    }

    pub(super) fn summary_room(&self) -> Size {
        let room = self.room() / 6;
        Size { tokens: room.tokens.min(MAX_SUMMARY_TOKENS), ..room }
    }

    /// What is left for the history, apart from the prompt.
    pub(super) fn free(&self) -> Size {
        self.room() - self.fixed - self.prompt
    }

    /// The most that the newest round may take. Where the tools fill a small window, it eats into
    /// the reply's share, since a model that never sees its results can only call again.
    pub(super) fn round_room(&self) -> Size {
        let room = self.free() - self.summary_room();
        Size { tokens: room.tokens.max(self.estimated_window().unwrap_or(0) / 4), ..room }
    }

    /// Keeps a round's results to about a third of the window, and within `round_room` even at two
    /// bytes to a token.
    pub(super) fn result_bytes(&self, calls: usize) -> usize {
        let most = self.round_room().tokens.saturating_sub(ROUND_TOKENS).saturating_mul(2);
        let share = |window: u64| (window.min(most) / calls.max(1) as u64).max(MIN_RESULT_BYTES);
        self.estimated_window()
            .and_then(|window| share(window).try_into().ok())
            .unwrap_or(usize::MAX)
    }

    /// Only ever shrinks the room: a count that is too low may mean that input was dropped.
    pub(super) fn calibrate(&mut self, counted: u64) {
        if self.sent >= COMPARABLE_TOKENS {
            self.scale = counted as f64 / self.sent as f64;
        }
    }

    /// Only the history is compared, since a chat template may show tools in far fewer tokens.
    pub(super) fn suggests_dropped_input(&self, counted: u64) -> bool {
        let history = self.sent.saturating_sub(self.fixed.tokens);
        history >= 2 * COMPARABLE_TOKENS && (1..history / 2).contains(&counted)
    }

    /// A request with this estimate was too long.
    pub(super) fn overflowed(&mut self, tokens: u64) {
        self.learned = Some(tokens.min(self.estimated_window().unwrap_or(u64::MAX)) / 4 * 3);
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.learned.is_some()
    }

    fn estimated_window(&self) -> Option<u64> {
        let scaled = self.window.map(|window| (window as f64 / self.scale.clamp(1.0, 3.0)) as u64);
        scaled.into_iter().chain(self.learned).min()
    }
}
