//! One round's call to the model: find it, wait for room, pass the gate, send.

use std::sync::Arc;

use turnhouse_gate::audit::{Call, Loss};
use turnhouse_host::{Delta, HostError, Route};
use turnhouse_protocol::{
    Block, Content, EventKind, TurnError,
    extension::{ProviderRequest, Reply},
};

use crate::{Engine, Journal, Offer, turn::Turn};

impl<J: Journal> Turn<'_, J> {
    /// `context` is added to the newest message, for this request only.
    pub(crate) async fn ask_model(
        &self,
        context: Option<String>,
    ) -> Result<(Reply, Offer), TurnError> {
        let Engine { gate, host, .. } = self.engine;
        // All of the waiting comes first, so that the permit is fresh when it is used.
        let (route, offer, slot) = loop {
            let route = self.route().await?;
            let offer = match route.takes_tools() {
                true => Offer::gather(host, self.spec.tools.as_deref(), self.scope()).await,
                false => Offer::default(),
            };
            if let Some(slot) = host.reserve(&route).await {
                break (route, offer, slot);
            }
        };
        let request = self.request(&offer, context);
        let journal = self.journal.clone();
        let show = move |delta| {
            journal.show(match delta {
                Delta::Text(text) => EventKind::text_delta(text),
                Delta::Thinking(text) => EventKind::thinking_delta(text),
            });
        };
        let permit = gate.admit(self.describe(&route, &offer)).await?;
        Ok((slot.call(permit, request, self.spec.budget.stream, show).await?, offer))
    }

    /// Finds the model, and puts a refusal on record.
    pub(crate) async fn route(&self) -> Result<Route, TurnError> {
        let route = self.engine.host.route(self.model, self.scope()).await;
        if let Err(HostError::Refused(refusal)) = &route {
            self.engine.gate.record_blocked(self.new_call(), refusal).await;
        }
        Ok(route?)
    }

    fn new_call(&self) -> Call {
        Call::new(&self.spec.session_id, &self.spec.turn_id, self.model)
    }

    fn describe(&self, route: &Route, offer: &Offer) -> Call {
        let mut call = self.new_call();
        call.tools_exposed = offer.names().next().is_some();
        call.streamed = route.streams(call.tools_exposed);
        let wants_tools = self.spec.tools.as_ref().is_none_or(|names| !names.is_empty());
        let losses = [
            (wants_tools && !route.takes_tools(), Loss::Tools),
            (!route.takes_images() && self.history.has_images(), Loss::Images),
            (!call.streamed, Loss::Streaming),
        ];
        call.losses = losses.into_iter().filter_map(|(lost, loss)| lost.then_some(loss)).collect();
        call
    }

    fn request(&self, offer: &Offer, context: Option<String>) -> ProviderRequest {
        let mut request = ProviderRequest::default();
        request.messages = self.history.for_model(Some(self.model));
        if let (Some(context), Some(newest)) = (context, request.messages.last_mut()) {
            let content = &mut Arc::make_mut(newest).content;
            let mut blocks = match &*content {
                Content::Text(text) => vec![Block::text(text)],
                content => content.blocks().to_vec(),
            };
            blocks.push(Block::text(context));
            *content = blocks.into();
        }
        let system = [&self.system]
            .into_iter()
            .chain(&self.history.injected)
            .filter(|part| !part.is_empty());
        request.system_prompt =
            system.cloned().reduce(|first, second| format!("{first}\n\n{second}"));
        request.tools = offer.for_provider();
        request.temperature = self.spec.sampling.temperature;
        request.max_tokens = self.spec.sampling.max_tokens;
        request.endpoint.clone_from(&self.spec.endpoint);
        request
    }
}
