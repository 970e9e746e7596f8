//! The name and place of each of Turnhouse's files.

use std::{
    env, fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use directories::ProjectDirs;
use sha2::{Digest, Sha256};

use crate::files;

/// The shortest limit among the platforms, less the final NUL.
const MAX_SOCKET_PATH_BYTES: usize = 103;
const TEAM_POLICY: &str = "team/policy.toml";

/// Why the home cannot be found or made. Each message says what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("cannot find your home folder; set TURNHOUSE_HOME to a folder for Turnhouse's files")]
    NoHome,
    #[error("cannot use the folder {}: {source}; mend it, or set TURNHOUSE_HOME", path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error(
        "the socket path {} is longer than {MAX_SOCKET_PATH_BYTES} bytes; \
         set TURNHOUSE_SOCKET to a shorter one, or unset it",
        .0.display()
    )]
    SocketTooLong(PathBuf),
    #[error(
        "the socket's folder {} is open to other users; make it yours alone (chmod 700), \
         or set TURNHOUSE_SOCKET to a path in a folder that is",
        .0.display()
    )]
    SocketExposed(PathBuf),
}

/// Where one user's config, data and socket are.
///
/// It holds only paths, and is the one place that names Turnhouse's files. Only the `create`
/// methods write to the disk.
#[derive(Clone, Debug)]
pub struct Home {
    config: PathBuf,
    data: PathBuf,
    socket: PathBuf,
    policy: Option<PathBuf>,
    team_policy: PathBuf,
    trial: Option<Trial>,
}

/// Where an extension that is not installed yet has its files and its data, while it is tried.
#[derive(Clone, Debug)]
struct Trial {
    id: String,
    folder: PathBuf,
    data: PathBuf,
}

impl Home {
    /// `TURNHOUSE_HOME`, or else the platform's folders. Creates nothing.
    pub fn locate() -> Result<Self, HomeError> {
        let (config, data, runtime) = match path_variable("TURNHOUSE_HOME")? {
            Some(root) => (root.clone(), root, None),
            None => {
                let dirs = ProjectDirs::from("", "", "turnhouse").ok_or(HomeError::NoHome)?;
                let runtime = dirs.runtime_dir().map(Path::to_owned);
                (dirs.config_dir().to_owned(), dirs.data_dir().to_owned(), runtime)
            }
        };
        let socket = match path_variable("TURNHOUSE_SOCKET")? {
            Some(socket) if fits(&socket) => socket,
            Some(socket) => return Err(HomeError::SocketTooLong(socket)),
            None => {
                let folder = runtime.unwrap_or_else(|| data.join("run"));
                let socket = folder.join("daemon.sock");
                if fits(&socket) { socket } else { short_socket(&data) }
            }
        };
        let (policy, team_policy) = (path_variable("TURNHOUSE_POLICY")?, data.join(TEAM_POLICY));
        Ok(Self { config, data, socket, policy, team_policy, trial: None })
    }

    /// A home that keeps everything in `root`.
    pub fn at(root: &Path) -> Self {
        Self {
            config: root.into(),
            data: root.into(),
            socket: root.join("run/daemon.sock"),
            policy: None,
            team_policy: root.join(TEAM_POLICY),
            trial: None,
        }
    }

    /// This home, under the same policy as `other`.
    pub fn with_policy_of(self, other: &Self) -> Self {
        Self { policy: other.policy.clone(), team_policy: other.team_policy.clone(), ..self }
    }

    /// This home, as it would be with the extension `id` in `folder` and its data in `data`.
    pub fn trying(&self, id: &str, folder: &Path, data: &Path) -> Self {
        let trial = Trial { id: id.into(), folder: folder.into(), data: data.into() };
        Self { trial: Some(trial), ..self.clone() }
    }

    pub fn is_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Creates whichever of the home's folders are missing.
    pub fn create(&self) -> Result<(), HomeError> {
        [self.config.clone(), self.extensions(), self.data.clone(), self.run(), self.logs()]
            .iter()
            .try_for_each(|path| create_folder(path))
    }

    /// Creates the socket's folder, and checks that no other user can replace what is in it.
    pub fn create_socket_folder(&self) -> Result<(), HomeError> {
        let folder = self.socket_folder();
        create_folder(folder)?;
        let ours = |meta: fs::Metadata| meta.uid() == rustix::process::geteuid().as_raw();
        // Whoever owns a link can point it elsewhere later, so it has to be ours as well.
        let private = fs::symlink_metadata(folder).is_ok_and(ours)
            && fs::metadata(folder).is_ok_and(|meta| meta.mode() & 0o022 == 0 && ours(meta));
        if private { Ok(()) } else { Err(HomeError::SocketExposed(folder.to_owned())) }
    }

    /// Whether nothing has been recorded here yet.
    pub fn is_new(&self) -> bool {
        [self.audit_log(), self.sessions_db()]
            .iter()
            .all(|path| fs::symlink_metadata(path).is_err())
    }

    /// What no tool or sandbox may reach. The files are named too, since they may be links.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let folders = [self.config.clone(), self.data.clone()];
        let files = [self.config_file(), self.trust_file(), self.socket.clone()];
        folders.into_iter().chain(files).filter_map(|path| path.canonicalize().ok()).collect()
    }

    /// The variables that lead a process in another working folder to this home.
    pub fn variables() -> Result<Vec<(&'static str, PathBuf)>, HomeError> {
        let mut variables = Vec::new();
        for name in ["TURNHOUSE_HOME", "TURNHOUSE_SOCKET", "TURNHOUSE_POLICY"] {
            variables.extend(path_variable(name)?.map(|path| (name, path)));
        }
        Ok(variables)
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn trust_file(&self) -> PathBuf {
        self.config.join("trust.json")
    }

    /// The administrator's policy. It need not exist.
    pub fn system_policy(&self) -> &'static Path {
        Path::new("/etc/turnhouse/policy.toml")
    }

    /// A further policy, which `TURNHOUSE_POLICY` names.
    pub fn named_policy(&self) -> Option<&Path> {
        self.policy.as_deref()
    }

    /// The team's policy, as this machine last had it.
    pub fn team_policy(&self) -> &Path {
        &self.team_policy
    }

    /// Holds what this machine has of its team's database: the policy, and copies of audit logs.
    pub fn team(&self) -> PathBuf {
        self.data.join("team")
    }

    /// Holds the queue of a machine with no team, and a worker's copies of repositories.
    pub fn jobs(&self) -> PathBuf {
        self.data.join("jobs")
    }

    /// Holds the folder of each running job. Tools work there, so it lies outside the home.
    pub fn job_folders(&self) -> Result<PathBuf, HomeError> {
        let dirs = ProjectDirs::from("", "", "turnhouse").ok_or(HomeError::NoHome)?;
        Ok(dirs.cache_dir().join("jobs"))
    }

    /// The user's own instructions for models, in every project.
    pub fn instructions(&self) -> PathBuf {
        self.config.join("AGENTS.md")
    }

    pub fn extensions(&self) -> PathBuf {
        self.config.join("extensions")
    }

    /// An extension's folder, or a link to it.
    pub fn extension(&self, id: &str) -> PathBuf {
        let tried = self.trial.as_ref().filter(|trial| trial.id == id);
        tried.map_or_else(|| self.extensions().join(id), |trial| trial.folder.clone())
    }

    /// Holds what `ext install` has built, in a folder for each extension and version.
    pub fn versions(&self) -> PathBuf {
        self.config.join("versions")
    }

    pub fn skills(&self) -> PathBuf {
        self.config.join("skills")
    }

    pub fn commands(&self) -> PathBuf {
        self.config.join("commands")
    }

    /// Holds a folder for each extension, with what the sign-ins to its MCP servers gave.
    pub fn tokens(&self) -> PathBuf {
        self.data.join("tokens")
    }

    pub fn agents(&self) -> PathBuf {
        self.config.join("agents")
    }

    pub fn workflows(&self) -> PathBuf {
        self.config.join("workflows")
    }

    /// The folder that an extension may write to.
    pub fn extension_data(&self, id: &str) -> PathBuf {
        let tried = self.trial.as_ref().filter(|trial| trial.id == id);
        tried.map_or_else(|| self.data.join("data").join(id), |trial| trial.data.clone())
    }

    /// An extension's stored memory. It lies outside the extension's data folder, so the only way
    /// to it is through the host, which checks permissions.
    pub fn extension_memory(&self, id: &str) -> PathBuf {
        let tried = self.trial.as_ref().filter(|trial| trial.id == id);
        let usual = || self.data.join("memory").join(format!("{id}.jsonl"));
        tried.map_or_else(usual, |trial| trial.data.with_extension("jsonl"))
    }

    /// Holds the tool output that was too long for a session's history.
    pub fn spill(&self, session_id: &str) -> PathBuf {
        self.spills().join(session_id)
    }

    pub fn spills(&self) -> PathBuf {
        self.data.join("spill")
    }

    /// Holds the copies of files from which turns are undone.
    pub fn undo(&self) -> PathBuf {
        self.data.join("undo")
    }

    /// Holds each child process's temporary folder.
    pub fn scratch(&self) -> PathBuf {
        self.data.join("tmp")
    }

    /// As [`scratch`](Self::scratch), for `turnhouse node`. It is a separate folder because the
    /// daemon clears its own when it starts.
    pub fn node_scratch(&self) -> PathBuf {
        self.data.join("node")
    }

    /// The folder of what the user edits. It may be the same as [`data`](Self::data).
    pub fn config(&self) -> &Path {
        &self.config
    }

    /// Whether an entry of one of the two folders belongs in the config's, in a home that has both.
    pub fn is_config(&self, entry: &Path) -> bool {
        let known = [
            self.config_file(),
            self.trust_file(),
            self.instructions(),
            self.extensions(),
            self.versions(),
            self.skills(),
            self.commands(),
            self.agents(),
            self.workflows(),
        ];
        known.iter().any(|path| path == entry) || entry.parent() != Some(&self.data)
    }

    /// Whether an entry of the data folder is about this machine's processes, folders or sign-ins, and of no
    /// use elsewhere.
    pub fn is_transient(&self, entry: &Path) -> bool {
        [
            self.run(),
            self.logs(),
            self.scratch(),
            self.node_scratch(),
            self.undo(),
            self.tokens(),
            self.index(),
            self.team(),
            self.jobs(),
            self.socket.clone(),
        ]
        .iter()
        .any(|path| path == entry)
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    pub fn audit_log(&self) -> PathBuf {
        self.data.join("audit.jsonl")
    }

    /// The private key that signs the audit log's checkpoints.
    pub fn audit_key(&self) -> PathBuf {
        self.data.join("audit.key")
    }

    /// How far the audit log has been signed.
    pub fn audit_tree(&self) -> PathBuf {
        self.data.join("audit.tree")
    }

    /// The key of the digests that the audit log has of requests.
    pub fn digest_key(&self) -> PathBuf {
        self.data.join("digest.key")
    }

    /// Holds the copies of requests.
    pub fn capture(&self) -> PathBuf {
        self.data.join("capture")
    }

    /// Holds what the audit log knows of trust.json, config.toml and the policy.
    pub fn known(&self) -> PathBuf {
        self.data.join("known")
    }

    /// Holds the audit log's index, which can be built again.
    pub fn index(&self) -> PathBuf {
        self.data.join("index")
    }

    pub fn chat_history(&self) -> PathBuf {
        self.data.join("chat.history")
    }

    pub fn gateway_token(&self) -> PathBuf {
        self.data.join("gateway.token")
    }

    pub fn sessions_db(&self) -> PathBuf {
        self.data.join("sessions.db")
    }

    /// Holds disk space back, so that a session can still be deleted when the disk is full.
    pub fn reserve(&self) -> PathBuf {
        self.run().join("reserve")
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.logs().join("daemon.log")
    }

    fn logs(&self) -> PathBuf {
        self.data.join("logs")
    }

    /// Locks live beside the data that they guard: the runtime folder differs between logins.
    pub fn lock_file(&self, name: &str) -> PathBuf {
        self.run().join(name).with_extension("lock")
    }

    /// Where a daemon started from this environment listens.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    fn socket_folder(&self) -> &Path {
        self.socket.parent().unwrap_or(&self.socket)
    }

    fn run(&self) -> PathBuf {
        self.data.join("run")
    }
}

/// The absolute path in an environment variable. An empty variable counts as unset.
fn path_variable(name: &str) -> Result<Option<PathBuf>, HomeError> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    let absolute = |path: PathBuf| match std::path::absolute(&path) {
        Ok(path) => Ok(path.components().collect()),
        Err(source) => Err(HomeError::Folder { path, source }),
    };
    value.map(PathBuf::from).map(absolute).transpose()
}

fn create_folder(path: &Path) -> Result<(), HomeError> {
    files::create_folder(path).map_err(|source| HomeError::Folder { path: path.into(), source })
}

/// Whether the path is short enough for a Unix socket's address.
fn fits(socket: &Path) -> bool {
    socket.as_os_str().len() <= MAX_SOCKET_PATH_BYTES
}

/// The socket's place when the usual one is too long, named after a digest of the data folder.
///
/// It is not under `TMPDIR`, which may be long itself and may differ between clients.
fn short_socket(data: &Path) -> PathBuf {
    let key = hex::encode(&Sha256::digest(data.as_os_str().as_bytes())[..8]);
    let user = rustix::process::geteuid().as_raw();
    format!("/tmp/turnhouse-{user}-{key}/daemon.sock").into()
}
