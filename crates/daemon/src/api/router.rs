//! From a line to a method of the table, and back to a reply.

use std::{
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicU64, Ordering},
};

use futures_util::FutureExt;
use jsonrpsee::{
    core::{
        server::{
            BatchResponseBuilder, BoundedSubscriptions, ConnectionId, Extensions, MethodCallback,
            MethodResponse, Methods, SubscriptionState,
        },
        traits::IdProvider,
    },
    types::{Id, InvalidRequest, Notification, Params, Request, SubscriptionId},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use turnhouse_home::text;
use turnhouse_protocol::{
    Method,
    api::{DaemonShutdown, SessionCreate, TurnRun, TurnStart},
};

use super::{caller::Caller, error::ApiError, outlet::Outlet, validate};
use crate::config::DaemonSection;

const MAX_DEPTH: usize = 128;
const MAX_BATCH_REQUESTS: usize = 1024;
/// These may begin while earlier requests wait for the disk, since they depend on nothing that those
/// have yet to do.
const OVERLAPPING: [&str; 3] = [SessionCreate::NAME, TurnStart::NAME, TurnRun::NAME];

/// Answers the lines of one connection.
pub(super) struct Router {
    methods: Methods,
    connection: ConnectionId,
    pub(super) outlet: Outlet,
    subscriptions: BoundedSubscriptions,
    max_batch_bytes: usize,
}

/// How a request came, which decides whether it may run.
#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    Alone,
    InBatch,
    Overloaded,
}

/// A request, or a notification, which has no id and gets no reply.
struct Invocation<'a> {
    id: Option<Id<'static>>,
    method: String,
    params: Option<&'a RawValue>,
}

pub(super) fn error_reply(id: Id<'_>, error: ApiError) -> Box<RawValue> {
    MethodResponse::error(id, error).into_json()
}

pub(super) fn asks_to_stop(line: &[u8]) -> bool {
    let call = serde_json::from_slice(line).ok().and_then(Invocation::parse);
    call.is_some_and(|call| call.method == DaemonShutdown::NAME)
}

impl Router {
    pub(super) fn new(methods: Methods, id: usize, outlet: Outlet, limits: &DaemonSection) -> Self {
        Self {
            methods,
            connection: ConnectionId(id),
            outlet,
            subscriptions: BoundedSubscriptions::new(limits.max_subscriptions),
            max_batch_bytes: limits.max_frame_bytes.0,
        }
    }

    /// None if nothing is to be sent back, as for a notification.
    pub(super) async fn answer(
        &self,
        line: Vec<u8>,
        caller: &Caller,
        overloaded: bool,
    ) -> Option<Box<RawValue>> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let json = match serde_json::from_slice::<&RawValue>(line) {
            _ if turnhouse_rpc::nests_deeper_than(line, MAX_DEPTH) => {
                return Some(error_reply(id_of(line), ApiError::TooDeep(MAX_DEPTH)));
            }
            Ok(json) => json,
            Err(error) => return Some(error_reply(Id::Null, ApiError::NotJson(error.to_string()))),
        };
        let arrival = |usual| if overloaded { Arrival::Overloaded } else { usual };
        if json.get().starts_with('[') {
            return self.answer_batch(json, caller, arrival(Arrival::InBatch)).await;
        }
        self.answer_one(json, caller, arrival(Arrival::Alone)).await.map(MethodResponse::into_json)
    }

    async fn answer_batch(
        &self,
        json: &RawValue,
        caller: &Caller,
        arrival: Arrival,
    ) -> Option<Box<RawValue>> {
        if turnhouse_rpc::has_too_many_values(json.get().as_bytes()) {
            return Some(error_reply(Id::Null, ApiError::TooDense));
        }
        let caller = &Caller { overlap_permits: None, ..caller.clone() };
        let requests: Vec<&RawValue> = serde_json::from_str(json.get()).unwrap_or_default();
        if !(1..=MAX_BATCH_REQUESTS).contains(&requests.len()) {
            return Some(error_reply(
                Id::Null,
                ApiError::Request("a batch holds 1 to 1024 requests"),
            ));
        }
        let mut replies = BatchResponseBuilder::new_with_limit(self.max_batch_bytes);
        for request in requests {
            if let Some(reply) = self.answer_one(request, caller, arrival).await
                && let Err(too_large) = replies.append(reply)
            {
                return Some(too_large.into_json());
            }
        }
        (!replies.is_empty()).then(|| MethodResponse::from_batch(replies.finish()).into_json())
    }

    async fn answer_one(
        &self,
        json: &RawValue,
        caller: &Caller,
        arrival: Arrival,
    ) -> Option<MethodResponse> {
        let Some(call) = Invocation::parse(json) else {
            let error = ApiError::Request(
                r#"it needs "jsonrpc": "2.0", a method, and as its id a string or a whole number from 0"#,
            );
            return Some(MethodResponse::error(id_of(json.get().as_bytes()), error));
        };
        let invoked = AssertUnwindSafe(self.invoke(&call, caller, arrival)).catch_unwind().await;
        let id = call.id?;
        let response = invoked.unwrap_or(Err(ApiError::Panicked));
        response.unwrap_or_else(|error| Some(MethodResponse::error(id, error)))
    }

    /// None if the method has replied by itself, as a subscription does.
    async fn invoke(
        &self,
        call: &Invocation<'_>,
        caller: &Caller,
        arrival: Arrival,
    ) -> Result<Option<MethodResponse>, ApiError> {
        if arrival == Arrival::Overloaded {
            return Err(ApiError::Busy("open requests on this connection"));
        }
        let Some(callback) = self.methods.method(&call.method) else {
            let nearest = text::nearest(&call.method, self.methods.method_names());
            return Err(ApiError::NoMethod(nearest.unwrap_or_default().to_owned()));
        };
        if !OVERLAPPING.contains(&&*call.method) {
            caller.in_order().await;
        }
        let id = call.id.clone().unwrap_or(Id::Null);
        let params = Params::new(call.params.map(RawValue::get));
        let mut extensions = Extensions::new();
        extensions.insert(caller.clone());
        Ok(Some(match callback {
            MethodCallback::Sync(method) => method(id, params, usize::MAX, extensions),
            MethodCallback::Async(method) => {
                method(id, params.into_owned(), self.connection, usize::MAX, extensions).await
            }
            MethodCallback::Subscription(_) if arrival == Arrival::InBatch || call.id.is_none() => {
                return Err(ApiError::Request(
                    "a subscription needs a request of its own, with an id",
                ));
            }
            MethodCallback::Subscription(method) => {
                let subscription_permit =
                    self.subscriptions.acquire().ok_or(ApiError::Busy("subscriptions"))?;
                let state = SubscriptionState {
                    conn_id: self.connection,
                    id_provider: &Counter,
                    subscription_permit,
                };
                let subscribed = method(id, params, self.outlet.sink(), state, extensions);
                let response = subscribed.await;
                return Ok((!response.is_subscription()).then_some(response));
            }
            MethodCallback::Unsubscription(method) => {
                let positional = positional_subscription(&params)?;
                method(id, Params::new(Some(&positional)), self.connection, usize::MAX, extensions)
            }
        }))
    }
}

impl<'a> Invocation<'a> {
    fn parse(json: &'a RawValue) -> Option<Self> {
        #[derive(Deserialize)]
        struct Parts<'a> {
            #[serde(borrow)]
            id: Option<&'a RawValue>,
            params: Option<&'a RawValue>,
        }

        let json = Some(json.get()).filter(|json| json.starts_with('{'))?;
        let Parts { id, params } = serde_json::from_str(json).ok()?;
        if let Ok(request) = serde_json::from_str::<Request<'_>>(json) {
            return Some(Self {
                method: request.method.into_owned(),
                id: Some(request.id.into_owned()),
                params,
            });
        }
        let notification: Notification<'_, Option<&RawValue>> = serde_json::from_str(json).ok()?;
        id.is_none().then(|| Self { id: None, method: notification.method.into_owned(), params })
    }
}

fn id_of(json: &[u8]) -> Id<'_> {
    let request = serde_json::from_slice::<InvalidRequest<'_>>(json).ok();
    request
        .filter(|_| json.trim_ascii_start().starts_with(b"{"))
        .map_or(Id::Null, |request| request.id)
}

/// jsonrpsee takes `[ID]`. Clients may send that, or `{"subscription": ID}` like all other params.
fn positional_subscription(params: &Params<'_>) -> Result<String, ApiError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Named {
        subscription: u64,
    }

    let id = params
        .one::<u64>()
        .or_else(|_| validate::parse(params).map(|Named { subscription }| subscription))?;
    Ok(format!("[{id}]"))
}

/// Small ids, which every language's JSON numbers can hold.
#[derive(Debug)]
struct Counter;

impl IdProvider for Counter {
    fn next_id(&self) -> SubscriptionId<'static> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed).into()
    }
}
