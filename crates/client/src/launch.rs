//! Starting the daemon, and finding it again.

use std::{path::PathBuf, process::Stdio, time::Duration};

use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::{Client, Error};

/// How long a client that cannot start the daemon waits for it to come back.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

impl Client {
    /// Connects to the user's daemon, which the `turnhouse` on `PATH` starts if need be.
    pub async fn start() -> Result<Self, Error> {
        Self::start_with("turnhouse").await
    }

    /// As [`start`](Self::start), with this as the `turnhouse` command.
    pub async fn start_with(program: impl Into<PathBuf>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Started {
            socket: PathBuf,
        }

        let program = program.into();
        let failed = |why: String| Error::Start { program: program.clone(), why };
        #[expect(
            clippy::disallowed_methods,
            reason = "it is the application's child, not the daemon's"
        )]
        let mut command = tokio::process::Command::new(&program);
        let ran =
            command.args(["start", "--on-demand", "--json"]).stdin(Stdio::null()).output().await;
        let ran = ran.map_err(|error| failed(format!("{error}; put Turnhouse on PATH")))?;
        if !ran.status.success() {
            return Err(failed(String::from_utf8_lossy(&ran.stderr).trim().to_owned()));
        }
        let Started { socket } = serde_json::from_slice(&ran.stdout)?;
        Ok(Self { program: Some(program), ..Self::connect_to(socket).await? })
    }

    /// Another connection to the same daemon. If that has stopped, a client from
    /// [`start`](Self::start) starts it again, and any other waits 30 s for it.
    pub async fn reconnect(&self) -> Result<Self, Error> {
        if let Some(program) = &self.program {
            return Self::start_with(program).await;
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            match Self::connect_to(&self.socket).await {
                Err(_) if Instant::now() < deadline => sleep(PAUSE).await,
                connected => return connected,
            }
        }
    }
}
