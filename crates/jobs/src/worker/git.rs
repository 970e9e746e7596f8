//! Running the worker's own git, which is outside the sandbox.

use std::{ffi::OsStr, io, path::Path, process::Stdio, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::timeout,
};
use turnhouse_home::{logins, text};
use turnhouse_process::Group;

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_COMPLAINT_BYTES: usize = 1000;
/// These would lead git to another repository than the one that it is given.
const OF_A_REPOSITORY: [&str; 4] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"];
/// A config can name programs by paths in the job's folder, as hooks and filters. It can also make files ignored.
const WITHOUT_CONFIG: [(&str, &str); 6] = [
    ("GIT_CONFIG_GLOBAL", "/dev/null"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_CONFIG_COUNT", "0"),
    ("GIT_CONFIG_PARAMETERS", ""),
    ("HOME", "/dev/null"),
    ("XDG_CONFIG_HOME", "/dev/null"),
];

#[derive(Debug, thiserror::Error)]
pub(super) enum GitError {
    #[error("git cannot be run ({0}); install it")]
    Start(io::Error),
    #[error("git failed: {0}")]
    Failed(String),
    #[error("git took more than 30 minutes")]
    TimedOut,
    #[error("it is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("git cannot be read: {0}")]
    Io(#[from] io::Error),
}

/// One run of git.
pub(super) struct Git {
    command: Command,
    input: Vec<u8>,
    max_bytes: u64,
}

impl Git {
    /// It runs in `folder`, with `git_dir` as its repository. It never looks for one, since the one that it would find
    /// in a job's folder is the job's to write, and a repository's config can name programs.
    pub(super) fn new(git_dir: &Path, folder: &Path) -> Self {
        let mut git = Self::outside(folder);
        git.command.env("GIT_DIR", git_dir).env("GIT_WORK_TREE", folder);
        git
    }

    /// For `init` and `clone`, and in a bare repository.
    pub(super) fn outside(folder: &Path) -> Self {
        let mut git = Self::with_logins(folder);
        git.command.envs(WITHOUT_CONFIG);
        git
    }

    /// Only this has the user's config, which says how to reach a server. It is for bare copies, and never runs in a
    /// job's folder.
    pub(super) fn with_logins(folder: &Path) -> Self {
        let mut command = turnhouse_process::command_within("git");
        command.current_dir(folder).stderr(Stdio::piped());
        OF_A_REPOSITORY.iter().for_each(|name| _ = command.env_remove(name));
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh")
            .env("LC_ALL", "C");
        command.args(["-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false"]);
        Self { command, input: Vec::new(), max_bytes: 1 << 30 }
    }

    pub(super) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub(super) fn at_most(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Gives what it printed.
    pub(super) async fn run(
        self,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<Vec<u8>, GitError> {
        Ok(self.run_with_warning(args).await?.0)
    }

    /// As `run`, for one line.
    pub(super) async fn line(
        self,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<String, GitError> {
        Ok(String::from_utf8_lossy(&self.run(args).await?).trim().to_owned())
    }

    /// Also gives what it said on stderr, if anything.
    pub(super) async fn run_with_warning(
        mut self,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<(Vec<u8>, Option<String>), GitError> {
        // So the Ctrl-C that drains the worker does not end it, and a git that is given up takes its helpers along.
        let mut git = Group::spawn(self.command.args(args)).map_err(GitError::Start)?;
        let (stdin, stdout) = git.take_pipes();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // If it stops reading, its exit says why.
                let _ = stdin.write_all(&self.input).await;
            }
            Ok(())
        };
        let read = async {
            let mut printed = Vec::new();
            if let Some(stdout) = stdout {
                stdout.take(self.max_bytes + 1).read_to_end(&mut printed).await?;
            }
            if printed.len() as u64 > self.max_bytes {
                Err(GitError::TooLarge(self.max_bytes))
            } else {
                Ok(printed)
            }
        };
        let all =
            async { tokio::try_join!(feed, read, async { Ok(git.wait_with_output().await?) }) };
        let ((), printed, end) = timeout(TIMEOUT, all).await.map_err(|_| GitError::TimedOut)??;
        // It goes into the queue, and the user's config may have put a token into a URL.
        let said = logins::remove(&String::from_utf8_lossy(&end.stderr));
        let said = Vec::from_iter(said.split_whitespace()).join(" ");
        let said = text::cut(&said, MAX_COMPLAINT_BYTES).to_owned();
        if end.status.success() {
            Ok((printed, Some(said).filter(|it| !it.is_empty())))
        } else {
            Err(GitError::Failed(said))
        }
    }
}
