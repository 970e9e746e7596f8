//! The routes, and the key that guards them.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{self, Bytes},
    extract::{Path, Request, State},
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::StreamExt;
use serde_json::{Value, json};
use turnhouse_protocol::ModelId;
use turnhouse_protocol::api::{
    DaemonStatus, KeyCheck, KeyToken, ModelCountTokens, ModelList, ModelStream,
};

use crate::{
    Gateway,
    api::Api,
    chat::Chat,
    embeddings::Embeddings,
    error::{ApiError, Dialect},
    messages::Messages,
    reply::Reply,
    request::{self, MAX_BODY_BYTES},
    responses::Responses,
    token,
};

/// An application's key. None stands for the gateway's own.
type Key = Option<KeyToken>;
type Shared = State<Arc<Gateway>>;

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(complete::<Chat>))
        .route("/v1/responses", post(complete::<Responses>))
        .route("/v1/messages", post(complete::<Messages>))
        .route("/v1/embeddings", post(complete::<Embeddings>))
        .route("/v1/messages/count_tokens", post(count_tokens))
        .route("/v1/models", get(models))
        .route("/v1/models/{*id}", get(model))
        .route("/health", get(health))
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .with_state(gateway)
}

/// When a client hangs up, axum drops this future or the streamed body. That cancels the call.
async fn complete<A: Api>(State(gateway): Shared, request: Request) -> Response {
    // Boxed, since it is larger than the long wait for the reply.
    let begun = Box::pin(async {
        let (key, headers, body) = gateway.admit(request).await?;
        let mut read = request::read::<A>(&body, &headers)?;
        read.call.token = key;
        let memo = gateway.reasoning.restore(&mut read.call);
        let events = gateway.link.stream(&read.call, body.len()).await?;
        Ok::<_, ApiError>(Reply::new(read.writer, read.options, events, memo))
    });
    match begun.await {
        Ok(reply) => reply.respond().await,
        Err(error) => error.respond(A::DIALECT),
    }
}

async fn count_tokens(State(gateway): Shared, request: Request) -> Response {
    let counted = async {
        let (token, headers, body) = gateway.admit(request).await?;
        let mut call: ModelStream = request::read::<Messages>(&body, &headers)?.call;
        call.token = token;
        let client = gateway.link.client_for(body.len()).await?;
        Ok(json!({"input_tokens": client.call(&ModelCountTokens(call)).await?.input_tokens}))
    };
    answer(counted.await, Dialect::Anthropic)
}

/// An entry has the fields of both makers' lists.
async fn models(State(gateway): Shared, headers: HeaderMap) -> Response {
    let listed = gateway.models(None, &headers).await.map(|data| {
        let [first, last] = [data.first(), data.last()].map(|model| model.map(|it| &it["id"]));
        json!({"object": "list", "has_more": false, "first_id": first, "last_id": last, "data": data})
    });
    answer(listed, Dialect::of(&headers))
}

async fn model(State(gateway): Shared, Path(id): Path<String>, headers: HeaderMap) -> Response {
    // An alias is found as its model is, whether or not that is listed.
    let real = id.parse::<ModelId>().ok();
    let only = real.as_ref().map_or(id.clone(), |it| format!("{}:{}", it.plugin(), it.provider()));
    let found = gateway.models(Some(only), &headers).await.and_then(|models| {
        let is_meant = |model: &Value| match real {
            Some(_) => model["id"] == id,
            None => !model["id"].as_str().is_some_and(|it| it.starts_with(&format!("{id}:"))),
        };
        let mut model = models.into_iter().find(is_meant).ok_or(ApiError::NoModel)?;
        model["id"] = id.as_str().into();
        Ok(model)
    });
    answer(found, Dialect::of(&headers))
}

/// It needs no key, and so says nothing but whether the daemon answers.
async fn health(State(gateway): Shared) -> Response {
    let status = gateway.link.call(&DaemonStatus::default()).await;
    let status = status.map_err(|_| ApiError::NoDaemon("the daemon does not answer".into()));
    answer(status.map(|_| json!({"status": "ok"})), Dialect::OpenAi)
}

async fn no_route(State(gateway): Shared, uri: Uri, request: Request) -> Response {
    let is_messages = uri.path().contains("/v1/messages");
    let dialect = if is_messages { Dialect::Anthropic } else { Dialect::of(request.headers()) };
    gateway.admit(request).await.err().unwrap_or(ApiError::NoRoute).respond(dialect)
}

fn answer(result: Result<Value, ApiError>, dialect: Dialect) -> Response {
    result.map_or_else(|error| error.respond(dialect), |body| Json(body).into_response())
}

impl Gateway {
    /// Keeps a body only once its key is known to be good.
    async fn admit(&self, request: Request) -> Result<(Key, HeaderMap, Bytes), ApiError> {
        let (head, body) = request.into_parts();
        match self.key(&head.headers).await {
            Ok(key) => {
                let body =
                    body::to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| ApiError::Body)?;
                Ok((key, head.headers, body))
            }
            Err(error) => {
                // A client that is still sending would otherwise see a reset, and no reason.
                let mut body = body.into_data_stream();
                while let Some(Ok(_)) = body.next().await {}
                Err(error)
            }
        }
    }

    /// The daemon is asked about an application's key each time, so that revoking one holds at once.
    async fn key(&self, headers: &HeaderMap) -> Result<Key, ApiError> {
        for token in token::presented(headers) {
            if self.token.is(&token) {
                return Ok(None);
            }
            if self.link.call(&KeyCheck::new(token.clone())).await?.name.is_some() {
                return Ok(Some(token));
            }
        }
        Err(ApiError::Unauthorized)
    }

    async fn models(
        &self,
        only: Option<String>,
        headers: &HeaderMap,
    ) -> Result<Vec<Value>, ApiError> {
        let mut list = ModelList::default();
        list.only = only;
        list.token = self.key(headers).await?;
        list.env = Some(self.link.env.clone());
        let listed = self.link.call(&list).await?;
        let models = listed.models.iter().map(|model| (&model.id, &model.id));
        let aliases = listed.aliases.iter().filter(|(name, _)| !name.contains('*'));
        let entry = |(id, real): (&String, &String)| {
            json!({
                "id": id, "object": "model", "created": 0, "owned_by": real.split(':').next(),
                "type": "model", "display_name": id, "created_at": "1970-01-01T00:00:00Z",
            })
        };
        Ok(models.chain(aliases).map(entry).collect())
    }
}
