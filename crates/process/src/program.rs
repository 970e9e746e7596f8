use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{limits::Limits, sandbox::Policy};

/// All that is needed to start a child.
#[derive(Default, Serialize, Deserialize)]
pub struct Program {
    pub path: PathBuf,
    /// What the program sees as its own name, if not its path.
    pub name: Option<String>,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    /// The whole environment, but for `TMPDIR`: nothing is inherited. It is not passed as the
    /// warden's own, since the warden is unconfined and would obey `LD_PRELOAD`.
    pub env: Vec<(String, String)>,
    pub stdio: Stdio,
    /// With none, the child can do all that the user can.
    pub sandbox: Option<Policy>,
    pub limits: Limits,
    /// Its `TMPDIR`, which is made for it.
    pub scratch: PathBuf,
    /// Whether that outlives it, for others to use.
    pub keeps_scratch: bool,
    /// A file whose time the warden keeps current while it runs, and sets when the last descendant has ended.
    pub heartbeat: Option<PathBuf>,
}

/// What a child has at the other end of its [`Pipes`](crate::Pipes).
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdio {
    #[default]
    Pipes,
    /// Its stderr goes to its stdout, which keeps their order.
    OneOutput,
    /// All three are a terminal of its own.
    Terminal,
}

impl Program {
    /// Runs `words` unconfined. A shell finds the first word on the `PATH` of `env`, and interprets
    /// none of them.
    pub fn on_path(
        words: &[String],
        env: impl IntoIterator<Item = (String, String)>,
        scratch: PathBuf,
    ) -> Self {
        let args = ["-c", r#"exec "$@""#, "sh"].map(str::to_owned);
        Self {
            path: "/bin/sh".into(),
            args: [&args, words].concat(),
            cwd: "/".into(),
            env: env.into_iter().collect(),
            scratch,
            ..Self::default()
        }
    }
}
