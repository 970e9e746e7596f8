//! The steps of every call to a model, in a turn or outside one.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tracing::{Instrument, debug_span};
use turnhouse_gate::{
    Gate,
    audit::{Intent, Loss},
    budget::Estimate,
};
use turnhouse_host::{Answer, Delta, Host, HostError, Scope, ShownTools, StreamLimits};
use turnhouse_protocol::{ModelId, extension::ProviderRequest};
use turnhouse_telemetry::{ModelCall, Parent, Span};

use super::{
    providers::{ProviderCall, Providers, Route},
    witness::Witness,
};
use crate::{ids::identifier, size::input_tokens, spec::Model};

/// The providers, behind the gate. Every call and every refusal leaves an audit record.
pub(crate) struct GatedProviders {
    pub(crate) gate: Arc<Gate>,
    /// It runs the hooks that guard requests.
    pub(crate) host: Arc<Host>,
    pub(crate) providers: Box<dyn Providers>,
    pub(crate) witness: Witness,
}

/// A request that is ready for its route.
pub(crate) struct Outgoing<'a> {
    pub(crate) model: &'a Model,
    pub(crate) route: &'a Route,
    pub(crate) request: Box<ProviderRequest>,
    pub(crate) tools: &'a ShownTools,
    /// What was taken out of the request because the model cannot take it.
    pub(crate) losses: Vec<Loss>,
    pub(crate) show: Box<dyn FnMut(Delta) + Send>,
}

impl GatedProviders {
    /// Finds the model. If the gate refuses it, that goes on record as `call`.
    pub(crate) async fn route(
        &self,
        model: &Model,
        key: Option<&str>,
        call: impl FnOnce() -> Intent,
        scope: Scope<'_>,
    ) -> Result<Route, HostError> {
        let span = debug_span!("route", model = %for_the_log(&model.id));
        // An alias that is unknown is reported as that, whatever the key allows.
        let key = key.filter(|_| model.id.alias().is_none());
        let route = match key.map_or(Ok(()), |key| self.gate.check_key(key, &model.id.to_string()))
        {
            Ok(()) => self.providers.route(model, scope).instrument(span).await,
            Err(refusal) => Err(refusal.into()),
        };
        if let Err(HostError::Refused(refusal)) = &route {
            let call = call().addressed(model.destination.address(), scope.workspace);
            self.gate.record_blocked(call, refusal.code()).await;
        }
        route
    }

    /// None if the provider was replaced first, and the model has to be found again.
    ///
    /// This future is kept for as long as a reply streams. So `call`, and each step that is soon over, is boxed.
    pub(crate) async fn send(
        &self,
        outgoing: Outgoing<'_>,
        mut call: Box<Intent>,
        limits: StreamLimits,
        scope: Scope<'_>,
        trace: &Parent,
    ) -> Result<Option<Answer>, HostError> {
        let Outgoing { model, request, .. } = &outgoing;
        *call = call.addressed(model.destination.address(), scope.workspace);
        let mut span = Span::model_call(
            trace,
            ModelCall {
                call_id: call.id(),
                session_id: scope.session_id,
                provider: model.id.provider(),
                model: &for_a_span(&model.id),
                base_url: model.destination.base_url(),
                max_tokens: request.max_tokens,
                temperature: request.temperature,
            },
        );
        let budgeted = self.gate.has_budgets().then(|| call.clone());
        let mut sent = self.pass_the_gate(outgoing, call, budgeted.is_some(), limits, scope).await;
        match &mut sent {
            Ok(Some(Answer { reply, cost, discarded })) => {
                reply
                    .notices
                    .extend(budgeted.iter().flat_map(|call| self.gate.budget_warnings(call)));
                span.saw_reply(reply, cost.as_ref());
                span.end(discarded.as_ref().map(HostError::code));
            }
            Ok(None) => {}
            Err(error) => span.end(Some(error.code())),
        }
        sent
    }

    async fn pass_the_gate(
        &self,
        outgoing: Outgoing<'_>,
        mut call: Box<Intent>,
        is_budgeted: bool,
        mut limits: StreamLimits,
        scope: Scope<'_>,
    ) -> Result<Option<Answer>, HostError> {
        let Outgoing { model, route, mut request, tools, losses, show } = outgoing;
        let guarded = Box::pin(self.host.before_request(&model.id, &mut request, scope)).await;
        if let Err(error) = guarded.and_then(|()| check_is_translatable(&request)) {
            Box::pin(self.gate.record_blocked(*call, error.code())).await;
            return Err(error);
        }
        if model.destination.endpoint.is_some() {
            request.context_window = route.spec.context_window;
            // A digest, so that the provider learns no id of ours.
            request.cache_key = scope.session_id.map(|id| hex::encode(&Sha256::digest(id)[..16]));
        }
        call.tools_exposed = !tools.is_empty();
        call.streamed = route.provider.streams(call.tools_exposed);
        call.losses = losses;
        if !call.streamed {
            call.losses.push(Loss::Streaming);
        }
        request.model = model.id.to_string();
        if let Err(refusal) =
            Box::pin(self.witness.attest(&mut call, scope.session_id, (&request, tools))).await
        {
            Box::pin(self.gate.record_blocked(*call, refusal.code())).await;
            return Err(refusal.into());
        }
        limits.first_event = model.first_token.unwrap_or(limits.first_event);
        limits.idle = model.idle.unwrap_or(limits.idle);

        let input_tokens = if is_budgeted { input_tokens(&request, tools) } else { 0 };
        let max_output_tokens = request.max_tokens;
        let estimate = move || Estimate {
            input_tokens,
            max_output_tokens,
            price: route.pricing.price().map(|(price, _)| price),
            list_price: route.pricing.list_price(),
        };

        let span = debug_span!("provider_call", model = %for_the_log(&model.id));
        // Its span begins when it is awaited, so that the wait for room is not blamed on the disk.
        let permit = Box::pin(async {
            let admitted =
                self.gate.admit(*call, model.destination.address(), estimate, scope.step);
            admitted.instrument(debug_span!("audit")).await
        });
        let call = ProviderCall { permit, request, tools, limits, scope, show };
        route.provider.call(call).instrument(span).await
    }
}

/// It comes after the guards, which may have withheld the original.
fn check_is_translatable(request: &ProviderRequest) -> Result<(), HostError> {
    match request.controls.as_ref().and_then(|controls| controls.untranslatable.as_ref()) {
        Some(why) if request.original.is_none() => Err(HostError::Untranslatable(why.clone())),
        _ => Ok(()),
    }
}

/// A local model's name is a path, of which only the end is told.
fn for_a_span(id: &ModelId) -> String {
    let name = id.model();
    without_free_text(if name.starts_with('/') {
        name.rsplit('/').next().unwrap_or(name)
    } else {
        name
    })
}

fn for_the_log(id: &ModelId) -> String {
    without_free_text(&id.to_string())
}

/// A model chooses the model of its child agents, so an id is no safer than a tool's name.
fn without_free_text(name: &str) -> String {
    Vec::from_iter(name.split('/').map(identifier)).join("/")
}
