//! What a command is started with: its environment, its sandbox and its way to the network.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use turnhouse_egress::{Upstream, proxy_variables};
use turnhouse_gate::trust::HostPort;
use turnhouse_process::{
    Program, Stdio, new_scratch,
    sandbox::{Network, PROXY},
};

use super::{environment, policy, registries::Registries, scratch::Scratch};
use crate::{error::OperationError, session::Granted, settings::WorkspaceSettings};

/// The session's own servers are reached directly, so that they see what they would with no sandbox.
const LOCAL_HOSTS: &str = "localhost,127.0.0.1,::1,0.0.0.0";

/// npm retries a direct connection that is denied, and by default pauses for 70 s in all.
const NPM_RETRY_PAUSES: [(&str, &str); 2] =
    [("npm_config_fetch_retry_mintimeout", "200"), ("npm_config_fetch_retry_maxtimeout", "1000")];

/// A command, as its tool gives it.
pub(super) struct Invocation {
    pub(super) words: Vec<String>,
    /// Whether the first word is a whole path that is known to be there.
    pub(super) is_found: bool,
    /// What the model has set.
    pub(super) env: BTreeMap<String, String>,
    pub(super) tty: bool,
    /// Given only for a read-only command: the files that it may not read.
    pub(super) secrets: Option<Vec<PathBuf>>,
}

impl Invocation {
    pub(super) fn is_read_only(&self) -> bool {
        self.secrets.is_some()
    }
}

pub(super) struct Launch {
    pub(super) program: Program,
    pub(super) upstream: Upstream,
    /// The user is asked about these together.
    pub(super) registries: BTreeSet<HostPort>,
}

impl Launch {
    pub(super) fn prepare(
        invocation: &Invocation,
        settings: &WorkspaceSettings,
        scratch: &Scratch,
        granted: &Granted,
    ) -> Result<Self, OperationError> {
        scratch.create().map_err(OperationError::Io)?;
        // Other commands might run what it left in the session's, so a read-only one gets its own.
        let tmp =
            if invocation.is_read_only() { new_scratch(scratch.path()) } else { scratch.tmp() };
        let mut env = environment::for_command(settings, &tmp);
        let mut registries = BTreeSet::new();
        // From the client's variables only: what the model sets must not widen the sandbox.
        let is_confined = settings.shell.sandbox || invocation.is_read_only();
        let usual = match is_confined.then(|| policy::for_command(settings, &env, scratch, granted))
        {
            Some(Err(OperationError::Unenforceable(why))) if invocation.is_read_only() => {
                return Err(OperationError::ReadOnlyUnenforceable(why));
            }
            usual => usual.transpose()?,
        };
        let writable =
            Vec::from_iter(usual.iter().flat_map(|it| [&it.own, &it.write]).flatten().cloned());
        let sandbox = match &invocation.secrets {
            Some(secrets) => usual.map(|usual| policy::read_only(usual, secrets)),
            None => usual,
        };
        let mut java_options = format!("\"-Djava.io.tmpdir={}\"", tmp.display());
        if let Some(policy) = &sandbox {
            let found = Registries::of(&env, &|path| policy::is_planted(path, &writable));
            env.remove("NPM_CONFIG_USERCONFIG");
            env.extend(found.write_copies(&scratch.config()).map_err(OperationError::Io)?);
            registries = found.hosts;
            environment::redirect_npm_cache(&mut env, policy, &tmp);
            if let Network::Brokered(_) = policy.network {
                env.retain(|name, _| !turnhouse_egress::is_proxy_variable(name));
                env.extend(proxy_variables(LOCAL_HOSTS));
                for (name, ms) in NPM_RETRY_PAUSES {
                    env.entry(name.into()).or_insert(ms.into());
                }
                for scheme in ["http", "https"] {
                    java_options += &format!(
                        " -D{scheme}.proxyHost={} -D{scheme}.proxyPort={}",
                        PROXY.ip(),
                        PROXY.port()
                    );
                }
            }
            // Java reads neither `TMPDIR` nor the proxy's variables.
            env.entry("JAVA_TOOL_OPTIONS".into())
                .and_modify(|own| *own += &format!(" {java_options}"))
                .or_insert(java_options);
        }
        env.extend(invocation.env.clone());

        // Unless it is found already, the program is looked for inside the sandbox, on the client's PATH.
        let mut program = Program {
            cwd: settings.root.clone(),
            stdio: if invocation.tty { Stdio::Terminal } else { Stdio::OneOutput },
            sandbox,
            limits: settings.shell.limits,
            keeps_scratch: !invocation.is_read_only(),
            ..Program::on_path(&invocation.words, env, tmp)
        };
        if let ([path, args @ ..], true) = (&invocation.words[..], invocation.is_found) {
            (program.path, program.args) = (path.into(), args.to_vec());
        }
        Ok(Self {
            program,
            upstream: Upstream::of(settings.node_env.as_ref().unwrap_or(&settings.env)),
            registries,
        })
    }
}
