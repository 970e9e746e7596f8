//! What can go wrong with a server, in words for the user.

use std::{error::Error as StdError, io};

use rmcp::{
    ServiceError, service::ClientInitializeError, transport::DynamicTransportError,
    transport::streamable_http_client::StreamableHttpError,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum BridgeError {
    #[error("{0}")]
    Ended(String),
    #[error("the prompt's arguments are: {0}")]
    Arguments(String),
    #[error("cannot start the server: {0}")]
    Spawn(io::Error),
    #[error("the header {0} has a name or a value that HTTP does not allow")]
    Header(String),
    #[error("cannot make an HTTP client: {0}")]
    Client(reqwest::Error),
    #[error("{}", describe_start(.0))]
    Start(Box<ClientInitializeError>),
    #[error("{}", describe(.0))]
    Request(#[from] ServiceError),
    #[error("the server's answer is not a {0}")]
    Shape(&'static str),
    #[error("the server asked for input of a kind that Turnhouse does not give")]
    NeedsInput,
}

impl BridgeError {
    /// The message, with the command that mends it if there is one.
    pub(crate) fn for_extension(&self, id: &str) -> String {
        let wants_authorization = match self {
            Self::Start(error) => error.is_authorization_required(),
            Self::Request(error) => error.is_authorization_required(),
            _ => false,
        };
        if wants_authorization {
            format!(
                "the server wants authorization; run `turnhouse mcp login {id}`, or give it a token in `headers`"
            )
        } else {
            self.to_string()
        }
    }
}

fn describe_start(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::TransportError { error, .. } => {
            format!("cannot talk to the server: {}", describe_link(error))
        }
        _ => format!("the server would not start a session: {error}"),
    }
}

fn describe(error: &ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => error.message.to_string(),
        ServiceError::TransportSend(error) => {
            format!(
                "the link to the server failed, so the outcome is unknown: {}",
                describe_link(error)
            )
        }
        _ => format!("no answer came, so the outcome is unknown: {error}"),
    }
}

/// The root cause of a transport's error. An HTTP client's own message hides that, and quotes the
/// URL, which may hold a key.
fn describe_link(error: &DynamicTransportError) -> String {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => {
            let causes = std::iter::successors(error.source(), |&cause| cause.source());
            let status = error.status().map(|status| format!("HTTP {status}"));
            causes.last().map(ToString::to_string).or(status).unwrap_or("an HTTP error".into())
        }
        _ => error.error.to_string(),
    }
}
