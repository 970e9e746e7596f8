//! One commit of a model on a hub, and the requests that read it.

use std::time::Duration;

use reqwest::{Client, Response, StatusCode, Url, header, redirect};
use serde::{Deserialize, de::DeserializeOwned};
use turnhouse_sdk::protocol::extension::Endpoint;

use super::{ModelName, digest::Digest};
use crate::fault::Fault;

const MAX_REDIRECTS: usize = 10;
const MAX_PAGES: usize = 100;
const MAX_LISTING_BYTES: usize = 8 * 1024 * 1024;
/// Our heartbeat keeps the host from noticing a stalled download, so we must.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Remote<'a> {
    connection: Connection<'a>,
    pub(super) commit: Digest,
    files: Vec<RemoteFile>,
}

#[derive(Deserialize)]
pub(super) struct RemoteFile {
    pub(super) path: String,
    #[serde(default)]
    pub(super) size: u64,
    oid: Digest,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    /// Asterisks, for someone who may not read a gated model.
    oid: String,
}

impl<'a> Remote<'a> {
    /// Pins the revision to a commit, so that a push in mid-download cannot mix two versions.
    pub(super) async fn open(endpoint: &'a Endpoint, model: &'a ModelName) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Revision {
            sha: Digest,
        }

        let connection = Connection::new(endpoint, model)?;
        let Revision { sha } =
            parse(connection.get(connection.api("revision", &model.revision), 0).await?).await?;
        let files = connection.pages(connection.api("tree", sha.as_str())).await?;
        Ok(Self { connection, commit: sha, files })
    }

    pub(super) fn file(&self, name: &str) -> Option<&RemoteFile> {
        self.files.iter().find(|file| file.path == name)
    }

    pub(super) fn digest(&self, file: &RemoteFile) -> Result<Digest, Fault> {
        let Some(LargeFile { oid }) = &file.lfs else { return Ok(file.oid.clone()) };
        oid.clone().try_into().map_err(|_| Fault::Gated(self.connection.model.to_string()))
    }

    /// Asks for the file from `offset` on. A server is free to send all of it instead.
    pub(super) async fn content(&self, file: &RemoteFile, offset: u64) -> Result<Response, Fault> {
        let ModelName { owner, name, .. } = self.connection.model;
        let path = format!("{owner}/{name}/resolve/{}/{}", self.commit.as_str(), file.path);
        self.connection.get(self.connection.url(&path), offset).await
    }
}

struct Connection<'a> {
    client: Client,
    hub: Url,
    token: Option<&'a str>,
    headers: header::HeaderMap,
    model: &'a ModelName,
}

impl<'a> Connection<'a> {
    fn new(endpoint: &'a Endpoint, model: &'a ModelName) -> Result<Self, Fault> {
        let hub = Url::parse(&endpoint.base_url).map_err(|error| {
            Fault::Settings(format!("the hub's address is not a URL ({error})"))
        })?;
        let token = endpoint.api_key.as_deref();
        if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Fault::Settings("the token holds a space or is not ASCII".into()));
        }
        let client = turnhouse_http::client_builder(endpoint)
            .map_err(|error| Fault::Settings(error.to_string()))?
            .redirect(redirect::Policy::none())
            .read_timeout(READ_TIMEOUT)
            .build()?;
        let headers = turnhouse_http::custom_headers(endpoint)
            .map_err(|error| Fault::Settings(error.to_string()))?;
        Ok(Self { client, hub, token, headers, model })
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.hub.clone();
        url.set_path(&format!("{}/{path}", self.hub.path().trim_end_matches('/')));
        url
    }

    fn api(&self, view: &str, revision: &str) -> Url {
        let ModelName { owner, name, .. } = self.model;
        self.url(&format!("api/models/{owner}/{name}/{view}/{revision}"))
    }

    /// A list, each page of which links to the next.
    async fn pages<T: DeserializeOwned>(&self, mut url: Url) -> Result<Vec<T>, Fault> {
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let response = self.get(url, 0).await?;
            let next = next_page(&response);
            all.extend(parse::<Vec<T>>(response).await?);
            let Some(next) = next else { return Ok(all) };
            url = next;
        }
        Err(Fault::NotAHub(format!("its list of files has more than {MAX_PAGES} pages")))
    }

    /// Follows redirects itself, to drop the token and the user's headers for good at the first one
    /// that leaves the hub. The hub needs them on those that stay, which is how it serves a gated
    /// model's small files.
    async fn get(&self, mut url: Url, offset: u64) -> Result<Response, Fault> {
        let mut is_at_the_hub = true;
        for _ in 0..=MAX_REDIRECTS {
            is_at_the_hub &= url.origin() == self.hub.origin();
            let mut request = self.client.get(url.clone());
            if is_at_the_hub {
                if let Some(token) = self.token {
                    request = request.bearer_auth(token);
                }
                request = request.headers(self.headers.clone());
            }
            if offset > 0 {
                request = request.header(header::RANGE, format!("bytes={offset}-"));
            }
            let response = request.send().await?;
            match header(&response, "location").and_then(|location| url.join(location).ok()) {
                Some(next) if response.status().is_redirection() => url = next,
                _ if response.status().is_success() => return Ok(response),
                _ => return Err(self.refusal(&response)),
            }
        }
        Err(Fault::NotAHub("its redirects do not end".into()))
    }

    fn refusal(&self, response: &Response) -> Fault {
        let (status, model) = (response.status(), self.model.to_string());
        let from_hub = response.url().origin() == self.hub.origin();
        // To someone without a token, a hub answers 401 for a model that does not exist.
        let is_gated = header(response, "x-error-code")
            .map_or(self.token.is_some() || status == StatusCode::FORBIDDEN, |code| {
                code == "GatedRepo"
            });
        match status.as_u16() {
            401 | 403 if from_hub && is_gated => Fault::Gated(model),
            401 | 403 | 404 if from_hub => Fault::NoSuchModel(model),
            _ => {
                let asked = header(response, "retry-after").and_then(|wait| wait.parse().ok());
                let seconds = rate_limit_ends(response).or(asked);
                Fault::Status { status, retry_after: seconds.map(Duration::from_secs) }
            }
        }
    }
}

async fn parse<T: DeserializeOwned>(response: Response) -> Result<T, Fault> {
    let body = turnhouse_http::read_up_to(response, MAX_LISTING_BYTES).await?;
    serde_json::from_slice(&body).map_err(|error| Fault::NotAHub(error.to_string()))
}

/// From `Link: <URL>; rel="next"`.
fn next_page(response: &Response) -> Option<Url> {
    let next = header(response, "link")?.split('<').find(|link| link.contains("rel=\"next\""))?;
    response.url().join(next.split_once('>')?.0).ok()
}

/// In seconds, from `RateLimit: "api";r=0;t=55`. Every response has one, so it counts only if no
/// requests remain.
fn rate_limit_ends(response: &Response) -> Option<u64> {
    header(response, "ratelimit")?.split(',').find_map(|limit| {
        let parameter = |name| limit.split(';').find_map(|part| part.trim().strip_prefix(name));
        parameter("t=").filter(|_| parameter("r=") == Some("0"))?.parse().ok()
    })
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
