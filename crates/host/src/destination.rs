//! Where a provider's calls go. Its files are read, and its key command is run, at the call.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{io::AsyncReadExt, time::timeout};
use turnhouse_home::text;
use turnhouse_process::{Child, Pipes, Program, new_scratch};
use turnhouse_protocol::{api::Environment, extension::Endpoint};

use crate::{Folder, Host};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const COMMAND_KEY_HOLDS: Duration = Duration::from_secs(300);
const SET_BY_SHELLS: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];
const MAX_KEY_BYTES: u64 = 16 * 1024;

/// The default is that of a provider that needs no endpoint.
#[derive(Clone, Default)]
pub struct Destination {
    pub endpoint: Option<Endpoint>,
    /// Unless the endpoint has its key already.
    pub key: Option<Key>,
    pub ca_file: Option<PathBuf>,
    pub folder: Option<Folder>,
    /// What variables put into the endpoint's headers, to be blanked out of errors.
    pub secrets: Vec<String>,
    /// Why no call can be made, if that is known already.
    pub flaw: Option<DestinationError>,
}

impl Destination {
    pub fn base_url(&self) -> Option<&str> {
        self.endpoint.as_ref().map(|endpoint| endpoint.base_url.as_str())
    }
}

#[derive(Clone)]
pub enum Key {
    File(PathBuf),
    Command { words: Vec<String>, env: Environment },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum DestinationError {
    #[error("has no key; export {0}")]
    NoKey(String),
    #[error("needs the variable {variable} for its header {header}; export it")]
    HeaderUnset { header: String, variable: String },
    #[error("cannot use {0}, each line of which must be `Name: value`")]
    HeaderList(&'static str),
    #[error(
        "has headers in config.toml, which go to no address from a variable; put base_url beside \
         them, or unset {0}"
    )]
    HeadersElsewhere(&'static str),
    #[error("cannot use its {setting} {}: {source}", path.display())]
    File { setting: &'static str, path: PathBuf, source: Arc<io::Error> },
    #[error("got no key from its api_key_command: {0}; run it yourself to see why")]
    Command(Arc<io::Error>),
}

impl Host {
    /// Call this only for a provider that the gate allows.
    pub(crate) async fn endpoint(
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
                let run = async {
                    let ran = timeout(COMMAND_TIMEOUT, self.run_key_command(words, env)).await;
                    let late = |_| Err(io::Error::other("it did not end within a minute"));
                    ran.unwrap_or_else(late).map(|key| (key, COMMAND_KEY_HOLDS))
                };
                let env: Vec<_> =
                    env.iter().filter(|(name, _)| !SET_BY_SHELLS.contains(name)).collect();
                let key = self.command_keys.get((words, env), run).await;
                Some(key.map_err(|error| DestinationError::Command(error.into()))?)
            }
        };
        Ok(Some(endpoint))
    }

    /// It is the user's own command, so it is not confined. What it writes may hold the key, and
    /// is shown nowhere.
    async fn run_key_command(&self, words: &[String], env: &Environment) -> io::Result<String> {
        let own = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let scratch = new_scratch(&self.context.home.scratch());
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

/// Password managers put notes on the lines after it.
fn first_line(text: &str) -> io::Result<String> {
    let key = text.trim().lines().next().map(|line| line.trim().to_owned());
    key.ok_or_else(|| io::Error::other("it gave nothing"))
}

fn unusable(setting: &'static str, path: &Path) -> impl FnOnce(io::Error) -> DestinationError {
    move |source| DestinationError::File { setting, path: path.to_owned(), source: source.into() }
}
