//! HTTP requests with the access token that the host holds for the server, if the user has signed in.

use std::{collections::HashMap, sync::Arc};

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
        StreamableHttpResponseLimits,
    },
};
use serde::{Deserialize, Serialize};
use sse_stream::Sse;
use turnhouse_sdk::{Registry, protocol::Method};

type Headers = HashMap<HeaderName, HeaderValue>;
type Sent<T> = Result<T, StreamableHttpError<reqwest::Error>>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(crate) struct Signed {
    pub(crate) client: reqwest::Client,
    /// None if the server's entry has a token of its own.
    pub(crate) host: Option<Registry>,
}

#[derive(Serialize, Deserialize)]
struct AccessToken {
    url: String,
    rejected: Option<String>,
}

impl Method for AccessToken {
    const NAME: &'static str = "mcp.token";
    type Output = Option<String>;
}

impl Signed {
    /// A request that is refused for its token has had no effect, so it is sent once more with a new one. The
    /// host is asked each time, so a sign-out holds at once.
    async fn send<T, F: Future<Output = Sent<T>>>(
        &self,
        url: &str,
        request: impl Fn(Option<String>) -> F,
    ) -> Sent<T> {
        let token = async |rejected| {
            self.host.as_ref()?.request(&AccessToken { url: url.into(), rejected }).await.ok()?
        };
        let first = token(None).await;
        match request(first.clone()).await {
            Err(refused @ StreamableHttpError::AuthRequired(_)) if first.is_some() => {
                match token(first).await {
                    Some(fresh) => request(Some(fresh)).await,
                    None => Err(refused),
                }
            }
            sent => sent,
        }
    }
}

impl StreamableHttpClient for Signed {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Sent<StreamableHttpPostResponse> {
        self.send(&uri, |token| {
            self.client.post_message(
                uri.clone(),
                message.clone(),
                session.clone(),
                token,
                headers.clone(),
            )
        })
        .await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Sent<StreamableHttpPostResponse> {
        let post = |token| {
            self.client.post_message_with_response_limits(
                uri.clone(),
                message.clone(),
                session.clone(),
                token,
                headers.clone(),
                limits,
            )
        };
        self.send(&uri, post).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Sent<()> {
        self.send(&uri, |token| {
            self.client.delete_session(uri.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Sent<Events> {
        self.send(&uri, |token| {
            self.client.get_stream(
                uri.clone(),
                session.clone(),
                last_event.clone(),
                token,
                headers.clone(),
            )
        })
        .await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
        max_bytes: usize,
    ) -> Sent<Events> {
        let get = |token| {
            self.client.get_stream_with_max_sse_event_size(
                uri.clone(),
                session.clone(),
                last_event.clone(),
                token,
                headers.clone(),
                max_bytes,
            )
        };
        self.send(&uri, get).await
    }
}
