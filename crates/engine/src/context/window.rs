//! A turn's context window: what is in it, and how it is kept from overflowing.

use std::sync::Arc;

use tracing::{Instrument, debug_span};
use turnhouse_host::{Answer, Host};
use turnhouse_protocol::{
    Block, BlockKind, Content, ErrorCode, EventKind, Message, TurnError, Usage,
    extension::{Blame, ProviderRequest},
};

use super::{
    adapt,
    attachments::{self, Sent},
    compaction::{self, Trigger},
    exclusions::{Exclusions, Rejections},
    gauge::Gauge,
    offer::Offer,
    repair::{Diagnosis, Prober, Repairs},
    request,
};
use crate::{
    halt::Halt,
    history::{Cut, History, messages},
    model::{Failure, ModelCaller, Outgoing, Route},
    running::RunningTurn,
    size::Size,
    tool::{ToolSet, ToolSource},
};

/// Builds each request of a turn. It owns the turn's history, and what has been learned of the model
/// that is being called: how much it takes, and what its server rejects.
pub(crate) struct Context<'a> {
    turn: &'a RunningTurn,
    tools: &'a dyn ToolSource,
    host: &'a Host,
    rejections: &'a Rejections,
    history: History,
    gauge: Gauge,
    /// What the model's server has rejected during this turn.
    exclusions: Exclusions,
    /// The tools that the last round offered, kept because the next nearly always offers the same.
    offer: Option<Arc<Offer>>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        turn: &'a RunningTurn,
        mut history: History,
        tools: &'a dyn ToolSource,
        host: &'a Host,
        rejections: &'a Rejections,
    ) -> Self {
        if history.has_gaps {
            let notice = "part of this session's history is damaged, and is left out; `turnhouse session show` says which";
            turn.recorder.notice("turnhouse", notice.into());
        }
        history.enter_turn(&turn.spec.turn_id);
        Self {
            turn,
            tools,
            host,
            rejections,
            history,
            gauge: Gauge::default(),
            exclusions: Exclusions::default(),
            offer: None,
        }
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    /// Adds events to the turn's step, and takes them into the history.
    pub(crate) fn record(&mut self, events: impl IntoIterator<Item = EventKind>) {
        for event in events {
            self.turn.recorder.record(event.clone());
            self.history.observe(&self.turn.spec.turn_id, event);
        }
    }

    /// Makes one attempt at the next reply, and gives it with the tools that its calls may use.
    /// `additions` go at the end of the newest message, for this request only.
    pub(crate) async fn ask(
        &mut self,
        caller: &ModelCaller<'_>,
        additions: &[String],
    ) -> Result<(Answer, Arc<ToolSet>), Failure> {
        let model = caller.model();
        loop {
            let route = &self.route(caller).await?;
            let excluded = self.excluded(caller);
            let offer = self.offer(route, &excluded).await?;
            offer.notices.iter().for_each(|notice| caller.notice(notice.clone()));

            let mut request = Box::new(self.blank_request(caller, route, &offer.instructions)?);
            let fixed = Size::of(&(&request.system_prompt, additions)) + offer.size();
            self.make_room(caller, route, fixed).await?;
            request.messages = self.history.for_model(Some(&model.id));
            if !additions.is_empty()
                && let Some(newest) = request.messages.last_mut()
            {
                messages::append(newest, additions.iter().map(Block::text));
            }

            let wants_tools =
                self.turn.spec.settings.tools.as_ref().is_none_or(|it| !it.is_empty());
            let losses = adapt::fit(
                &mut request.messages,
                &model.id,
                route,
                &excluded.attachments,
                wants_tools,
            );
            losses.notices.into_iter().for_each(|notice| caller.notice(notice));
            let has_attachments = attachments::any_in(&request.messages);

            let journal = self.turn.recorder.journal().clone();
            let show = Box::new(move |delta| {
                request::live_event(delta).into_iter().for_each(|it| journal.show(it))
            });
            let outgoing = Outgoing {
                model,
                route,
                request,
                tools: offer.encoded(),
                losses: losses.kinds,
                show,
            };
            let Some(answer) = caller.send(outgoing).await? else { continue };
            Box::pin(self.learn_from(caller, route, &answer, has_attachments)).await;
            return Ok((answer, offer.tools.clone()));
        }
    }

    /// How many tokens the model of the last request takes, if that is known.
    pub(crate) fn window(&self) -> Option<u64> {
        self.gauge.window
    }

    /// The most that each result of a round may take, so that the next request fits.
    pub(crate) fn room_for_each_result(&self, calls: usize) -> usize {
        self.gauge.result_bytes(calls)
    }

    /// Refuses a new prompt that cannot possibly fit the model.
    pub(crate) fn check_prompt(
        &self,
        caller: &ModelCaller<'_>,
        route: &Route,
        prompt: &Content,
    ) -> Result<(), TurnError> {
        check_fits(
            caller,
            route,
            Size::of_content(prompt),
            Size::of(&self.turn.briefing.system_prompt),
        )
    }

    /// Another model has taken over, of which nothing is known yet.
    pub(crate) fn forget_model(&mut self) {
        self.gauge = Gauge::default();
        self.exclusions = Exclusions::default();
    }

    /// After the server rejected a request as invalid: finds what it objects to, and leaves that out.
    /// Gives whether the next request differs, so that it is worth sending.
    pub(crate) async fn repair(
        &mut self,
        caller: &ModelCaller<'_>,
        rejection: &Failure,
        repairs: &mut Repairs,
    ) -> Result<bool, Halt> {
        if !repairs.may_try_another() || rejection.blame() == Some(&Blame::Settings) {
            return Ok(false);
        }
        match self.diagnose(caller, rejection, repairs).await {
            Ok(Diagnosis::Excluded) => Ok(true),
            Ok(Diagnosis::HistoryTooLong) => self.shrink(caller).await,
            Ok(Diagnosis::Unknown) => Ok(false),
            // A probe failed for some other reason, so the rejection stands.
            Err(failure) if failure.fault_or_refusal().is_some() => Ok(false),
            Err(failure) => Err(failure.halt),
        }
    }

    /// After an overflow. A PDF's pages count as images too, so its text alone may fit. Gives
    /// whether there was a PDF.
    pub(crate) async fn send_pdfs_as_text(&mut self, caller: &ModelCaller<'_>) -> bool {
        let Ok(route) = self.route(caller).await else { return false };
        let sent = self.attachments_sent(caller, &route).optional;
        let pdfs = sent.iter().filter(|block| matches!(block.kind, BlockKind::Document(_)));
        let pdfs: Vec<_> = pdfs.map(attachments::identity).collect();
        self.exclusions.attachments.suspect(&pdfs);
        !pdfs.is_empty()
    }

    /// After an overflow. Gives whether the next request is shorter.
    pub(crate) async fn shrink(&mut self, caller: &ModelCaller<'_>) -> Result<bool, Halt> {
        let sent = self.gauge.sent;
        self.gauge.overflowed(sent);
        let history = self.history.size();
        let is_worthwhile = |cut: &Cut| sent > 0 && (history - cut.remaining).tokens > sent / 20;
        match self.cut().filter(is_worthwhile) {
            Some(cut) => self.compact(caller, cut, Trigger::Auto).await.map(|_| true),
            None => Ok(false),
        }
    }

    /// Gives the summary, which is empty if there was nothing to summarise.
    pub(crate) async fn compact_all(&mut self, caller: &ModelCaller<'_>) -> Result<String, Halt> {
        let route = caller.route().await.map_err(|failure| failure.halt)?;
        self.measure(&route, Size::default());
        match self.history.cut(Size::default(), Size::default()) {
            Some(cut) => self.compact(caller, cut, Trigger::Manual).await,
            None => Ok(String::new()),
        }
    }

    async fn route(&self, caller: &ModelCaller<'_>) -> Result<Route, Failure> {
        let mut route = caller.route().await?;
        if self.exclusions.tools.most == Some(0) {
            route.spec.capabilities.tool_use = false;
        }
        Ok(route)
    }

    /// What the model's server has rejected, in this turn or lately.
    fn excluded(&self, caller: &ModelCaller<'_>) -> Exclusions {
        let mut all = self.rejections.of(caller.model());
        all.extend(&self.exclusions);
        all
    }

    async fn offer(&mut self, route: &Route, excluded: &Exclusions) -> Result<Arc<Offer>, Halt> {
        let tools = match route.takes_tools() {
            true => {
                let listed = self.tools.tools(self.turn).instrument(debug_span!("list_tools"));
                self.turn.stop.guard(listed).await?
            }
            false => Arc::default(),
        };
        let mut excluded = excluded.tools.clone();
        excluded.limit_to(route.spec.limits.max_tools);
        let offer =
            self.offer.take().filter(|offer| offer.is_of(&tools, &excluded, &self.history.found));
        let offer =
            offer.unwrap_or_else(|| Offer::new(tools, excluded, &self.history.found).into());
        Ok(self.offer.insert(offer).clone())
    }

    /// A request with the turn's settings, and no messages yet.
    fn blank_request(
        &self,
        caller: &ModelCaller<'_>,
        route: &Route,
        instructions: &[String],
    ) -> Result<ProviderRequest, TurnError> {
        let spec = &self.turn.spec;
        let model = &caller.model().id;
        let levels = &route.spec.effort_levels;
        let effort = match &spec.settings.effort {
            Some(effort) if !levels.is_empty() && !levels.contains(effort) => {
                if *model == spec.model.id {
                    let message = format!("the effort of {model} is one of {}", levels.join(", "));
                    return Err(TurnError::new(ErrorCode::ModelUnknown, message));
                }
                // The effort was chosen for the turn's own model, so a fallback goes without.
                None
            }
            effort => effort.clone(),
        };
        let system = [&self.turn.briefing.system_prompt]
            .into_iter()
            .chain(instructions)
            .chain(&self.history.injected);
        let output_schema = spec.output_schema.as_ref().map(|schema| schema.json.clone());
        Ok(request::new(system, spec.settings.sampling, effort, output_schema))
    }

    /// Compacts the history if the next request would not fit. `fixed` is the rest of the request.
    async fn make_room(
        &mut self,
        caller: &ModelCaller<'_>,
        route: &Route,
        fixed: Size,
    ) -> Result<(), Halt> {
        self.measure(route, fixed);
        let room = self.gauge.room();
        let history = self.history.size();
        if !(fixed + history).fits(room) {
            check_fits(caller, route, self.history.prompt_size(), fixed)?;
            // A summary that gains next to nothing would be asked for in every round.
            let is_worthwhile = |cut: &Cut| !(history - cut.remaining).fits(room / 8);
            if let Some(cut) = self.cut().filter(is_worthwhile) {
                Box::pin(self.compact(caller, cut, Trigger::Auto)).await?;
            }
        }
        self.gauge.sent = (fixed + self.history.size()).tokens;
        Ok(())
    }

    fn measure(&mut self, route: &Route, fixed: Size) {
        let spec = &self.turn.spec;
        self.gauge.window = route.context_window();
        self.gauge.max_tokens = spec.settings.sampling.max_tokens;
        self.gauge.max_bytes = spec.budget.max_request_bytes as u64;
        self.gauge.fixed = fixed;
        self.gauge.prompt = self.history.prompt_size();
        self.gauge.sent = 0;
    }

    /// Keeps a third of what is free, so that the next compaction is some way off.
    fn cut(&self) -> Option<Cut> {
        self.history.cut(self.gauge.free() / 3, self.gauge.round_room())
    }

    /// Puts a summary in the place of the messages that `cut` drops, and gives it.
    async fn compact(
        &mut self,
        caller: &ModelCaller<'_>,
        cut: Cut,
        trigger: Trigger,
    ) -> Result<String, Halt> {
        let summarised = compaction::summarise(caller, &mut self.gauge, &cut).await?;
        let mut compaction = summarised.compaction;
        compaction.tokens_before = self.history.size().tokens;
        let summary = compaction.summary.clone();
        self.record([EventKind::Compacted(compaction)]);
        self.turn.briefing.forget();

        let hooks =
            self.host.on_compaction(&summary, trigger.name(), cut.dropped.len(), self.turn.scope());
        self.turn.stop.guard(hooks).await?;
        if let Some(Answer { reply, cost, .. }) = summarised.answer {
            self.turn.meter.add_usage(reply.usage, cost.as_ref())?;
        }
        Ok(summary)
    }

    async fn learn_from(
        &mut self,
        caller: &ModelCaller<'_>,
        route: &Route,
        answer: &Answer,
        had_attachments: bool,
    ) {
        self.rejections.remember(caller.model(), &self.exclusions);
        if let Some(usage) = answer.reply.usage {
            self.calibrate(caller, usage, had_attachments);
        }
        // Some servers know a model's window only once it has been called, and results must fit it.
        let is_call = |block: &Block| matches!(block.kind, BlockKind::ToolUse(_));
        if route.spec.provisional
            && answer.reply.content.iter().any(is_call)
            && let Ok(route) = caller.route().await
        {
            self.gauge.window = route.context_window();
        }
    }

    /// Compares the provider's count of the latest request with the estimate.
    fn calibrate(&mut self, caller: &ModelCaller<'_>, usage: Usage, had_attachments: bool) {
        let counted = usage.all_input_tokens();
        self.gauge.calibrate(counted);
        let is_server = caller.model().destination.endpoint.is_some();
        if is_server && !had_attachments && self.gauge.suggests_dropped_input(counted) {
            caller.notice(format!(
                "the server counted less than half of the tokens that it was sent, so it may be \
                 dropping part of the conversation. Raise its context size (for Ollama, \
                 OLLAMA_CONTEXT_LENGTH), or set context_window under [models.\"{}\"] in config.toml",
                caller.model().id
            ));
        }
    }

    async fn diagnose(
        &mut self,
        caller: &ModelCaller<'_>,
        rejection: &Failure,
        repairs: &mut Repairs,
    ) -> Result<Diagnosis, Failure> {
        let route = self.route(caller).await?;
        let offer = self.offer(&route, &self.excluded(caller)).await?;
        let prober = Prober { caller, blank: self.blank_request(caller, &route, &[])? };
        if prober.exclude_tool(rejection, &offer, &mut self.exclusions.tools).await? {
            return Ok(Diagnosis::Excluded);
        }

        repairs.withdraw_guess(&mut self.exclusions.attachments);
        let sent = self.attachments_sent(caller, &route);
        if prober.exclude_attachment(&sent, repairs, &mut self.exclusions.attachments).await? {
            return Ok(Diagnosis::Excluded);
        }

        let history = self.history.size() - self.history.prompt_size();
        prober.blame_history(history, &offer, &sent, repairs).await
    }

    fn attachments_sent(&self, caller: &ModelCaller<'_>, route: &Route) -> Sent {
        let model = &caller.model().id;
        let mut messages: Vec<Arc<Message>> = self.history.for_model(Some(model));
        let excluded = self.excluded(caller).attachments;
        attachments::Filter::new(model, route, &excluded).apply(&mut messages);
        Sent::among(&messages, self.history.prompt().as_deref())
    }
}

/// An estimate may be off, so only what cannot possibly fit is refused untried.
fn check_fits(
    caller: &ModelCaller<'_>,
    route: &Route,
    prompt: Size,
    fixed: Size,
) -> Result<(), TurnError> {
    let least = (fixed + prompt).tokens / 3 * 2;
    let Some(window) = route.context_window().filter(|window| *window < least) else {
        return Ok(());
    };
    let message = format!(
        "{} takes {window} tokens, but the prompt has about {}, and the system prompt and tools \
         {} more; shorten them, or use a model with a larger context window",
        caller.model().id,
        prompt.tokens,
        fixed.tokens
    );
    Err(TurnError::new(ErrorCode::ContextOverflow, message))
}
