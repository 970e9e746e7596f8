//! A turn's requests to its model, each made to fit it.

use std::sync::Arc;

use turnhouse_gate::audit::{Call, Loss};
use turnhouse_host::{Answer, Delta, Route, ShownTools};
use turnhouse_protocol::{
    Block, BlockKind, ErrorCode, EventKind, TurnError,
    extension::{Lifecycle, ProviderRequest, ToolSpec},
};

use crate::{
    Halt, Journal, Model, adapt, attachments,
    call::Outgoing,
    context::Size,
    offer::{Makings, Offer},
    retry::Failure,
    schema,
    stages::Reach,
    turn::Turn,
};

impl<J: Journal> Turn<'_, J> {
    /// The next round. `context` is added to the newest message, for this request only.
    pub(crate) async fn ask_once(
        &self,
        model: &Model,
        context: &[String],
    ) -> Result<(Answer, Arc<Offer>), Failure> {
        loop {
            let route = self.route(model).await?;
            let offer = self.unless_stopped(self.offer(model, &route)).await?;
            offer.notices.iter().for_each(|notice| self.notice(model, notice.clone()));
            let mut request = self.request(model, &route)?;
            self.make_room(&route, Size::of(&(&request.system_prompt, context)) + offer.size)
                .await?;
            request.messages = self.history.lock().for_model(Some(&model.id));
            if let Some(newest) = request.messages.last_mut().filter(|_| !context.is_empty()) {
                adapt::append(newest, context.iter().map(Block::text));
            }
            let losses = self.adapt(model, &route, &mut request);
            let has_attachments = attachments::any_in(&request.messages);

            let journal = self.journal.clone();
            let show = move |delta| journal.show(live_event(delta));
            if let Some(answer) =
                self.send(model, &route, (request, &offer.shown), losses, show).await?
            {
                if let Some(usage) = answer.reply.usage {
                    self.calibrate(model, usage, has_attachments);
                }
                if route.spec.provisional && answer.reply.content.iter().any(is_call) {
                    self.learn_window(model).await;
                }
                return Ok((answer, offer));
            }
        }
    }

    /// A question outside the conversation. No call of these tools is run.
    pub(crate) async fn ask_aside_once(
        &self,
        model: &Model,
        request: &ProviderRequest,
        tools: &[ToolSpec],
    ) -> Result<Answer, Failure> {
        let tools = ShownTools::new(tools);
        loop {
            let route = self.route(model).await?;
            if let Some(answer) =
                self.send(model, &route, (request.clone(), &tools), Vec::new(), drop).await?
            {
                return Ok(answer);
            }
        }
    }

    pub(crate) async fn route(&self, model: &Model) -> Result<Route, Failure> {
        let route = self.engine.route(model, self.new_call(model), self.scope());
        let mut route = self.unless_stopped(route).await??;
        route.spec.capabilities.tool_use &= self.exclusions.lock().tools.most != Some(0);
        let stage = match route.spec.lifecycle {
            Lifecycle::Deprecated => "is going to be retired",
            Lifecycle::Retired => "is retired",
            _ => return Ok(route),
        };
        self.notice(model, format!("{} {stage}; `turnhouse models` lists others", model.id));
        Ok(route)
    }

    /// None if the sidecar was replaced first, and its successor has to be routed to.
    async fn send(
        &self,
        model: &Model,
        route: &Route,
        (request, tools): (ProviderRequest, &ShownTools),
        losses: Vec<Loss>,
        show: impl FnMut(Delta) + Send + 'static,
    ) -> Result<Option<Answer>, Failure> {
        let (budget, mut call) = (&self.spec.budget, self.new_call(model));
        self.spent.lock().check_another_call(budget, &model.id, &route.figures.pricing)?;
        call.losses = losses;
        let sent = self.engine.send(
            Outgoing { model, route, request, tools, call },
            budget,
            self.scope(),
            show,
        );
        let Some(mut answer) = self.unless_stopped(sent).await?? else { return Ok(None) };
        answer.reply.notices.drain(..).for_each(|notice| self.notice(model, notice));
        match answer.discarded.take() {
            Some(error) => {
                self.discard(model, answer).await?;
                Err(error.into())
            }
            None => Ok(Some(answer)),
        }
    }

    /// Counts what a reply cost, though it does not join the history.
    pub(crate) async fn discard(&self, model: &Model, answer: Answer) -> Result<(), Halt> {
        let Answer { reply, cost, .. } = answer;
        let Some(usage) = reply.usage else { return Ok(()) };
        self.record([EventKind::reply_discarded(model.id.clone(), usage, cost.clone())]).await?;
        Ok(self.spent.lock().usage(&self.spec.budget, Some(usage), cost.as_ref())?)
    }

    pub(crate) async fn offer(&self, model: &Model, route: &Route) -> Arc<Offer> {
        if !route.takes_tools() {
            return Arc::default();
        }
        let (stock, _) = self.engine.host.tools(self.spec.tools.as_deref(), self.scope()).await;
        let mut rejected = self.exclusions_of(model).tools;
        rejected.limit_to(route.spec.limits.max_tools);
        self.engine.offers.of(Makings {
            stock,
            wanted: self.spec.tools.clone(),
            restrictions: self.workspace.restrictions().cloned(),
            index: self.index.get_or_init(|| self.engine.library.index().into()).clone(),
            reach: self.lineage.part.map_or(Reach::Everything, |part| part.reach),
            rejected,
        })
    }

    /// With no messages yet.
    pub(crate) fn request(
        &self,
        model: &Model,
        route: &Route,
    ) -> Result<ProviderRequest, TurnError> {
        let (spec, history) = (self.spec, self.history.lock());
        let mut request = ProviderRequest::default();
        let instruction =
            spec.output_schema.as_ref().map(|schema| schema::instruction(&schema.json));
        let system = [&self.system].into_iter().chain(&history.injected).chain(&instruction);
        request.system_prompt = system
            .filter(|part| !part.is_empty())
            .cloned()
            .reduce(|first, second| format!("{first}\n\n{second}"));
        (request.temperature, request.max_tokens) =
            (spec.sampling.temperature, spec.sampling.max_tokens);
        request.output_schema = spec.output_schema.as_ref().map(|schema| schema.json.clone());
        let levels = &route.spec.effort_levels;
        request.effort =
            spec.effort.clone().filter(|effort| levels.is_empty() || levels.contains(effort));
        // The effort was chosen for the turn's own model, so a fallback goes without.
        if request.effort != spec.effort && model.id == spec.model.id {
            let message = format!("the effort of {} is one of {}", model.id, levels.join(", "));
            return Err(TurnError::new(ErrorCode::ModelUnknown, message));
        }
        Ok(request)
    }

    /// Takes out of the request what the model cannot take, and gives what that was.
    fn adapt(&self, model: &Model, route: &Route, request: &mut ProviderRequest) -> Vec<Loss> {
        let wants_tools = self.spec.tools.as_ref().is_none_or(|names| !names.is_empty());
        let rejected = self.exclusions_of(model).attachments;
        let losses = adapt::fit(&mut request.messages, &model.id, route, &rejected, wants_tools);
        losses.notices.into_iter().for_each(|notice| self.notice(model, notice));
        losses.kinds
    }

    fn new_call(&self, model: &Model) -> Call {
        Call::in_turn(&self.spec.session_id, &self.spec.turn_id, &model.id)
    }
}

fn is_call(block: &Block) -> bool {
    matches!(block.kind, BlockKind::ToolUse(_))
}

fn live_event(delta: Delta) -> EventKind {
    match delta {
        Delta::Text(text) => EventKind::text_delta(text),
        Delta::Thinking(text) => EventKind::thinking_delta(text),
        Delta::Progress { task, done, total } => EventKind::model_progress(task, done, total),
    }
}
