//! The errand that signs in to a server, or refreshes its token. It answers each line of JSON with one, and
//! ends after an error. It keeps nothing: the host stores what it gives.

use std::{
    io::{self, Write},
    sync::Arc,
};

use rmcp::transport::auth::{
    AuthError, AuthorizationCallback, AuthorizationManager, AuthorizationMetadata, CredentialStore,
    InMemoryCredentialStore, OAuthClientConfig, StoredCredentials, default_oauth_http_client,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A token is refreshed this long before it expires, or halfway if it lasts less than twice that.
const MARGIN_SECONDS: u64 = 60;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Begin(Begin),
    /// With the address that the browser was sent to.
    Finish(String),
    Refresh(Box<Saved>),
}

#[derive(Deserialize)]
struct Begin {
    url: String,
    redirect_uri: String,
    /// With none, Turnhouse registers itself.
    client_id: Option<String>,
    client_secret: Option<String>,
    scopes: Vec<String>,
}

/// All that a refresh needs, so that it asks nobody where to send the token.
#[derive(Serialize, Deserialize)]
struct Saved {
    #[serde(flatten)]
    client: Client,
    credentials: StoredCredentials,
}

#[derive(Clone, Serialize, Deserialize)]
struct Client {
    url: String,
    metadata: AuthorizationMetadata,
    client_id: String,
    client_secret: Option<String>,
}

struct Flow {
    manager: AuthorizationManager,
    store: InMemoryCredentialStore,
    client: Client,
}

#[derive(Debug, thiserror::Error)]
enum SignInError {
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(
        "its authorization server does not register clients; register one yourself, and pass --client-id"
    )]
    NoRegistration,
    #[error("no sign-in has begun")]
    NotBegun,
}

pub fn serve_sign_in() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut begun = None;
    for line in io::stdin().lines() {
        let answer = runtime.block_on(answer(serde_json::from_str(&line?)?, &mut begun));
        writeln!(io::stdout(), "{}", json!(answer.as_ref().map_err(ToString::to_string)))?;
        if answer.is_err() {
            break;
        }
    }
    Ok(())
}

async fn answer(request: Request, begun: &mut Option<Flow>) -> Result<Value, SignInError> {
    match request {
        Request::Begin(begin) => {
            let (flow, page) = Flow::begin(begin).await?;
            *begun = Some(flow);
            Ok(page.into())
        }
        Request::Finish(redirect) => {
            let flow = begun.take().ok_or(SignInError::NotBegun)?;
            let callback = AuthorizationCallback::from_redirect_url(&redirect)?;
            flow.manager
                .exchange_code_for_token_with_issuer(
                    &callback.code,
                    &callback.csrf_token,
                    callback.issuer.as_deref(),
                )
                .await?;
            flow.tokens().await
        }
        Request::Refresh(saved) => {
            let Saved { client, credentials } = *saved;
            let (mut manager, store) = manager_for(&client.url).await?;
            manager.set_metadata(client.metadata.clone());
            manager.configure_client(client.config(&client.url))?;
            store.save(credentials).await?;
            manager.refresh_token().await?;
            Flow { manager, store, client }.tokens().await
        }
    }
}

impl Flow {
    /// Also gives the page that the user has to visit.
    async fn begin(
        Begin { url, redirect_uri, client_id, client_secret, mut scopes }: Begin,
    ) -> Result<(Self, String), SignInError> {
        let (mut manager, store) = manager_for(&url).await?;
        let metadata = manager.resolve_metadata().await?.metadata;
        manager.set_metadata(metadata.clone());
        if scopes.is_empty() {
            scopes = manager.select_scopes(None, &[]);
        }
        let scopes = Vec::from_iter(scopes.iter().map(String::as_str));
        let (client_id, client_secret) = match client_id {
            Some(id) => (id, client_secret),
            None if metadata.registration_endpoint.is_none() => {
                return Err(SignInError::NoRegistration);
            }
            None => {
                let registered =
                    manager.register_client("Turnhouse", &redirect_uri, &scopes).await?;
                (registered.client_id, registered.client_secret)
            }
        };
        let client = Client { url, metadata, client_id, client_secret };
        manager.configure_client(client.config(&redirect_uri))?;
        let page = manager.get_authorization_url(&scopes).await?;
        Ok((Self { manager, store, client }, page))
    }

    /// What is to be saved, with the two fields that the host reads.
    async fn tokens(self) -> Result<Value, SignInError> {
        let credentials = self.store.load().await?.ok_or(SignInError::NotBegun)?;
        let response = json!(credentials.token_response);
        let lasts =
            response["expires_in"].as_u64().filter(|_| response["refresh_token"].is_string());
        let refresh_at = credentials
            .token_received_at
            .zip(lasts)
            .map(|(at, lasts)| at.saturating_add(lasts - MARGIN_SECONDS.min(lasts / 2)));
        let mut saved = json!(Saved { client: self.client, credentials });
        saved["access_token"] = response["access_token"].clone();
        saved["refresh_at"] = json!(refresh_at);
        Ok(saved)
    }
}

impl Client {
    fn config(&self, redirect_uri: &str) -> OAuthClientConfig {
        let mut config = OAuthClientConfig::new(&self.client_id, redirect_uri);
        config.client_secret.clone_from(&self.client_secret);
        config
    }
}

/// Its client looks up no names, which is the proxy's job, as is keeping it from private addresses.
async fn manager_for(
    url: &str,
) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
    let mut manager = AuthorizationManager::new_with_oauth_http_client(
        url,
        Arc::new(default_oauth_http_client()?),
    )
    .await?;
    let store = InMemoryCredentialStore::new();
    manager.set_credential_store(store.clone());
    Ok((manager, store))
}
