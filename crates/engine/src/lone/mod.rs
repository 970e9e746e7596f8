//! A lone call to a model: one that is in no turn, for a client that runs its own loop.

mod fit;
mod stop;

use std::{path::Path, sync::Arc};

use turnhouse_gate::{Refusal, audit::Intent};
use turnhouse_host::{Answer, Delta, HostError, Scope, ShownTools};
use turnhouse_protocol::{
    api::{Environment, ModelEnding, ModelStream, Period},
    extension::{ErrorData, ErrorKind, ProviderRequest, ToolSpec},
};

use self::stop::StopFilter;
use crate::{
    budget::TurnBudget,
    context::{Exclusion, adapt, request},
    documents,
    model::{GatedProviders, Outgoing},
    requester::Requester,
    size::input_tokens,
    spec::Model,
};

const JSON_OBJECT: &str = "Reply with one JSON object and nothing else.";

/// Who makes a lone call, and to what.
pub struct LoneCall {
    model: Model,
    env: Option<Arc<Environment>>,
    pub(crate) budget: TurnBudget,
    requester: Requester,
    intent: Intent,
}

/// What a lone call asks, with its PDFs read.
pub(crate) struct LoneRequest {
    whole: Box<ProviderRequest>,
    tools: Vec<ToolSpec>,
    notices: Vec<String>,
}

impl LoneCall {
    pub fn new(
        model: Model,
        requester: Requester,
        env: Option<Arc<Environment>>,
        budget: TurnBudget,
    ) -> Self {
        let intent = Intent::new(&model.id, requester.client.clone());
        Self { intent: intent.with_key(requester.key.clone()), model, env, budget, requester }
    }

    /// Its id in the audit log.
    pub fn id(&self) -> &str {
        self.intent.id()
    }

    pub(crate) async fn make(
        &self,
        providers: &GatedProviders,
        asked: LoneRequest,
        show: impl Fn(Delta) + Clone + Send + 'static,
    ) -> ModelEnding {
        let stop = asked.whole.controls.as_ref().map(|it| it.stop.clone()).unwrap_or_default();
        let mut ending = ending(self.send(providers, asked, &stop, show).await);
        stop::cut(&mut ending, &stop);
        ending
    }

    /// The reply has the notices on what was taken out of the request.
    async fn send(
        &self,
        providers: &GatedProviders,
        LoneRequest { whole, tools, notices }: LoneRequest,
        stop: &[String],
        show: impl Fn(Delta) + Clone + Send + 'static,
    ) -> Result<Answer, HostError> {
        let Self { model, requester: Requester { key, trace, .. }, budget, .. } = self;
        let scope = Scope::of_client(self.env.as_deref(), None);
        let intent = || self.intent.clone();
        loop {
            let route = &Box::pin(providers.route(model, key.as_deref(), intent, scope)).await?;
            let mut request = whole.clone();
            let nothing = &Exclusion::default();
            let mut losses =
                adapt::fit(&mut request.messages, &model.id, route, nothing, !tools.is_empty());
            let tools = &{
                let mut offered = if route.takes_tools() { tools.clone() } else { Vec::new() };
                fit::controls(&mut request, &mut offered, route, &mut losses.kinds);
                ShownTools::new(&offered)
            };
            let (show, mut filter) = (show.clone(), StopFilter::new(stop));
            let show = Box::new(move |delta| match delta {
                Delta::Text(text) => match filter.pass(text) {
                    text if text.is_empty() => {}
                    text => show(Delta::Text(text)),
                },
                other => show(other),
            });
            let outgoing = Outgoing { model, route, request, tools, losses: losses.kinds, show };
            let sent = providers.send(outgoing, intent().into(), budget.stream, scope, trace);
            if let Some(mut answer) = sent.await? {
                answer.reply.notices = [notices, losses.notices, answer.reply.notices].concat();
                return Ok(answer);
            }
        }
    }
}

impl LoneRequest {
    pub(crate) async fn read(asked: ModelStream, budget: &TurnBudget, scratch: &Path) -> Self {
        let wants_json = asked.controls.as_ref().is_some_and(|it| it.response_format.is_some());
        let any_object = (wants_json && asked.output_schema.is_none()).then(|| JSON_OBJECT.into());
        let system = asked.system.iter().chain(&any_object);
        let sampling = asked.sampling.unwrap_or_default();
        let mut whole = Box::new(request::new(system, sampling, asked.effort, asked.output_schema));
        whole.original = asked.original.map(Into::into);
        // An original is sent only to a provider that is also sent controls.
        whole.controls = asked.controls.or_else(|| whole.original.as_ref().map(|_| Box::default()));
        let mut messages = asked.messages;
        let notices = documents::read_all(&mut messages, budget.max_request_bytes, scratch).await;
        whole.messages.extend(messages.into_iter().map(Arc::new));
        Self { whole, tools: asked.tools, notices }
    }

    pub(crate) fn input_tokens(&self) -> u64 {
        input_tokens(&self.whole, &ShownTools::new(&self.tools))
    }
}

pub(crate) fn ending(answered: Result<Answer, HostError>) -> ModelEnding {
    let mut ending = ModelEnding::default();
    let error = match answered {
        Ok(Answer { reply, cost, discarded }) => {
            ending.content = reply.content;
            ending.stop_reason = reply.stop_reason;
            ending.usage = reply.usage;
            ending.cost = cost.as_ref().map(|cost| cost.amount);
            ending.currency = cost.and_then(|cost| cost.currency);
            ending.notices = reply.notices;
            ending.losses = reply.losses;
            discarded
        }
        Err(error) => Some(error),
    };
    ending.reported = error.as_ref().and_then(reported);
    ending.error = error.map(Into::into);
    ending
}

/// For a caller that would try again. To it, a rate of the gate's is like a provider's.
fn reported(error: &HostError) -> Option<ErrorData> {
    let mut data = ErrorData::default();
    match error {
        HostError::Untranslatable(_) => data.kind = ErrorKind::Untranslatable,
        HostError::Refused(Refusal::OverBudget(over)) => {
            data.retry_after_ms = over.wait.map(|seconds| seconds * 1000);
            if over.per == Period::Minute && over.wait.is_some() {
                data.kind = ErrorKind::RateLimited;
            }
        }
        other => return other.reported().cloned(),
    }
    Some(data)
}
