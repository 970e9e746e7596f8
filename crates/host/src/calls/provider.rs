//! Calls to a provider. Each takes a permit, which only the gate can make.

use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use turnhouse_capture::Piece;
use turnhouse_catalogue::Pricing;
use turnhouse_gate::CallPermit;
use turnhouse_home::text;
use turnhouse_protocol::{
    BlockKind, Cost, Method,
    extension::{ErrorKind, PROVIDER_COMPLETE, ProviderRequest, Reply, ToolSpec},
};

use super::{
    destination::EndpointResolver,
    reply::read_reply,
    route::SidecarRoute,
    slot::Slot,
    stop_reason,
    stream::{Delta, StreamLimits, StreamWatch},
};
use crate::{
    egress::withhold_key,
    error::HostError,
    extension::Extension,
    supervisor::scope::Scope,
    synaps::{Protocol, v1},
};

const MAX_NOTICES: usize = 8;
const MAX_NOTICE_BYTES: usize = 512;

/// The tools of a request, serialized once so that every round can send the same JSON.
#[derive(Clone, Default)]
pub struct ShownTools {
    json: Option<Arc<RawValue>>,
    piece: OnceLock<Piece>,
}

impl ShownTools {
    pub fn new(tools: &[ToolSpec]) -> Self {
        let json = (!tools.is_empty()).then(|| to_raw_value(tools).ok()).flatten();
        Self { json: json.map(Into::into), piece: OnceLock::new() }
    }

    pub fn piece(&self) -> Piece {
        *self.piece.get_or_init(|| Piece::of(self))
    }

    pub fn is_empty(&self) -> bool {
        self.json.is_none()
    }
}

impl Serialize for ShownTools {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.json {
            Some(json) => json.serialize(serializer),
            None => [(); 0].serialize(serializer),
        }
    }
}

/// A request as it is sent, with its tools put back in.
#[derive(Serialize)]
struct Params<'a> {
    #[serde(flatten)]
    request: &'a ProviderRequest,
    tools: &'a ShownTools,
}

/// The params that a sidecar which speaks `protocol` is sent.
pub fn request_params<'a>(
    protocol: Protocol,
    request: &'a mut ProviderRequest,
    tools: &'a ShownTools,
) -> impl Serialize + Sync + 'a {
    if protocol == Protocol::V1 {
        v1::simplify(request);
    }
    Params { request, tools }
}

/// A provider's reply, and what it cost.
pub struct Answer {
    pub reply: Reply,
    pub cost: Option<Cost>,
    /// Why the reply must not be used, though it has to be paid for.
    pub discarded: Option<HostError>,
}

impl Answer {
    /// Prices a reply, decides whether it can be used, and bounds and redacts its notices.
    fn new(mut reply: Reply, pricing: &Pricing, extension: &Extension) -> Self {
        let cost = pricing.cost(&reply);
        reply.notices.truncate(MAX_NOTICES);
        let discarded = stop_reason::judge(&mut reply)
            .map(|(fault, detail)| extension.fault(fault, Some(detail)));
        for notice in &mut reply.notices {
            let redacted = extension.log.redacted(std::mem::take(notice));
            *notice = text::cut(&redacted, MAX_NOTICE_BYTES).to_owned();
        }
        Self { reply, cost, discarded }
    }

    /// Queues the call's outcome for the audit log.
    fn record(&self, permit: CallPermit) {
        let Self { reply, cost, discarded } = self;
        if let Some(error) = discarded {
            permit.discard(error.code(), reply.usage, cost.clone());
        } else {
            let blocks = reply.content.iter();
            let tool_calls =
                blocks.filter(|block| matches!(block.kind, BlockKind::ToolUse(_))).count();
            permit.succeed(tool_calls, reply.usage, cost.clone());
        }
    }
}

/// Room in a sidecar for one call to one model.
pub struct ProviderSlot<'a> {
    slot: Slot,
    route: &'a SidecarRoute,
    resolver: &'a EndpointResolver,
}

impl<'a> ProviderSlot<'a> {
    /// Waits for room on `route`, or returns `None` if its process is retired first.
    pub(crate) async fn reserve(
        route: &'a SidecarRoute,
        resolver: &'a EndpointResolver,
        scope: Scope<'_>,
    ) -> Result<Option<Self>, HostError> {
        let address = route.endpoint.as_ref().map(|endpoint| endpoint.base_url.as_str());
        let slot = Slot::acquire(&route.sidecar.process, address, scope.held).await?;
        Ok(slot.map(|slot| Self { slot, route, resolver }))
    }

    /// Makes the call, and records its outcome through `permit`.
    ///
    /// - `permit` must name the model that this slot was reserved for, or nothing is sent.
    /// - The request's tools go in `tools`, and `request` must have none of its own.
    /// - `show` gets the live events, and must not block.
    ///
    /// Dropping the future cancels the call, and `show` is not called again.
    pub async fn call(
        self,
        mut permit: CallPermit,
        (mut request, tools): (Box<ProviderRequest>, &ShownTools),
        limits: StreamLimits,
        show: impl FnMut(Delta) + Send + 'static,
    ) -> Result<Answer, HostError> {
        let Self { slot, route: SidecarRoute { model, endpoint, figures, .. }, resolver } = self;
        if let Err(mismatch) = permit.check(model) {
            let error = HostError::from(mismatch);
            permit.fail(error.code());
            return Err(error);
        }

        let connection = slot.process.connection.clone();
        request.provider_id = model.provider().to_owned();
        request.model_id = model.model().to_owned();
        request.model = model.to_string();
        request.endpoint.clone_from(endpoint);
        let grant = slot.process.grant.as_ref();
        let withheld = Box::pin(withhold_key(
            &connection.extension,
            grant,
            model.provider(),
            &mut request.endpoint,
        ));
        let _lease = match withheld.await {
            Ok(lease) => lease,
            Err(error) => {
                permit.fail(error.code());
                return Err(error);
            }
        };
        let method = if permit.call().streamed { ProviderRequest::NAME } else { PROVIDER_COMPLETE };
        let params = request_params(connection.protocol, &mut request, tools);

        let watch = Arc::new(StreamWatch::new(limits));
        let result = tokio::select! {
            biased;
            fault = watch.broken_limit() => Err(connection.extension.fault(fault, None)),
            result = slot.send(method, &params, Some(watch.clone().listener(show))) => result,
        };
        if let Some(first) = watch.first_event() {
            permit.saw_first_event(first.into_std());
        }

        permit.saw_reply_bytes(result.as_ref().map_or(watch.bytes(), |json| json.get().len()));
        let result = result.and_then(|result| read_reply(&connection, &result, limits.max_bytes));
        let request_id = match &result {
            Ok(reply) => reply.request_id.clone(),
            Err(error) => error.reported().and_then(|data| data.request_id.clone()),
        };
        request_id
            .into_iter()
            .for_each(|id| permit.saw_request_id(connection.extension.log.redacted(id)));
        match result {
            Ok(mut reply) => {
                permit.saw_losses(&reply.losses);
                reply.losses = permit.call().losses.iter().map(|it| it.name().into()).collect();
                let answer = Answer::new(reply, &figures.pricing, &connection.extension);
                answer.record(permit);
                Ok(answer)
            }
            Err(error) => {
                // The key may have expired, and its command may give a new one.
                if error.reported().is_some_and(|data| data.kind == ErrorKind::Auth) {
                    resolver.forget_keys();
                }
                permit.fail(error.code());
                Err(error)
            }
        }
    }
}
