//! Calls to a provider. Each takes a permit, which only the gate can make.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use turnhouse_catalogue::Pricing;
use turnhouse_gate::CallPermit;
use turnhouse_home::text;
use turnhouse_protocol::{
    BlockKind, Cost, Method,
    extension::{Endpoint, ErrorKind, PROVIDER_COMPLETE, ProviderRequest, Reply, ToolSpec},
};

use crate::{
    Delta, Host, HostError, Route, Scope, StreamLimits, ending, manifest::Protocol,
    reply::read_reply, request::Slot, stream::Stream, v1,
};

const MAX_NOTICES: usize = 8;
const MAX_NOTICE_BYTES: usize = 512;

impl Route {
    pub fn takes_tools(&self) -> bool {
        self.spec.capabilities.tool_use
    }

    pub fn takes_images(&self) -> bool {
        self.sidecar.process.protocol == Protocol::V2
            && self.spec.capabilities.images != Some(false)
    }

    pub fn takes_pdfs(&self) -> bool {
        self.sidecar.process.protocol == Protocol::V2 && self.spec.capabilities.pdfs
    }

    /// A version 1 model expects `provider.complete` whenever it is offered tools.
    pub fn streams(&self, with_tools: bool) -> bool {
        self.spec.capabilities.streaming
            && !(with_tools && self.sidecar.process.protocol == Protocol::V1)
    }
}

/// The tools of a request, as JSON that is written once and sent in every round.
#[derive(Default)]
pub struct ShownTools(Option<Box<RawValue>>);

impl ShownTools {
    pub fn new(tools: &[ToolSpec]) -> Self {
        Self(to_raw_value(tools).ok().filter(|_| !tools.is_empty()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Serialize for ShownTools {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(json) => json.serialize(serializer),
            None => [(); 0].serialize(serializer),
        }
    }
}

#[derive(Serialize)]
struct Params<'a> {
    #[serde(flatten)]
    request: &'a ProviderRequest,
    tools: &'a ShownTools,
}

/// A provider's reply, and what it cost.
pub struct Answer {
    pub reply: Reply,
    pub cost: Option<Cost>,
    /// Why the reply must not be used, though it has to be paid for.
    pub discarded: Option<HostError>,
}

/// Room in a sidecar for one provider call.
pub struct ProviderSlot<'a> {
    host: &'a Host,
    slot: Slot,
    endpoint: Option<Endpoint>,
    pricing: Pricing,
}

impl Host {
    /// None if the sidecar was replaced meanwhile. Its successor may differ, so route again.
    pub async fn reserve(
        &self,
        route: &Route,
        scope: Scope<'_>,
    ) -> Result<Option<ProviderSlot<'_>>, HostError> {
        let address = route.endpoint.as_ref().map(|endpoint| endpoint.base_url.as_str());
        let slot = Slot::wait(&route.sidecar.process, address, scope.held).await?;
        let (endpoint, pricing) = (route.endpoint.clone(), route.figures.pricing.clone());
        Ok(slot.map(|slot| ProviderSlot { host: self, slot, endpoint, pricing }))
    }
}

impl ProviderSlot<'_> {
    /// Makes the call that the permit names, and records its outcome. `show` must not wait.
    /// Dropping the future cancels the call, and `show` is not called again. The request must
    /// have no tools of its own.
    pub async fn call(
        self,
        mut permit: CallPermit,
        (mut request, tools): (ProviderRequest, &ShownTools),
        limits: StreamLimits,
        show: impl FnMut(Delta) + Send + 'static,
    ) -> Result<Answer, HostError> {
        let process = self.slot.process.clone();
        let call = permit.call();
        request.provider_id.clone_from(&call.provider_id);
        request.model_id.clone_from(&call.model_id);
        request.model = format!("{}:{}:{}", call.plugin_id, call.provider_id, call.model_id);
        request.endpoint = self.endpoint;
        let method = if call.streamed { ProviderRequest::NAME } else { PROVIDER_COMPLETE };
        if process.protocol == Protocol::V1 {
            v1::simplify(&mut request);
        }

        let params = Params { request: &request, tools };
        let stream = Arc::new(Stream::new(limits));
        let result = tokio::select! {
            biased;
            fault = stream.broken_limit() => Err(process.extension.fault(fault, None)),
            result = self.slot.call(method, &params, Some(stream.clone().listener(show))) => result,
        };
        if let Some(first) = stream.first_event() {
            permit.saw_first_event(first.into_std());
        }
        let mut reply = match result.and_then(|it| read_reply(&process, &it, limits.max_bytes)) {
            Ok(reply) => reply,
            Err(error) => {
                // The key may have expired, and its command may give a new one.
                if error.reported().is_some_and(|data| data.kind == ErrorKind::Auth) {
                    self.host.command_keys.clear();
                }
                permit.fail(error.code()).await;
                return Err(error);
            }
        };

        let extension = &process.extension;
        let cost = self.pricing.cost(&reply);
        reply.notices.truncate(MAX_NOTICES);
        let discarded =
            ending::judge(&mut reply).map(|(fault, detail)| extension.fault(fault, Some(detail)));
        for notice in &mut reply.notices {
            let redacted = extension.logbook.redacted(std::mem::take(notice));
            *notice = text::cut(&redacted, MAX_NOTICE_BYTES).to_owned();
        }
        if let Some(error) = &discarded {
            permit.discard(error.code(), reply.usage, cost.clone()).await;
        } else {
            let is_call = |kind: &&BlockKind| matches!(kind, BlockKind::ToolUse(_));
            let calls = reply.content.iter().map(|block| &block.kind).filter(is_call).count();
            permit.succeed(calls, reply.usage, cost.clone()).await;
        }
        Ok(Answer { reply, cost, discarded })
    }
}
