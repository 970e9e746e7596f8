//! The routes, and which of them need a sign-in.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use turnhouse_protocol::api::DaemonStatus;

use crate::{Shared, assets, error::ConsoleError, export, origin, socket};

pub(crate) fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/api/hello", post(hello))
        .route("/api/socket", get(socket::open))
        .route("/api/export", post(export::download))
        .route_layer(from_fn_with_state(shared.clone(), require_sign_in))
        .route("/api/sign-in", post(sign_in))
        .fallback(get(assets::serve))
        .layer(from_fn_with_state(shared.clone(), origin::guard))
        .with_state(shared)
}

async fn require_sign_in(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Result<Response, ConsoleError> {
    shared.sign_in.check(request.headers())?;
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
struct Link {
    token: String,
}

async fn sign_in(
    State(shared): State<Arc<Shared>>,
    Json(link): Json<Link>,
) -> Result<Json<Value>, ConsoleError> {
    Ok(Json(json!({"secret": shared.sign_in.redeem(&link.token)?})))
}

#[derive(Deserialize)]
struct Hello {
    /// A page that is only reconnecting leaves this unset, or it would undo each `turnhouse stop`.
    start: bool,
}

/// The page asks this before it opens its WebSocket, since a browser does not say why one was refused.
async fn hello(
    State(shared): State<Arc<Shared>>,
    Json(hello): Json<Hello>,
) -> Result<Json<Value>, ConsoleError> {
    if hello.start {
        shared.daemon.start().await.map_err(ConsoleError::Outside)?;
    }
    let daemon = shared.client().await?.call(&DaemonStatus::default()).await?;
    let home = std::env::home_dir();
    let home = home.as_deref().and_then(|home| home.to_str());
    Ok(Json(json!({"version": daemon.version, "home": home, "has_team": shared.team.is_some()})))
}
