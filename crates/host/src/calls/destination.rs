//! Where a provider's calls go. Its files are read, and its key command is run, at the call.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{io::AsyncReadExt, time::timeout};
use turnhouse_gate::Address;
use turnhouse_home::{Home, text};
use turnhouse_process::{Child, Pipes, Program, new_scratch};
use turnhouse_protocol::{api::Environment, extension::Endpoint};

use super::cache::TtlCache;
use crate::{error::DestinationError, launch::instance::Folder};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const COMMAND_KEY_TTL: Duration = Duration::from_secs(300);
/// These differ from one client's shell to the next, and so are left out of a cache key.
const SET_BY_SHELLS: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];
const MAX_KEY_BYTES: u64 = 16 * 1024;

/// A provider's endpoint as the config gives it. The default is for a provider that has none.
#[derive(Clone, Default)]
pub struct Destination {
    pub endpoint: Option<Endpoint>,
    /// Where to get the key, unless `endpoint` has it already.
    pub key: Option<Key>,
    pub ca_file: Option<PathBuf>,
    /// What a bundled sidecar needs of the disk to serve it.
    pub folder: Option<Folder>,
    /// The values that variables put into the endpoint's headers, to be redacted from errors.
    pub secrets: Vec<String>,
    /// Why no call can be made, if that is known already.
    pub flaw: Option<DestinationError>,
}

impl Destination {
    pub fn base_url(&self) -> Option<&str> {
        self.endpoint.as_ref().map(|endpoint| endpoint.base_url.as_str())
    }

    pub fn address(&self) -> Address<'_> {
        address(self.endpoint.as_ref())
    }
}

pub(super) fn address(endpoint: Option<&Endpoint>) -> Address<'_> {
    Address {
        base_url: endpoint.map(|it| it.base_url.as_str()),
        proxy: endpoint.and_then(|it| it.proxy.as_deref()),
    }
}

/// Where an endpoint's key is fetched from.
#[derive(Clone)]
pub enum Key {
    File(PathBuf),
    Command { words: Vec<String>, env: Environment },
}

/// Completes endpoints with their keys and certificates. It caches what key commands print.
pub(crate) struct EndpointResolver {
    home: Home,
    command_keys: TtlCache<String>,
}

impl EndpointResolver {
    pub(crate) fn new(home: Home) -> Self {
        Self { home, command_keys: TtlCache::default() }
    }

    /// Makes each key command run again when its key is next needed.
    pub(crate) fn forget_keys(&self) {
        self.command_keys.clear();
    }

    /// This may run the user's key command, so call it only for a provider that the gate allows.
    pub(super) async fn resolve(
        &self,
        destination: &Destination,
    ) -> Result<Option<Endpoint>, DestinationError> {
        let Some(mut endpoint) = destination.endpoint.clone() else { return Ok(None) };
        if let Some(flaw) = &destination.flaw {
            return Err(flaw.clone());
        }
        if let Some(path) = &destination.ca_file {
            endpoint.ca_pem = Some(text::read_settings(path).map_err(unusable("ca_file", path))?);
        }
        endpoint.api_key = match &destination.key {
            None => endpoint.api_key,
            Some(Key::File(path)) => {
                let key = text::read_settings(path).and_then(|text| first_line(&text));
                Some(key.map_err(unusable("api_key_file", path))?)
            }
            Some(Key::Command { words, env }) => {
                let key = self.command_key(words, env).await;
                Some(key.map_err(|error| DestinationError::Command(error.into()))?)
            }
        };
        Ok(Some(endpoint))
    }

    async fn command_key(&self, words: &[String], env: &Environment) -> io::Result<String> {
        let run = async {
            match timeout(COMMAND_TIMEOUT, self.run_key_command(words, env)).await {
                Ok(key) => Ok((key?, COMMAND_KEY_TTL)),
                Err(_elapsed) => Err(io::Error::other("it did not end within a minute")),
            }
        };
        let stable_env: Vec<_> =
            env.iter().filter(|(name, _)| !SET_BY_SHELLS.contains(name)).collect();
        self.command_keys.get_or_compute((words, stable_env), run).await
    }

    /// The command is the user's own, so it is not confined. Its output may hold the key, so none
    /// of it is logged or shown.
    async fn run_key_command(&self, words: &[String], env: &Environment) -> io::Result<String> {
        let own = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let scratch = new_scratch(&self.home.scratch());
        let program = Program::on_path(words, env.iter().map(own), scratch);
        let (mut child, Pipes { stdin, stdout, mut stderr }) = Child::spawn(program).await?;
        drop(stdin);
        tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        let ended = async {
            child.wait().await;
            // Something that it left running may hold the pipe.
            child.terminate(Duration::ZERO).await
        };
        let read = async {
            let mut output = String::new();
            stdout.take(MAX_KEY_BYTES).read_to_string(&mut output).await.map(|_| output)
        };
        match tokio::join!(ended, read) {
            (Some(status), _) if !status.success() => Err(io::Error::other(status.to_string())),
            (_, output) => first_line(&output?),
        }
    }
}

/// Only the first line is the key: password managers put notes on the lines after it.
fn first_line(text: &str) -> io::Result<String> {
    let key = text.trim().lines().next().map(|line| line.trim().to_owned());
    key.ok_or_else(|| io::Error::other("it gave nothing"))
}

fn unusable(setting: &'static str, path: &Path) -> impl FnOnce(io::Error) -> DestinationError {
    move |source| DestinationError::File { setting, path: path.to_owned(), source: source.into() }
}
