use std::{collections::HashMap, pin::Pin, sync::Arc, time::Duration};

use eventsource_stream::{Event, EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use reqwest::{Client, Method, Proxy, RequestBuilder, Response, Url, header, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use turnhouse_sdk::{
    Error,
    protocol::extension::{Endpoint, ErrorKind},
};

use crate::failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CLIENTS: usize = 16;
const MAX_ERROR_BYTES: usize = 64 * 1024;
/// Bounds one event of a stream, and a whole answer that is not one.
const MAX_PIECE_BYTES: usize = 16 * 1024 * 1024;

/// One client for each proxy, so that connections are used again.
#[derive(Default)]
pub(crate) struct Http(Mutex<HashMap<Option<String>, Client>>);

pub(crate) struct Events {
    events: Pin<Box<dyn Stream<Item = Result<Event, EventStreamError<Error>>> + Send>>,
    /// The parser has no limit of its own.
    unparsed_bytes: Arc<Mutex<usize>>,
}

impl Http {
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        path: &str,
    ) -> Result<T, Error> {
        let response = send(self.request(Method::GET, endpoint, path)?).await?;
        serde_json::from_slice(&read_up_to(response, MAX_PIECE_BYTES).await?).map_err(|error| {
            Error::new(format!("the answer to /{path} cannot be read ({error}); check base_url"))
        })
    }

    pub(crate) async fn events(
        &self,
        endpoint: &Endpoint,
        path: &str,
        body: &Value,
    ) -> Result<Events, Error> {
        let request =
            self.request(Method::POST, endpoint, path)?.header(header::ACCEPT, "text/event-stream");
        let response = send(request.json(body)).await?;
        let kind = response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        if kind.is_some_and(|kind| kind.contains("json") || kind.contains("html")) {
            let body = read_up_to(response, MAX_ERROR_BYTES).await?;
            return Err(failure::not_a_stream(&body));
        }
        let unparsed_bytes = Arc::new(Mutex::new(0));
        let counter = unparsed_bytes.clone();
        let bytes = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(failure::transport)?;
            let mut unparsed = counter.lock();
            *unparsed += chunk.len();
            if *unparsed > MAX_PIECE_BYTES {
                Err(Error::new("an event is larger than 16 MiB"))
            } else {
                Ok(chunk)
            }
        });
        Ok(Events { events: Box::pin(bytes.eventsource()), unparsed_bytes })
    }

    fn request(
        &self,
        method: Method,
        endpoint: &Endpoint,
        path: &str,
    ) -> Result<RequestBuilder, Error> {
        let mut url = Url::parse(&endpoint.base_url)
            .map_err(|error| Error::new(format!("base_url: {error}")))?;
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        let request = self.client(&endpoint.proxy)?.request(method, url);
        match &endpoint.api_key {
            None => Ok(request),
            Some(key) if key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(request.bearer_auth(key))
            }
            Some(_) => Err(Error::new("the key holds a space or a character that is not ASCII")
                .with_kind(ErrorKind::Auth)),
        }
    }

    fn client(&self, proxy: &Option<String>) -> Result<Client, Error> {
        let mut clients = self.0.lock();
        if let Some(client) = clients.get(proxy) {
            return Ok(client.clone());
        }
        let mut builder = Client::builder()
            .user_agent(concat!("turnhouse/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            // A redirect would take the prompt somewhere that the user did not name.
            .redirect(redirect::Policy::none())
            .no_proxy();
        if let Some(proxy) = proxy {
            builder = builder.proxy(
                Proxy::all(proxy).map_err(|_| Error::new("the proxy variable is not a URL"))?,
            );
        }
        let client = builder.build().map_err(failure::transport)?;
        if clients.len() == MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(proxy.clone(), client.clone());
        Ok(client)
    }
}

impl Events {
    /// The `data` of the next event.
    pub(crate) async fn next(&mut self) -> Result<Option<String>, Error> {
        let event = self.events.next().await.transpose().map_err(|error| match error {
            EventStreamError::Transport(error) => error,
            _ => Error::new("the answer is not a stream of events in UTF-8"),
        })?;
        *self.unparsed_bytes.lock() = 0;
        Ok(event.map(|event| event.data))
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await.map_err(failure::transport)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let wait = response
        .headers()
        .get(header::RETRY_AFTER)
        .and_then(|wait| wait.to_str().ok()?.parse().ok());
    let error =
        failure::status(status, &read_up_to(response, MAX_ERROR_BYTES).await.unwrap_or_default());
    Err(match wait {
        Some(seconds) => error.with_retry_after(Duration::from_secs(seconds)),
        None => error,
    })
}

async fn read_up_to(mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await.map_err(failure::transport)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
