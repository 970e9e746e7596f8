//! One round's call to the model: find it, wait for room, pass the gate, send.

use turnhouse_gate::audit::{Call, Loss};
use turnhouse_host::{Delta, HostError, ProviderSlot};
use turnhouse_protocol::{
    EventKind, TurnError,
    extension::{ProviderRequest, Reply},
};

use crate::{Engine, Journal, Offer, turn::Turn};

impl<J: Journal> Turn<'_, J> {
    pub(crate) async fn ask_model(&self) -> Result<(Reply, Offer), TurnError> {
        let Engine { gate, .. } = self.engine;
        let mut call = Call::new(&self.spec.session_id, &self.spec.turn_id, self.model);
        let (slot, offer) = match self.reserve(&mut call).await {
            Err(HostError::Refused(refusal)) => {
                gate.record_blocked(call, &refusal).await;
                return Err(refusal.into());
            }
            reserved => reserved?,
        };
        let request = self.request(&offer);
        let journal = self.journal.clone();
        let show = move |delta| {
            journal.show(match delta {
                Delta::Text(text) => EventKind::text_delta(text),
                Delta::Thinking(text) => EventKind::thinking_delta(text),
            });
        };
        let permit = gate.admit(call).await?;
        Ok((slot.call(permit, request, self.spec.budget.stream, show).await?, offer))
    }

    /// Does all of the waiting, so that the permit is fresh when it is used.
    async fn reserve(&self, call: &mut Call) -> Result<(ProviderSlot, Offer), HostError> {
        let Engine { host, .. } = self.engine;
        let route = host.route(self.model).await?;
        let wanted = self.spec.tools.as_deref();
        let mut offer = Offer::default();
        if route.capabilities.tool_use {
            offer = Offer::gather(host, wanted).await;
        } else if wanted.is_none_or(|names| !names.is_empty()) {
            call.losses.push(Loss::Tools);
        }
        call.tools_exposed = offer.names().next().is_some();
        call.streamed = route.capabilities.streaming;
        if !call.streamed {
            call.losses.push(Loss::Streaming);
        }
        Ok((host.reserve(&route).await?, offer))
    }

    fn request(&self, offer: &Offer) -> ProviderRequest {
        let mut request = ProviderRequest::default();
        request.messages = self.history.for_model(self.model);
        request.system_prompt = Some(self.system.clone()).filter(|system| !system.is_empty());
        request.tools = offer.for_provider();
        request.temperature = self.spec.sampling.temperature;
        request.max_tokens = self.spec.sampling.max_tokens;
        request.endpoint.clone_from(&self.spec.endpoint);
        request
    }
}
