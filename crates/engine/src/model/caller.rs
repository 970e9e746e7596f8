//! A turn's calls to a model.

use std::time::Duration;

use tracing::{Instrument, debug_span};
use turnhouse_gate::audit::Intent;
use turnhouse_host::{Answer, ShownTools};
use turnhouse_protocol::{
    EventKind, Retry,
    extension::{Lifecycle, ProviderRequest, ToolSpec},
};

use super::{
    failure::{Backoff, Failure},
    gated::{GatedProviders, Outgoing},
    providers::Route,
};
use crate::{
    halt::Halt,
    requester::Requester,
    running::RunningTurn,
    spec::{Model, TurnSpec},
};

/// Calls one model at a time for a turn, within the turn's budget. It owns the choice of that model:
/// once a fallback has taken over, it is the one that is called for the rest of the turn.
///
/// It sends what it is given. Making a request fit is the context's job.
pub struct ModelCaller<'a> {
    providers: &'a GatedProviders,
    turn: &'a RunningTurn,
    model: &'a Model,
    /// Those that have not been tried yet.
    fallbacks: &'a [Model],
}

impl<'a> ModelCaller<'a> {
    pub(crate) fn new(
        providers: &'a GatedProviders,
        turn: &'a RunningTurn,
        model: &'a Model,
        fallbacks: &'a [Model],
    ) -> Self {
        Self { providers, turn, model, fallbacks }
    }

    pub(crate) fn model(&self) -> &'a Model {
        self.model
    }

    /// Goes over to the next fallback. False if there is none.
    pub(crate) fn fall_back(&mut self) -> bool {
        let Some((next, rest)) = self.fallbacks.split_first() else { return false };
        self.model = next;
        self.fallbacks = rest;
        true
    }

    /// Tells the user something about the model.
    pub(crate) fn notice(&self, message: String) {
        self.turn.recorder.notice(self.model.id.plugin(), message);
    }

    pub(crate) async fn route(&self) -> Result<Route, Failure> {
        let key = self.turn.lineage.family.requester.key.as_deref();
        let route =
            self.providers.route(self.model, key, || self.audited_call(), self.turn.scope());
        let route = self.turn.stop.guard(route).await??;
        let state = match route.spec.lifecycle {
            Lifecycle::Deprecated => "is going to be retired",
            Lifecycle::Retired => "is retired",
            _ => return Ok(route),
        };
        self.notice(format!("{} {state}; `turnhouse models` lists others", self.model.id));
        Ok(route)
    }

    /// Fails if `model` can neither be used nor be stood in for by a fallback.
    pub async fn check(&self, model: &Model) -> Result<(), Halt> {
        ModelCaller { model, ..*self }.sole_route().await.map(drop)
    }

    /// The model's route, if it has no fallback and so is sure to be the one that answers. It fails if
    /// the gate or the budget would refuse the call.
    pub(crate) async fn sole_route(&self) -> Result<Option<Route>, Halt> {
        let is_sole = self.fallbacks.is_empty();
        match self.route().await {
            Err(failure) if is_sole || failure.provider_fault().is_none() => Err(failure.halt),
            Err(_) => Ok(None),
            Ok(route) => {
                self.turn.meter.check_another_call(&self.model.id, &route.pricing)?;
                Ok(is_sole.then_some(route))
            }
        }
    }

    /// Makes one attempt. None if the provider was replaced first, so that `route` is out of date.
    pub(crate) async fn send(&self, outgoing: Outgoing<'_>) -> Result<Option<Answer>, Failure> {
        let RunningTurn { spec, stop, meter, .. } = self.turn;
        meter.check_another_call(&self.model.id, &outgoing.route.pricing)?;
        let sent = self.providers.send(
            outgoing,
            self.audited_call().into(),
            spec.budget.stream,
            self.turn.scope(),
            &self.turn.trace,
        );
        let Some(mut answer) = stop.guard(sent).await?? else { return Ok(None) };
        answer.reply.notices.drain(..).for_each(|notice| self.notice(notice));
        match answer.discarded.take() {
            Some(error) => {
                self.discard(answer)?;
                Err(error.into())
            }
            None => Ok(Some(answer)),
        }
    }

    /// Makes one attempt at a question outside the conversation. Clients see none of the reply, no
    /// call of these tools is run, and the caller counts what it cost.
    pub(crate) async fn ask_aside_once(
        &self,
        request: &ProviderRequest,
        tools: &[ToolSpec],
    ) -> Result<Answer, Failure> {
        let tools = &ShownTools::new(tools);
        loop {
            let outgoing = Outgoing {
                model: self.model,
                route: &self.route().await?,
                request: request.clone().into(),
                tools,
                losses: Vec::new(),
                show: Box::new(drop),
            };
            if let Some(answer) = self.send(outgoing).await? {
                return Ok(answer);
            }
        }
    }

    /// As `ask_aside_once`, but tries again after a failure that may pass.
    pub(crate) async fn ask_aside(
        &self,
        request: &ProviderRequest,
        tools: &[ToolSpec],
    ) -> Result<Answer, Failure> {
        let mut backoff = Backoff::default();
        loop {
            let failure = match self.ask_aside_once(request, tools).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let pause = backoff.pause_after(&failure, self.turn.spec.budget.max_retries);
            let (Some(pause), Some(error)) = (pause, failure.provider_fault()) else {
                return Err(failure);
            };
            let mut retry = Retry::new(backoff.pauses + 1, self.model.id.clone(), error.clone());
            retry.delay_ms = pause;
            self.turn.recorder.record(EventKind::Retrying(retry));
            self.pause(pause).await?;
        }
    }

    pub(crate) async fn pause(&self, milliseconds: u64) -> Result<(), Halt> {
        let sleep = tokio::time::sleep(Duration::from_millis(milliseconds));
        self.turn.stop.guard(sleep).instrument(debug_span!("retry_pause")).await
    }

    /// Counts what a reply cost, though it does not join the history.
    pub(crate) fn discard(&self, answer: Answer) -> Result<(), Halt> {
        let Answer { reply, cost, .. } = answer;
        let Some(usage) = reply.usage else { return Ok(()) };
        let discarded = EventKind::reply_discarded(self.model.id.clone(), usage, cost.clone());
        self.turn.recorder.record(discarded);
        Ok(self.turn.meter.add_usage(Some(usage), cost.as_ref())?)
    }

    fn audited_call(&self) -> Intent {
        let Requester { client, key, only_models, lease, .. } = &self.turn.lineage.family.requester;
        let TurnSpec { session_id, turn_id, .. } = &self.turn.spec;
        let mut call = Intent::in_turn(session_id, turn_id, &self.model.id, client.clone())
            .with_key(key.clone());
        call.only_models.clone_from(only_models);
        call.is_leased = lease.is_some();
        call
    }
}
