//! The gateway: OpenAI's Chat Completions API, served by an ordinary client of the daemon.
//!
//! Each request becomes one `model.stream` call, so it passes the same trust gate and leaves the
//! same audit records as any other. The gateway keeps no sessions and runs no tools.
//!
//! The program that runs it supplies the listening socket, the API key and the way to the daemon.

mod error;
mod reply;
mod request;
mod token;

use std::{io, sync::Arc};

use axum::{
    BoxError, Extension, Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Request, State, rejection::BytesRejection},
    http::HeaderMap,
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use futures_util::{StreamExt, future::BoxFuture};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use turnhouse_client::Client;

use turnhouse_protocol::api::{Environment, KeyCheck, KeyToken, ModelList};

pub use self::token::Token;
use self::{error::ApiError, reply::Completion, request::ChatRequest};

/// Leaves room in a line of the socket API for the environment.
const MAX_BODY_BYTES: usize = 30 << 20;

/// Connects to the daemon, and starts it if need be. This is called for each request, since the
/// daemon may have been stopped after the last one.
pub type Connect = Box<dyn Fn() -> BoxFuture<'static, Result<Client, BoxError>> + Send + Sync>;

/// An application's key. None stands for the gateway's own.
type Key = Option<KeyToken>;

/// What all requests share.
struct Gateway {
    connect: Connect,
    token: Token,
    /// Sent with each call, so that providers find the keys of the shell that started the gateway.
    env: Environment,
}

/// Serves `/v1/chat/completions` and `/v1/models` to clients that bear `token`, for ever.
pub async fn serve(listener: TcpListener, token: Token, connect: Connect) -> io::Result<()> {
    let env = environment(listener.local_addr()?.port());
    let gateway = Arc::new(Gateway { connect, token, env });
    let routes = Router::new()
        .route("/v1/chat/completions", post(complete))
        .route("/v1/models", get(models))
        .route("/v1/models/{*id}", get(model))
        .fallback(async || ApiError::NoRoute)
        .method_not_allowed_fallback(async || ApiError::NoRoute)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(gateway.clone(), authorise));
    axum::serve(listener, routes.with_state(gateway)).await
}

/// This process's environment, less any OpenAI settings that point at the gateway itself. A shell
/// that is set up for the gateway's clients would otherwise make it call itself.
fn environment(port: u16) -> Environment {
    const BASE_URL: &str = "OPENAI_BASE_URL";
    const API_KEY: &str = "OPENAI_API_KEY";

    let env = Environment::current();
    let own_urls = ["127.0.0.1", "localhost"].map(|host| format!("http://{host}:{port}/"));
    let is_own_url = |url: &str| own_urls.iter().any(|own| url.starts_with(own));
    if !env.get(BASE_URL).is_some_and(is_own_url) {
        return env;
    }
    env.iter().filter(|(name, _)| ![BASE_URL, API_KEY].contains(name)).collect()
}

async fn authorise(
    State(gateway): State<Arc<Gateway>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    match gateway.key(token::presented(request.headers())).await {
        Ok(key) => {
            request.extensions_mut().insert(key);
            Ok(next.run(request).await)
        }
        Err(error) => {
            // Read the body first: a client that is still sending would see a reset, and no reason.
            let mut body = request.into_body().into_data_stream();
            while let Some(Ok(_)) = body.next().await {}
            Err(error)
        }
    }
}

/// When a client hangs up, axum drops this future or the streamed body. That drops the
/// subscription, which cancels the call.
async fn complete(
    State(gateway): State<Arc<Gateway>>,
    Extension(key): Extension<Key>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, ApiError> {
    let chat = ChatRequest::parse(&body?)?;
    let is_streamed = chat.is_streamed();
    let completion = Completion::new(&chat);
    let mut call = chat.translate()?;
    call.env = Some(gateway.env.clone());
    call.token = key;
    call.traceparent = headers.get("traceparent").and_then(|it| it.to_str().ok()).map(Into::into);
    let events = gateway.client().await?.stream(&call).await?;
    if is_streamed { completion.stream(events).await } else { completion.whole(events).await }
}

async fn models(
    State(gateway): State<Arc<Gateway>>,
    Extension(key): Extension<Key>,
) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!({"object": "list", "data": gateway.models(None, key).await?})))
}

async fn model(
    State(gateway): State<Arc<Gateway>>,
    Extension(key): Extension<Key>,
    Path(id): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let provider = Vec::from_iter(id.split(':').take(2)).join(":");
    let found =
        gateway.models(Some(provider), key).await?.into_iter().find(|model| model["id"] == id);
    found.map(Json).ok_or(ApiError::NoModel)
}

impl Gateway {
    /// The daemon is asked about an application's key each time, so that revoking one holds at once.
    async fn key(&self, presented: Option<KeyToken>) -> Result<Key, ApiError> {
        let token = presented.ok_or(ApiError::Unauthorized)?;
        if self.token.is(&token) {
            return Ok(None);
        }
        let checked = self.client().await?.call(&KeyCheck::new(token.clone())).await?;
        checked.name.map(|_| Some(token)).ok_or(ApiError::Unauthorized)
    }

    async fn client(&self) -> Result<Client, ApiError> {
        (self.connect)().await.map_err(ApiError::NoDaemon)
    }

    async fn models(&self, only: Option<String>, key: Key) -> Result<Vec<Value>, ApiError> {
        let mut list = ModelList::default();
        list.only = only;
        list.token = key;
        list.env = Some(self.env.clone());
        let models = self.client().await?.call(&list).await?.models;
        Ok(models.iter().map(|model| model_entry(&model.id)).collect())
    }
}

fn model_entry(id: &str) -> Value {
    let plugin = id.split(':').next();
    json!({"id": id, "object": "model", "created": 0, "owned_by": plugin})
}
