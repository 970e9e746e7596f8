//! The steps of every call to a model, in a turn or outside one: find it, wait for room, pass the
//! gate, send.

use turnhouse_gate::audit::{Call, Loss};
use turnhouse_host::{Delta, HostError, Route, Scope, ShownTools};
use turnhouse_protocol::{
    api::{ModelEnding, ModelStream},
    extension::{ProviderRequest, Reply},
};

use crate::{Budget, Engine, Model, adapt, schema};

pub(crate) struct Answer {
    pub(crate) reply: Reply,
    pub(crate) cost: Option<f64>,
}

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
        asked: ModelStream,
        budget: &Budget,
        show: impl FnMut(Delta) + Clone + Send + 'static,
    ) -> ModelEnding {
        let request = request(asked);
        let answered = async {
            loop {
                let route = &self.route(model, Call::new(&model.id), Scope::NONE).await?;
                let (mut request, mut call) = (request.clone(), Call::new(&model.id));
                let has_tools = !request.tools.is_empty();
                request.tools.retain(|_| route.takes_tools());
                call.losses = adapt::fit(&mut request.messages, route, has_tools, true);
                let tools = &ShownTools::new(&std::mem::take(&mut request.tools));
                let outgoing = Outgoing { model, route, request, tools, call };
                if let Some(answer) = self.send(outgoing, budget, Scope::NONE, show.clone()).await?
                {
                    return Ok(answer);
                }
            }
        };
        let mut ending = ModelEnding::default();
        match self.interrupt.run_until_cancelled(answered).await.unwrap_or(Err(HostError::Stopping))
        {
            Ok(Answer { reply, cost }) => {
                (ending.content, ending.stop_reason) = (reply.content, reply.stop_reason);
                (ending.usage, ending.cost) = (reply.usage, cost);
            }
            Err(error) => {
                (ending.reported, ending.error) = (error.reported().cloned(), Some(error.into()))
            }
        }
        ending
    }

    /// Finds the model, and puts a refusal on record as `call`.
    pub(crate) async fn route(
        &self,
        model: &Model,
        call: Call,
        scope: Scope<'_>,
    ) -> Result<Route, HostError> {
        let route = self.host.route(&model.id, &model.destination, scope).await;
        if let Err(HostError::Refused(refusal)) = &route {
            self.gate.record_blocked(call, refusal).await;
        }
        let mut route = route?;
        model.overrides.apply(&mut route.spec);
        Ok(route)
    }

    /// None if the sidecar was replaced first, and its successor has to be routed to.
    pub(crate) async fn send(
        &self,
        Outgoing { model, route, request, tools, mut call }: Outgoing<'_>,
        budget: &Budget,
        scope: Scope<'_>,
        show: impl FnMut(Delta) + Send + 'static,
    ) -> Result<Option<Answer>, HostError> {
        (call.price, call.tools_exposed) = (model.price, !tools.is_empty());
        call.streamed = route.streams(call.tools_exposed);
        call.losses.extend((!call.streamed).then_some(Loss::Streaming));
        let mut limits = budget.stream;
        limits.first_event = model.first_token.unwrap_or(limits.first_event);
        limits.idle = model.idle.unwrap_or(limits.idle);

        // All of the waiting comes first, so that the permit is fresh when it is used.
        let Some(slot) = self.host.reserve(route, scope).await? else { return Ok(None) };
        let reply = slot.call(self.gate.admit(call).await?, (request, tools), limits, show).await?;
        let cost = model.price.zip(reply.usage).map(|(price, usage)| price.of(usage));
        Ok(Some(Answer { reply, cost }))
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
