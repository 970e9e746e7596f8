//! The tokens of an OAuth sign-in to an MCP server.
//!
//! They are kept as keys are: in a private file that no sandbox reaches, and out of every log. The bridge is given
//! only the access token. Signing in and refreshing are errands, so the daemon itself speaks no HTTP.

use std::{fs, io, path::PathBuf, sync::Arc, time::Duration};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout},
    time::timeout,
};
use turnhouse_gate::{
    Gate, Purpose,
    trust::{HostPort, Network},
};
use turnhouse_home::{Home, files};
use turnhouse_process::{Program, sandbox::Policy};

use crate::{
    errand::{Errand, Reach, Running},
    error::{Fault, HostError},
    launch::invocation::{TRUSTED_ROOTS, certificates, inherit, own_sidecar},
    mcp::SIGN_IN,
};

const STEP_TIMEOUT: Duration = Duration::from_secs(90);

/// One extension's sign-in to the server at `url`. Its tokens go to no other address.
pub struct SignIn<'a> {
    pub home: &'a Home,
    pub gate: &'a Arc<Gate>,
    pub id: &'a str,
    pub url: &'a str,
    /// The hosts of its sandbox, which may name an authorization server on a private network.
    pub named: Network,
}

/// The running errand. It answers each line of JSON with one.
pub struct Exchange {
    running: Option<Running>,
    stdin: ChildStdin,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl SignIn<'_> {
    /// Gives the page that the user has to visit. `client` has `redirect_uri`, and any of `client_id`,
    /// `client_secret` and `scopes`.
    pub async fn begin(&self, mut client: Value) -> Result<(Exchange, String), HostError> {
        let mut exchange = self.start(Purpose::SignIn).await?;
        client["url"] = self.url.into();
        let page = self.ask(&mut exchange, json!({"begin": client})).await?;
        Ok((exchange, page.as_str().unwrap_or_default().to_owned()))
    }

    /// `redirect` is the address that the user's browser was sent to afterwards.
    pub async fn finish(&self, mut exchange: Exchange, redirect: &str) -> Result<(), HostError> {
        self.save(&self.ask(&mut exchange, json!({"finish": redirect})).await?)
    }

    /// Deletes all of an extension's tokens. Gives whether there were any.
    pub fn forget(home: &Home, id: &str) -> io::Result<bool> {
        match fs::remove_dir_all(home.tokens().join(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// None if the user has not signed in. A token that is about to expire, or was `rejected`, is refreshed first.
    pub(crate) async fn access_token(
        &self,
        rejected: Option<&str>,
    ) -> Result<Option<String>, HostError> {
        let saved =
            fs::read(self.file()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let Some(mut saved): Option<Value> = saved else { return Ok(None) };
        let is_due =
            saved["refresh_at"].as_i64().is_some_and(|at| at <= jiff::Timestamp::now().as_second());
        let is_rejected = saved["access_token"].as_str() == rejected;
        if is_due || is_rejected {
            let refresh = async {
                self.ask(&mut self.start(Purpose::Refresh).await?, json!({"refresh": saved})).await
            };
            match refresh.await {
                Ok(fresh) => saved = fresh,
                Err(error) if is_rejected => return Err(error),
                // It may be good for a while yet, and is refreshed when the server rejects it.
                Err(_) => saved["refresh_at"] = Value::Null,
            }
            // The user may have signed out meanwhile.
            if self.file().exists() {
                self.save(&saved)?;
            }
        }
        Ok(saved["access_token"].as_str().map(str::to_owned))
    }

    fn file(&self) -> PathBuf {
        self.home
            .tokens()
            .join(self.id)
            .join(hex::encode(Sha256::digest(self.url)))
            .with_extension("json")
    }

    fn save(&self, tokens: &Value) -> Result<(), HostError> {
        let saved = files::create_folder(&self.home.tokens().join(self.id))
            .and_then(|()| files::replace(&self.file(), tokens.to_string().as_bytes()));
        saved.map_err(|error| self.failure(format!("its tokens cannot be saved: {error}")))
    }

    async fn start(&self, purpose: Purpose) -> Result<Exchange, HostError> {
        let Self { home, gate, id, url, named } = self;
        let reach = Reach {
            is_public: true,
            named: named.clone(),
            chosen: HostPort::of_url(url).into_iter().collect(),
            at_any_port: true,
        };
        let program = own_sidecar(home, id, SIGN_IN);
        let program = Program { cwd: "/".into(), env: inherit(&TRUSTED_ROOTS), ..program };
        let policy = Policy { read: certificates(home), ..Policy::default() };
        let (running, pipes) = Errand { gate, id, purpose, reach }.start(program, policy).await?;
        Ok(Exchange {
            running: Some(running),
            stdin: pipes.stdin,
            stdout: BufReader::new(pipes.stdout).lines(),
        })
    }

    async fn ask(&self, exchange: &mut Exchange, request: Value) -> Result<Value, HostError> {
        let asked = async {
            exchange.stdin.write_all(format!("{request}\n").as_bytes()).await.ok()?;
            serde_json::from_str::<Result<Value, String>>(&exchange.stdout.next_line().await.ok()??)
                .ok()
        };
        match timeout(STEP_TIMEOUT, asked).await.ok().flatten() {
            Some(Ok(answer)) => Ok(answer),
            // It ends after an error.
            Some(Err(why)) => {
                let mut reasons = vec![why];
                if let Some(running) = exchange.running.take() {
                    reasons.extend(running.finished().await.obstacles);
                }
                Err(self.failure(reasons.join("; ")))
            }
            None => Err(self.failure("no answer came".into())),
        }
    }

    fn failure(&self, why: String) -> HostError {
        HostError::Sidecar { id: self.id.to_owned(), fault: Fault::SignIn, detail: Some(why) }
    }
}
