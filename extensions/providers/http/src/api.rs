//! Requests to one endpoint.

use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};
use turnhouse_sdk::{Error, protocol::extension::Reply};

use futures_util::TryStreamExt;
use reqwest::{
    Client, RequestBuilder, Response, Url,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap},
};
use serde_json::Value;
use turnhouse_sdk::protocol::extension::Endpoint;

use crate::{
    Events, RequestError, ServerError, StreamFormat, connection::secret_header, custom_headers,
};

/// For all the look-ups of one request together. A turn may be waiting for them.
const LOOKUP_TIME: Duration = Duration::from_secs(5);
const MAX_LOOKUP_BYTES: usize = 16 * 1024 * 1024;
const MAX_WHOLE_MIB: usize = 96;
const MAX_ERROR_BYTES: usize = 64 * 1024;
const REQUEST_ID_HEADERS: [&str; 4] =
    ["x-request-id", "request-id", "x-amzn-requestid", "apim-request-id"];

/// A URL under an endpoint's `base_url`, with the headers to send there.
///
/// Only its path and query can be changed, so a key goes to no other host.
#[derive(Clone)]
pub struct Api {
    client: Client,
    url: Url,
    headers: HeaderMap,
    /// The deadline that all of its look-ups share.
    lookups_end: Instant,
    /// The server's id for the last request of this, or of any made from it.
    request_id: Arc<Mutex<Option<String>>>,
}

impl Api {
    pub(crate) fn new(client: Client, endpoint: &Endpoint) -> Result<Self, RequestError> {
        let url = Url::parse(&endpoint.base_url).map_err(|_| RequestError::BaseUrl)?;
        let lookups_end = Instant::now() + LOOKUP_TIME;
        Ok(Self {
            client,
            url,
            headers: custom_headers(endpoint)?,
            lookups_end,
            request_id: Arc::default(),
        })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Adds the server's id for the request that gave this result.
    pub fn label(&self, result: Result<Reply, Error>) -> Result<Reply, Error> {
        let id = self.request_id.lock().take();
        let mut reply = result.map_err(|error| error.with_request_id(id.clone()))?;
        reply.request_id = id;
        Ok(reply)
    }

    /// Adds a header, unless the user has set one of that name.
    pub fn with_header(mut self, name: &str, value: &str) -> Result<Self, RequestError> {
        let (name, value) = secret_header(name, value)?;
        self.headers.entry(name).or_insert(value);
        Ok(self)
    }

    /// Adds to a header that is a list.
    pub fn with_list_item(mut self, name: &str, value: &str) -> Result<Self, RequestError> {
        let (name, value) = secret_header(name, value)?;
        self.headers.append(name, value);
        Ok(self)
    }

    /// Sends the endpoint's key, if it has one, in the header that it names or else in `usual`.
    pub fn with_key(self, usual: &str, endpoint: &Endpoint) -> Result<Self, RequestError> {
        let Some(key) = &endpoint.api_key else { return Ok(self) };
        if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(RequestError::Key);
        }
        let name = endpoint.api_key_header.as_deref().unwrap_or(usual);
        let scheme = if name.eq_ignore_ascii_case("authorization") { "Bearer " } else { "" };
        self.with_header(name, &format!("{scheme}{key}"))
    }

    /// The URL further down the path. Each segment is escaped, so it may be a model's id.
    pub fn at(&self, segments: &[&str]) -> Self {
        let mut api = self.clone();
        if let Ok(mut path) = api.url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        api
    }

    /// The URL one step up the path, if that ends in `segment`. Otherwise the same URL.
    pub fn above(&self, segment: &str) -> Self {
        let mut api = self.clone();
        let path = self.url.path().trim_end_matches('/');
        if let Some((parent, _)) = path.rsplit_once('/').filter(|(_, last)| *last == segment) {
            api.url.set_path(parent);
        }
        api
    }

    pub fn with_query(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    /// Looks up the JSON at this URL.
    pub async fn get(&self) -> Result<Value, RequestError> {
        self.look_up(self.client.get(self.url.clone())).await
    }

    /// The entries of a list of models, each of which has an `id`.
    pub async fn listing(&self) -> Result<Vec<Value>, RequestError> {
        let mut listing = self.get().await?;
        let entries = if listing.is_array() { Some(&mut listing) } else { listing.get_mut("data") };
        match entries.map(Value::take) {
            Some(Value::Array(mut entries)) => {
                entries.retain(|entry| entry["id"].is_string());
                Ok(entries)
            }
            // Ollama's, before a model is pulled.
            Some(Value::Null) => Ok(Vec::new()),
            _ => Err(RequestError::Listing),
        }
    }

    /// A look-up that takes a body.
    pub async fn post(&self, body: &Value) -> Result<Value, RequestError> {
        self.look_up(self.client.post(self.url.clone()).json(body)).await
    }

    /// Posts a request, and gives its stream. It has no deadline: the host times a stream by its
    /// progress.
    pub async fn events(
        &self,
        body: &Value,
        framing: StreamFormat,
    ) -> Result<Events, RequestError> {
        let request = self.client.post(self.url.clone()).header(ACCEPT, framing.media_type());
        let response = self.send(request.json(body)).await?;
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        // One JSON object is also a stream of lines.
        let is_page = |kind: &str| {
            kind.contains("html") || (framing == StreamFormat::Sse && kind.contains("json"))
        };
        if kind.is_some_and(is_page) {
            let body = read_up_to(response, MAX_ERROR_BYTES).await?;
            let error = serde_json::from_slice(&body).ok().as_ref().and_then(ServerError::within);
            return Err(error.map_or(RequestError::NotAStream, RequestError::Server));
        }
        let bytes = response.bytes_stream().map_err(RequestError::from);
        Ok(match framing {
            StreamFormat::Sse => Events::new(bytes),
            StreamFormat::Lines => Events::from_lines(bytes),
        })
    }

    /// Posts a request whose answer comes in one piece. The host times it.
    pub async fn whole(&self, body: &Value) -> Result<Value, RequestError> {
        let response = self.send(self.client.post(self.url.clone()).json(body)).await?;
        let body = read_up_to(response, (MAX_WHOLE_MIB << 20) + 1).await?;
        if body.len() > MAX_WHOLE_MIB << 20 {
            return Err(RequestError::Unreadable(format!("more than {MAX_WHOLE_MIB} MiB")));
        }
        let json = serde_json::from_slice(&body).map_err(RequestError::Event)?;
        ServerError::within(&json).map_or(Ok(json), |error| Err(error.into()))
    }

    async fn look_up(&self, request: RequestBuilder) -> Result<Value, RequestError> {
        let time_left = self.lookups_end.saturating_duration_since(Instant::now());
        let response = self.send(request.timeout(time_left)).await?;
        let body = read_up_to(response, MAX_LOOKUP_BYTES).await?;
        serde_json::from_slice(&body).map_err(|_| RequestError::Listing)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, RequestError> {
        self.request_id.lock().take();
        let response = request.headers(self.headers.clone()).send().await?;
        let id =
            REQUEST_ID_HEADERS.iter().find_map(|name| response.headers().get(*name)?.to_str().ok());
        *self.request_id.lock() = id.map(Into::into);
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let headers = response.headers().clone();
        let body = read_up_to(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        Err(ServerError::of_response(status, &headers, &body).into())
    }
}

/// A response's body, or its start. Reading stops once there are `limit` bytes.
pub async fn read_up_to(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
