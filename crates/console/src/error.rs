use axum::{
    BoxError, Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use turnhouse_client::Error as ClientError;

/// Why a request failed. The page shows its message.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConsoleError {
    #[error("the console answers only as 127.0.0.1 or localhost; open the link that it printed")]
    OtherHost,
    #[error("the console answers only its own page")]
    OtherOrigin,
    #[error("this browser is not signed in; open the link that `turnhouse console` printed")]
    SignedOut,
    #[error(
        "this link has been used, or is from an earlier console; run `turnhouse console` again for a new one"
    )]
    BadLink,
    #[error("the console has no such page")]
    NoPage,
    #[error("the console does not pass on {0}; use the command line or the socket")]
    NoMethod(String),
    #[error("the console adds only the rules that a request proposes; write others in config.toml")]
    OtherRules,
    #[error("the request is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("too many requests are waiting; try again when some have ended")]
    Busy,
    #[error("the daemon is not running; `turnhouse start` starts it")]
    Stopped,
    #[error(
        "this machine is in no team; set database_url under [team], and start the console again"
    )]
    NoTeam,
    /// From the program that runs the console, as it reaches the daemon or the team.
    #[error("{0}")]
    Outside(BoxError),
    #[error(transparent)]
    Daemon(#[from] ClientError),
    #[error("the export cannot be written: {0}")]
    Export(#[from] csv::Error),
}

impl ConsoleError {
    /// As the page is sent it.
    pub(crate) fn to_json(&self) -> Value {
        json!({"message": self.to_string()})
    }
}

impl IntoResponse for ConsoleError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::OtherHost => StatusCode::MISDIRECTED_REQUEST,
            Self::OtherOrigin | Self::OtherRules | Self::NoMethod(_) => StatusCode::FORBIDDEN,
            Self::SignedOut | Self::BadLink => StatusCode::UNAUTHORIZED,
            Self::NoPage | Self::NoTeam => StatusCode::NOT_FOUND,
            Self::Malformed(_) | Self::Daemon(ClientError::Refused { .. }) => {
                StatusCode::BAD_REQUEST
            }
            Self::Busy | Self::Stopped | Self::Outside(_) | Self::Daemon(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::Export(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(self.to_json())).into_response()
    }
}
