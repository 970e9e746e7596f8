//! `turnhouse gateway`: OpenAI's Chat Completions API on loopback, as a client of the daemon.

mod error;
mod reply;
mod request;
mod token;

use std::{net::Ipv4Addr, sync::Arc};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, Request, State, rejection::BytesRejection},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use futures_util::{StreamExt, future::ready};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use turnhouse_client::Client;
use turnhouse_home::Home;
use turnhouse_protocol::api::{Environment, ModelList};

use self::{error::Refusal, reply::Completion, request::Chat, token::Token};
use crate::{connect, failure::Failure, terminal};

/// Leaves room in a line of the socket API for the environment.
const MAX_BODY_BYTES: usize = 30 << 20;

struct Gateway {
    home: Home,
    token: Token,
    env: Environment,
}

pub(crate) async fn run(home: &Home, port: u16, json: bool) -> Result<(), Failure> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|source| Failure::Port { port, source })?;
    connect::client(home).await?;
    let (token, address) = (Token::load(home)?, listener.local_addr()?);
    let url = format!("http://{address}/v1");
    let greeting = format!("listening on {url}; the API key is in {}", token.place());
    terminal::report(json, &json!({"url": url, "token_file": token.file}), greeting)?;

    let gateway = Arc::new(Gateway { home: home.clone(), token, env: environment(address.port()) });
    let routes = Router::new()
        .route("/v1/chat/completions", post(complete))
        .route("/v1/models", get(models))
        .route("/v1/models/{*id}", get(model))
        .fallback(async || Refusal::NoRoute)
        .method_not_allowed_fallback(async || Refusal::NoRoute)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(gateway.clone(), authorise));
    Ok(axum::serve(listener, routes.with_state(gateway)).await?)
}

/// The shell may have been set up for the gateway's clients, and it must not call itself.
fn environment(port: u16) -> Environment {
    const FOR_CLIENTS: [&str; 2] = ["OPENAI_BASE_URL", "OPENAI_API_KEY"];
    let env = Environment::current();
    let own = ["127.0.0.1", "localhost"].map(|host| format!("http://{host}:{port}/"));
    let is_own =
        env.get(FOR_CLIENTS[0]).is_some_and(|url| own.iter().any(|own| url.starts_with(own)));
    env.iter().filter(|(name, _)| !(is_own && FOR_CLIENTS.contains(name))).collect()
}

async fn authorise(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !gateway.token.admits(request.headers()) {
        // A client that is still sending would see a reset, and never the reason.
        request
            .into_body()
            .into_data_stream()
            .take_while(|chunk| ready(chunk.is_ok()))
            .count()
            .await;
        return Err(Refusal::Token);
    }
    Ok(next.run(request).await)
}

/// A client that hangs up drops this, or the body that it gives, and the subscription with it.
async fn complete(
    State(gateway): State<Arc<Gateway>>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Refusal> {
    let chat = Chat::parse(&body?)?;
    let (is_streamed, completion) = (chat.is_streamed(), Completion::new(&chat));
    let mut asked = chat.translate()?;
    asked.env = Some(gateway.env.clone());
    let events = gateway.client().await?.stream(&asked).await?;
    if is_streamed { completion.stream(events).await } else { completion.whole(events).await }
}

async fn models(State(gateway): State<Arc<Gateway>>) -> Result<Json<Value>, Refusal> {
    Ok(Json(json!({"object": "list", "data": gateway.models(None).await?})))
}

async fn model(
    State(gateway): State<Arc<Gateway>>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Refusal> {
    let provider = Vec::from_iter(id.split(':').take(2)).join(":");
    let found = gateway.models(Some(provider)).await?.into_iter().find(|model| model["id"] == id);
    found.map(Json).ok_or(Refusal::NoModel)
}

impl Gateway {
    /// The daemon may have been stopped since the last request.
    async fn client(&self) -> Result<Client, Refusal> {
        let daemon = connect::ensure(&self.home, &connect::ON_DEMAND).await;
        Ok(daemon.map_err(|failure| Refusal::NoDaemon(failure.to_string()))?.client)
    }

    async fn models(&self, only: Option<String>) -> Result<Vec<Value>, Refusal> {
        let mut list = ModelList::default();
        (list.only, list.env) = (only, Some(self.env.clone()));
        let models = self.client().await?.call(&list).await?.models;
        let entry = |id: &str| json!({"id": id, "object": "model", "created": 0, "owned_by": id.split(':').next()});
        Ok(models.iter().map(|model| entry(&model.id)).collect())
    }
}
