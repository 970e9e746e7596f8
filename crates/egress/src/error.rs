use std::io;

use http::StatusCode;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use turnhouse_gate::trust::HostPort;

use crate::gatekeeper::{Denial, Gatekeeper};

/// Why a request was not passed on. The program is told so in an HTTP response.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("the request cannot be read: {0}")]
    Malformed(&'static str),
    #[error("the token is good only during the call that it came with")]
    DeadToken,
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("{to} cannot be reached: {source}")]
    Unreachable { to: HostPort, source: io::Error },
}

impl RequestError {
    pub(crate) fn unreachable(to: &HostPort) -> impl Fn(io::Error) -> Self {
        move |source| Self::Unreachable { to: to.clone(), source }
    }

    pub(crate) fn tell(&self, keeper: &dyn Gatekeeper) {
        if let Self::Unreachable { .. } = self {
            keeper.note_failure(&self.to_string());
        }
    }

    pub(crate) async fn send_to(self, mut client: TcpStream) {
        let status = match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::DeadToken => StatusCode::UNAUTHORIZED,
            Self::Denied(_) => StatusCode::FORBIDDEN,
            Self::Unreachable { .. } => StatusCode::BAD_GATEWAY,
        };
        let body = format!("Turnhouse: {self}\n");
        let head = format!("HTTP/1.1 {status}\r\ncontent-type: text/plain\r\nconnection: close");
        let response = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        if client.write_all(response.as_bytes()).await.is_ok() && client.shutdown().await.is_ok() {
            // Closing with its request unread would reset the connection, and lose the response.
            let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
        }
    }
}
