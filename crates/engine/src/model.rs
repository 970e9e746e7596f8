//! A call to a model: find it, wait for room, pass the gate, send.

use std::sync::Arc;

use turnhouse_gate::audit::{Call, Loss};
use turnhouse_host::{Delta, HostError, Route};
use turnhouse_protocol::{
    Block, EventKind, Message, Role, TurnError,
    extension::{ProviderRequest, Reply},
};

use crate::{Engine, Journal, Model, offer::Offer, turn::Turn};

impl<J: Journal> Turn<'_, J> {
    /// The next round. `context` is added to the newest message, for this request only.
    pub(crate) async fn ask_model(
        &self,
        context: Vec<String>,
    ) -> Result<(Reply, Offer), TurnError> {
        let journal = self.journal.clone();
        let show = move |delta| {
            journal.show(match delta {
                Delta::Text(text) => EventKind::text_delta(text),
                Delta::Thinking(text) => EventKind::thinking_delta(text),
            });
        };
        self.call(&self.spec.model, self.request(context), self.spec.tools.as_deref(), show).await
    }

    /// A question outside the conversation, with no tools. It counts toward the turn's spending.
    pub(crate) async fn ask_aside(
        &self,
        model: &Model,
        system: &str,
        question: String,
    ) -> Result<Reply, TurnError> {
        let mut request = ProviderRequest::default();
        request.system_prompt = Some(system.to_owned());
        request.messages.push(Message::new(Role::User, question).into());
        let (reply, _) = self.call(model, request, Some(&[]), drop).await?;
        self.ledger.lock().add_usage(reply.usage);
        self.spent.lock().usage(&self.spec.budget, model.price, reply.usage)?;
        Ok(reply)
    }

    async fn call(
        &self,
        model: &Model,
        mut request: ProviderRequest,
        tools: Option<&[String]>,
        show: impl FnMut(Delta) + Send + 'static,
    ) -> Result<(Reply, Offer), TurnError> {
        let Engine { gate, host, .. } = self.engine;
        self.spent.lock().check_another_call(&self.spec.budget, model)?;
        // All of the waiting comes first, so that the permit is fresh when it is used.
        let (route, offer, slot) = loop {
            let route = self.route(model).await?;
            let mut offer = Offer::default();
            if route.takes_tools() {
                offer =
                    Offer::gather(host, tools, self.workspace.restrictions(), self.scope()).await;
            }
            if let Some(slot) = host.reserve(&route).await {
                break (route, offer, slot);
            }
        };
        request.tools = offer.for_provider();
        request.endpoint.clone_from(&model.endpoint);

        let mut call = self.new_call(model);
        call.tools_exposed = !request.tools.is_empty();
        call.streamed = route.streams(call.tools_exposed);
        let losses = [
            (!route.takes_tools() && tools.is_none_or(|names| !names.is_empty()), Loss::Tools),
            (
                !route.takes_images()
                    && request
                        .messages
                        .iter()
                        .any(|message| crate::history::has_images(&message.content)),
                Loss::Images,
            ),
            (!call.streamed, Loss::Streaming),
        ];
        call.losses = losses.into_iter().filter_map(|(lost, loss)| lost.then_some(loss)).collect();
        let permit = gate.admit(call).await?;
        Ok((slot.call(permit, request, self.spec.budget.stream, show).await?, offer))
    }

    /// Finds the model, and puts a refusal on record.
    pub(crate) async fn route(&self, model: &Model) -> Result<Route, TurnError> {
        let route = self.engine.host.route(&model.id, self.scope()).await;
        if let Err(HostError::Refused(refusal)) = &route {
            self.engine.gate.record_blocked(self.new_call(model), refusal).await;
        }
        Ok(route?)
    }

    fn new_call(&self, model: &Model) -> Call {
        Call::new(&self.spec.session_id, &self.spec.turn_id, &model.id)
    }

    fn request(&self, context: Vec<String>) -> ProviderRequest {
        let history = self.history.lock();
        let mut request = ProviderRequest::default();
        request.messages = history.for_model(Some(&self.spec.model.id));
        if let Some(newest) = request.messages.last_mut().filter(|_| !context.is_empty()) {
            let content = &mut Arc::make_mut(newest).content;
            let blocks = std::mem::take(content)
                .into_blocks()
                .into_iter()
                .chain(context.into_iter().map(Block::text));
            *content = blocks.collect::<Vec<_>>().into();
        }
        let system =
            [&self.system].into_iter().chain(&history.injected).filter(|part| !part.is_empty());
        request.system_prompt =
            system.cloned().reduce(|first, second| format!("{first}\n\n{second}"));
        request.temperature = self.spec.sampling.temperature;
        request.max_tokens = self.spec.sampling.max_tokens;
        request
    }
}
