//! The steps of every call to a model, in a turn or outside one: find it, wait for room, pass the
//! gate, send.

use sha2::{Digest, Sha256};
use turnhouse_gate::audit::{Call, Loss};
use turnhouse_host::{Answer, Delta, HostError, Route, Scope, ShownTools};
use turnhouse_protocol::{
    api::{ModelEnding, ModelStream},
    extension::ProviderRequest,
};

use crate::{Budget, Engine, Model, adapt, rejection::Exclusion, schema};

/// A request that is ready for its route.
pub(crate) struct Outgoing<'a> {
    pub(crate) model: &'a Model,
    pub(crate) route: &'a Route,
    pub(crate) request: ProviderRequest,
    pub(crate) tools: &'a ShownTools,
    pub(crate) call: Call,
}

impl Engine {
    /// Makes one call for a client that runs its own loop. Dropping the future cancels it.
    pub async fn stream(
        &self,
        model: &Model,
        mut asked: ModelStream,
        budget: &Budget,
        show: impl FnMut(Delta) + Clone + Send + 'static,
    ) -> ModelEnding {
        let answered = async {
            let mut notices = Vec::new();
            for message in &mut asked.messages {
                let content = &mut message.content;
                notices.extend(self.read_documents(content, budget.max_request_bytes).await);
            }
            let request = request(asked);
            loop {
                let route = &self.route(model, Call::new(&model.id), Scope::NONE).await?;
                let (mut request, mut call) = (request.clone(), Call::new(&model.id));
                let has_tools = !request.tools.is_empty();
                request.tools.retain(|_| route.takes_tools());
                let nothing = &Exclusion::default();
                let losses =
                    adapt::fit(&mut request.messages, &model.id, route, nothing, has_tools);
                call.losses = losses.kinds;
                let tools = &ShownTools::new(&std::mem::take(&mut request.tools));
                let outgoing = Outgoing { model, route, request, tools, call };
                if let Some(answer) = self.send(outgoing, budget, Scope::NONE, show.clone()).await?
                {
                    return Ok((answer, [notices, losses.notices].concat()));
                }
            }
        };
        let mut ending = ModelEnding::default();
        let answered = self.interrupt.run_until_cancelled(answered).await;
        let error = match answered.unwrap_or(Err(HostError::Stopping)) {
            Ok((Answer { reply, cost, discarded }, notices)) => {
                ending.content = reply.content;
                ending.stop_reason = reply.stop_reason;
                ending.usage = reply.usage;
                ending.cost = cost.as_ref().map(|cost| cost.amount);
                ending.currency = cost.and_then(|cost| cost.currency);
                ending.notices = [notices, reply.notices].concat();
                discarded
            }
            Err(error) => Some(error),
        };
        ending.reported = error.as_ref().and_then(|error| error.reported().cloned());
        ending.error = error.map(Into::into);
        ending
    }

    /// Finds the model, and puts a refusal on record as `call`.
    pub(crate) async fn route(
        &self,
        model: &Model,
        call: Call,
        scope: Scope<'_>,
    ) -> Result<Route, HostError> {
        let route = self.host.route(&model.id, &model.destination, &model.configured, scope).await;
        if let Err(HostError::Refused(refusal)) = &route {
            self.gate.record_blocked(call, refusal).await;
        }
        route
    }

    /// None if the sidecar was replaced first, and its successor has to be routed to.
    pub(crate) async fn send(
        &self,
        Outgoing { model, route, mut request, tools, mut call }: Outgoing<'_>,
        budget: &Budget,
        scope: Scope<'_>,
        show: impl FnMut(Delta) + Send + 'static,
    ) -> Result<Option<Answer>, HostError> {
        if model.destination.endpoint.is_some() {
            request.context_window = route.spec.context_window;
            // A digest, so that the provider learns no id of ours.
            request.cache_key = scope.session_id.map(|id| hex::encode(&Sha256::digest(id)[..16]));
        }
        call.tools_exposed = !tools.is_empty();
        call.streamed = route.streams(call.tools_exposed);
        call.losses.extend((!call.streamed).then_some(Loss::Streaming));
        let mut limits = budget.stream;
        limits.first_event = model.first_token.unwrap_or(limits.first_event);
        limits.idle = model.idle.unwrap_or(limits.idle);

        // All of the waiting comes first, so that the permit is fresh when it is used.
        let Some(slot) = self.host.reserve(route, scope).await? else { return Ok(None) };
        let permit = self.gate.admit(call).await?;
        slot.call(permit, (request, tools), limits, show).await.map(Some)
    }
}

fn request(asked: ModelStream) -> ProviderRequest {
    let (mut request, sampling) = (ProviderRequest::default(), asked.sampling.unwrap_or_default());
    let system =
        asked.system.into_iter().chain(asked.output_schema.as_ref().map(schema::instruction));
    request.system_prompt = system.reduce(|first, second| format!("{first}\n\n{second}"));
    request.messages = asked.messages.into_iter().map(Into::into).collect();
    (request.temperature, request.max_tokens) = (sampling.temperature, sampling.max_tokens);
    (request.tools, request.effort, request.output_schema) =
        (asked.tools, asked.effort, asked.output_schema);
    request
}
