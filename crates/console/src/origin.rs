//! Keeps other sites out: their requests, their frames, and their scripts.

use std::sync::{Arc, LazyLock};

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap, HeaderValue,
        header::{HOST, ORIGIN},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::{Shared, assets, error::ConsoleError};

/// The page may load only its own files, and pictures that came inside a message. With no Trusted Types policy,
/// the browser also refuses to parse any string as markup.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    format!(
        "default-src 'none'; script-src 'self' '{}'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        assets::import_map_digest()
    )
});

pub(crate) async fn guard(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match check(request.headers(), shared.port) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in [
        ("content-security-policy", POLICY.as_str()),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check(headers: &HeaderMap, port: u16) -> Result<(), ConsoleError> {
    // A site can have its own name lead to 127.0.0.1, and the browser then takes the console for that site.
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let (name, its_port) = host.split_once(':').unwrap_or((host, "80"));
    if !["127.0.0.1", "localhost"].contains(&name) || its_port != port.to_string() {
        return Err(ConsoleError::OtherHost);
    }
    let own = format!("http://{host}");
    match headers.get_all(ORIGIN).iter().all(|origin| *origin == own) {
        true => Ok(()),
        false => Err(ConsoleError::OtherOrigin),
    }
}
