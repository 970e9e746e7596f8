//! A turn's requests to its model, each made to fit it.

use std::sync::Arc;

use turnhouse_gate::audit::{Call, Loss};
use turnhouse_host::{Delta, Route, ShownTools};
use turnhouse_protocol::{
    Block, BlockKind, ErrorCode, EventKind, TurnError, extension::ProviderRequest,
};

use crate::{
    Journal, Model, adapt,
    call::{Answer, Outgoing},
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
            let offer = self.unless_stopped(self.offer(&route)).await?;
            let mut request = self.request(model, &route)?;
            self.make_room(&route, Size::of(&(&request.system_prompt, context)) + offer.size)
                .await?;
            request.messages = self.history.lock().for_model(Some(&model.id));
            if let Some(newest) = request.messages.last_mut().filter(|_| !context.is_empty()) {
                adapt::append(newest, context.iter().map(Block::text));
            }
            let has_images = adapt::has_images(&request.messages);
            let losses = self.adapt(model, &route, &mut request, has_images);

            let journal = self.journal.clone();
            let show = move |delta| journal.show(live_event(delta));
            if let Some(answer) =
                self.send(model, &route, (request, &offer.shown), losses, show).await?
            {
                if let Some(usage) = answer.reply.usage {
                    self.calibrate(model, usage, has_images);
                }
                if route.spec.provisional && answer.reply.content.iter().any(is_call) {
                    self.learn_window(model).await;
                }
                return Ok((answer, offer));
            }
        }
    }

    /// A question outside the conversation, with no tools.
    pub(crate) async fn ask_aside_once(
        &self,
        model: &Model,
        request: &ProviderRequest,
    ) -> Result<Answer, Failure> {
        loop {
            let route = self.route(model).await?;
            if let Some(answer) = self
                .send(model, &route, (request.clone(), &ShownTools::default()), Vec::new(), drop)
                .await?
            {
                return Ok(answer);
            }
        }
    }

    pub(crate) async fn route(&self, model: &Model) -> Result<Route, Failure> {
        Ok(self
            .unless_stopped(self.engine.route(model, self.new_call(model), self.scope()))
            .await??)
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
        self.spent.lock().check_another_call(budget, model)?;
        call.losses = losses;
        let sent = self.engine.send(
            Outgoing { model, route, request, tools, call },
            budget,
            self.scope(),
            show,
        );
        Ok(self.unless_stopped(sent).await??)
    }

    async fn offer(&self, route: &Route) -> Arc<Offer> {
        if !route.takes_tools() {
            return Arc::default();
        }
        let (stock, _) = self.engine.host.tools(self.spec.tools.as_deref(), self.scope()).await;
        self.engine.offers.of(Makings {
            stock,
            wanted: self.spec.tools.clone(),
            restrictions: self.workspace.restrictions().cloned(),
            index: self.index.get_or_init(|| self.engine.library.index().into()).clone(),
            reach: self.lineage.part.map_or(Reach::Everything, |part| part.reach),
        })
    }

    /// With no messages yet.
    fn request(&self, model: &Model, route: &Route) -> Result<ProviderRequest, TurnError> {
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
    fn adapt(
        &self,
        model: &Model,
        route: &Route,
        request: &mut ProviderRequest,
        has_images: bool,
    ) -> Vec<Loss> {
        let wants_tools = self.spec.tools.as_ref().is_none_or(|names| !names.is_empty());
        let tries_images = !self.gauge.lock().is_without_images;
        let losses = adapt::fit(&mut request.messages, route, wants_tools, tries_images);
        if has_images && !route.takes_images() {
            self.notice(model, format!("{} takes no images, so they are left out", model.id));
        }
        if wants_tools && !route.takes_tools() {
            self.notice(model, format!("{} takes no tools, so it is offered none", model.id));
        }
        losses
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
