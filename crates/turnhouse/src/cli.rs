use std::{num::NonZeroU64, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use serde_json::Value;
use turnhouse_gate::trust::Network;
use turnhouse_home::paths;
use turnhouse_host::manifest::is_segment;
use turnhouse_process::warden;
use turnhouse_protocol::{ModelId, api::Approval};

/// Runs model turns for every client on this machine, with a say in what runs and a record of
/// what left.
#[derive(Parser)]
#[command(name = "turnhouse", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run one turn: the reply goes to stdout, progress to stderr
    Run(Box<RunArgs>),
    /// Talk with a model, one turn for each line
    Chat(Box<TurnOptions>),
    /// Have one request planned, worked on and reviewed, and print the result
    Task(Box<TaskArgs>),
    /// List, show, follow and manage sessions
    #[command(subcommand)]
    Session(SessionCommand),
    /// Run a graph of child agents
    #[command(subcommand)]
    Workflow(WorkflowCommand),
    /// List the models that can be used, and where their keys come from
    Models {
        /// Ask only this one, even if it is built in and has no key
        #[arg(value_name = "PLUGIN[:PROVIDER[:MODEL]]", value_parser = target_or_model)]
        only: Option<String>,
    },
    /// List the tools that models are offered, and how each has fared
    Tools,
    /// List and delete what models remember of a workspace
    #[command(subcommand)]
    Memory(MemoryCommand),
    /// Install, look at and manage extensions
    #[command(subcommand)]
    Ext(ExtCommand),
    /// Bring in MCP servers from another client
    #[command(subcommand)]
    Mcp(McpCommand),
    /// Say which extensions and providers may run
    #[command(subcommand)]
    Trust(TrustCommand),
    /// Read and check the audit log
    #[command(subcommand)]
    Audit(AuditCommand),
    /// Look for problems, and say how to mend each
    Doctor {
        /// Try this model with a few real calls, in place of the usual checks
        #[arg(short, long)]
        model: Option<ModelId>,
    },
    /// Print the end of the daemon's log
    Logs(TailArgs),
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Print a JSON Schema
    Schema { of: SchemaOf },
    /// Start the daemon in the background
    Start,
    /// Stop the daemon, once its turns have had a moment to end
    Stop,
    /// Replace the daemon with this program, once all of its turns have ended
    Restart,
    /// Have systemd run the daemon
    #[command(subcommand)]
    Service(ServiceCommand),
    /// Say whether the daemon is running
    Status,
    /// Run the daemon in the foreground
    Daemon {
        /// The environment is that of whichever client came first, so take no keys from it
        #[arg(long, hide = true)]
        on_demand: bool,
    },
    /// Serve the Agent Client Protocol on stdio, for an editor such as Zed
    #[command(mut_arg("session", |session| session.hide(true)))]
    Acp(Box<TurnOptions>),
    /// Serve OpenAI's Chat Completions API on loopback, for every trusted model
    Gateway {
        /// 0 takes any that is free
        #[arg(long, value_name = "N", default_value_t = 4870)]
        port: u16,
    },
    /// Serve a workspace's tools on stdio, for a daemon on another machine
    Node,
    /// Serve a bundled sidecar on stdio
    #[command(hide = true)]
    Sidecar { name: String },
    /// Confine and watch one child of the daemon
    #[command(name = warden::COMMAND, hide = true)]
    Warden { lifeline: i32 },
    /// Run one script of the `code` tool
    #[command(name = turnhouse_tools::code::COMMAND, hide = true)]
    RunScript,
    /// Read the text of one PDF
    #[command(name = turnhouse_tools::pdf::COMMAND, hide = true)]
    PdfText,
}

#[derive(Args, Clone)]
pub(crate) struct TurnOptions {
    /// The model, as plugin:provider:model. With none set, one is picked
    #[arg(short, long)]
    pub(crate) model: Option<ModelId>,
    /// Go on with this model if a call fails for good; may be repeated
    #[arg(long, value_name = "MODEL")]
    pub(crate) fallback: Vec<ModelId>,
    /// Go on with this session
    #[arg(short, long)]
    pub(crate) session: Option<String>,
    /// Work in this [workspaces.NAME] of the config, and not in the current folder
    #[arg(short, long, value_name = "NAME", conflicts_with = "session")]
    pub(crate) workspace: Option<String>,
    /// What happens to a call of a tool that is not read-only
    #[arg(long, value_name = "MODE")]
    pub(crate) approval: Option<ApprovalMode>,
    /// Offer only these tools; "" offers none
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(crate) tools: Option<Vec<String>>,
    /// Replace the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) system: Option<String>,
    /// The sampling temperature, 0 or more
    #[arg(long, value_name = "T", value_parser = temperature, allow_negative_numbers = true)]
    pub(crate) temperature: Option<f64>,
    /// The most tokens in one reply
    #[arg(long, value_name = "N")]
    pub(crate) max_tokens: Option<NonZeroU64>,
    /// How hard the model should think, such as none, low, medium or high
    #[arg(long, value_name = "LEVEL")]
    pub(crate) effort: Option<String>,
}

#[derive(Args, Clone)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub(crate) options: TurnOptions,
    /// Add a PDF, or a PNG, JPEG, GIF or WebP image, to the prompt; may be repeated
    #[arg(long, visible_aliases = ["image", "file"], value_name = "FILE")]
    pub(crate) attach: Vec<PathBuf>,
    /// Print only the last reply, as JSON that matches the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    pub(crate) output_schema: Option<PathBuf>,
    /// The prompt. Piped input is added after it
    pub(crate) prompt: Vec<String>,
}

#[derive(Args)]
pub(crate) struct TaskArgs {
    /// The model that plans; by default, that of -m
    #[arg(long, value_name = "MODEL")]
    pub(crate) plan_model: Option<ModelId>,
    /// The model that does the work
    #[arg(long, value_name = "MODEL")]
    pub(crate) work_model: Option<ModelId>,
    /// The model that reviews it
    #[arg(long, value_name = "MODEL")]
    pub(crate) review_model: Option<ModelId>,
    /// Have this model write the final answer, in place of the report that was approved
    #[arg(long, value_name = "MODEL")]
    pub(crate) finalize_model: Option<ModelId>,
    /// How often the review may send the work back; by default, twice
    #[arg(long, value_name = "N")]
    pub(crate) max_revisions: Option<u8>,
    #[command(flatten)]
    pub(crate) run: RunArgs,
}

#[derive(Subcommand)]
pub(crate) enum WorkflowCommand {
    /// Run workflows/NAME.toml: its result goes to stdout, progress to stderr
    Run(WorkflowArgs),
}

#[derive(Args)]
pub(crate) struct WorkflowArgs {
    pub(crate) name: String,
    /// What every step is given. Piped input is added after it
    pub(crate) input: Vec<String>,
    /// The model of the steps that name none. With none set, one is picked
    #[arg(short, long)]
    pub(crate) model: Option<ModelId>,
    /// Run it in this session
    #[arg(short, long)]
    pub(crate) session: Option<String>,
    /// Keep the steps that the session has already finished with the same input
    #[arg(long, requires = "session")]
    pub(crate) resume: bool,
    /// Work in this [workspaces.NAME] of the config, and not in the current folder
    #[arg(short, long, value_name = "NAME", conflicts_with = "session")]
    pub(crate) workspace: Option<String>,
    /// What happens to a call of a tool that is not read-only
    #[arg(long, value_name = "MODE")]
    pub(crate) approval: Option<ApprovalMode>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ApprovalMode {
    /// You are asked; with no terminal, it is denied
    Ask,
    /// It runs
    Auto,
    /// It is denied
    #[value(name = "read_only", alias = "read-only")]
    ReadOnly,
}

impl From<ApprovalMode> for Approval {
    fn from(mode: ApprovalMode) -> Self {
        match mode {
            ApprovalMode::Ask => Self::Ask,
            ApprovalMode::Auto => Self::Auto,
            ApprovalMode::ReadOnly => Self::ReadOnly,
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum SessionCommand {
    /// List sessions, newest first
    List {
        /// Only this session's child agents
        #[arg(long, value_name = "SESSION")]
        parent: Option<String>,
    },
    /// Show a session's messages, and a turn's calls on a time line
    Show {
        session: String,
        /// The turn to draw; by default, the last
        #[arg(long)]
        turn: Option<String>,
    },
    /// Follow a session's running and queued turns until they have ended
    Attach { session: String },
    /// Print the result of a session's last turn, once it has ended
    Result { session: String },
    /// Add a prompt to a session's running turn, before its next round
    Steer {
        session: String,
        #[arg(required = true)]
        prompt: Vec<String>,
    },
    /// Cancel a session's running and queued turns
    Cancel { session: String },
    /// Copy a session up to a finished turn, and print the copy's id
    Fork {
        session: String,
        /// The last turn to keep; by default, the last that has finished
        #[arg(long)]
        turn: Option<String>,
    },
    /// Send models a summary in place of a session's messages so far, which stay stored
    Compact {
        session: String,
        /// The model that writes it; by default, the session's
        #[arg(short, long)]
        model: Option<ModelId>,
    },
    /// Print a session's stored events, one JSON object a line
    Export { session: String },
    /// Delete a session, and those of its child agents. Its audit records stay
    Delete { session: String },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum SchemaOf {
    /// The socket API
    Api,
    /// The extension protocol
    Protocol,
    /// extension.json
    Manifest,
    /// config.toml
    Config,
}

#[derive(Subcommand)]
pub(crate) enum McpCommand {
    /// Add the servers in a config of Claude, Cursor, VS Code or Codex to config.toml
    Import { file: PathBuf },
}

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Write a systemd user unit for this program and this home
    Install,
    /// Remove that unit
    Uninstall,
}

#[derive(Subcommand)]
pub(crate) enum MemoryCommand {
    /// List the current folder's memories
    List {
        /// Those of every workspace
        #[arg(long)]
        everywhere: bool,
    },
    /// Delete memories by their ids
    Delete {
        #[arg(required_unless_present = "all")]
        ids: Vec<u64>,
        /// All of the current folder's
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum ExtCommand {
    /// List extensions and their states
    List,
    /// Show an extension's state, its grant and its last fault
    Show { id: String },
    /// Make a folder with a working extension to start from
    New {
        name: String,
        #[arg(long)]
        lang: Language,
    },
    /// Test the extension in a folder against the protocol, in the base sandbox, installing nothing
    Check(CheckArgs),
    /// Copy in an extension or an update of one, show what it asks for, and grant it
    Install(InstallArgs),
    /// Revoke an extension's grant, stop it and delete its folder
    Remove {
        id: String,
        /// Delete its data too
        #[arg(long)]
        purge: bool,
    },
    /// Start an extension anew, or all of them; calls in flight finish in the old process
    Reload { id: Option<String> },
    /// Print what an extension wrote to stderr, and what happened to it
    Logs { id: String },
    /// Run one of an extension's commands
    Invoke {
        id: String,
        command: String,
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Language {
    Python,
    Node,
    Rust,
}

#[derive(Args)]
pub(crate) struct CheckArgs {
    #[arg(value_name = "DIR")]
    pub(crate) folder: PathBuf,
    /// Send it this config key; may be repeated. A value that is not JSON is a string
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub(crate) config: Vec<(String, Value)>,
    /// How long to wait for each answer
    #[arg(long, value_name = "N", default_value = "10000")]
    pub(crate) timeout_ms: NonZeroU64,
}

#[derive(Args)]
pub(crate) struct InstallArgs {
    #[arg(value_name = "PATH|GIT_URL")]
    pub(crate) source: String,
    /// Its id; by default, the name of the folder or repository
    #[arg(long)]
    pub(crate) id: Option<String>,
    #[command(flatten)]
    pub(crate) options: GrantOptions,
}

#[derive(Subcommand)]
pub(crate) enum TrustCommand {
    /// List the grants, and what is disabled
    List,
    /// Show what an extension asks for, and allow it to run
    Grant {
        id: String,
        #[command(flatten)]
        options: GrantOptions,
    },
    /// Take a grant back
    Revoke { id: String },
    /// Refuse every call to a plugin, or to one of its providers
    Disable {
        #[arg(value_name = "PLUGIN[:PROVIDER]", value_parser = target)]
        target: String,
        /// Shown with each refusal
        #[arg(long)]
        reason: Option<String>,
    },
    /// Undo `disable`
    Enable {
        #[arg(value_name = "PLUGIN[:PROVIDER]")]
        target: String,
    },
    /// Set trust.json aside, and start with no grants and nothing disabled
    Reset,
}

#[derive(Args)]
pub(crate) struct GrantOptions {
    /// Do not ask
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Keep the grant when its files change, as while you write it
    #[arg(long)]
    pub(crate) unpinned: bool,
    /// Let it do anything that you can
    #[arg(long, conflicts_with_all = ["read", "write", "network"])]
    pub(crate) no_sandbox: bool,
    /// Drop what --read, --write and --network gave it before
    #[arg(long)]
    pub(crate) fresh: bool,
    /// Let it read this too
    #[arg(long, value_name = "PATH", value_parser = sandbox_path)]
    pub(crate) read: Vec<String>,
    /// Let it read and write this too
    #[arg(long, value_name = "PATH", value_parser = sandbox_path)]
    pub(crate) write: Vec<String>,
    /// Set its network: true, false, or TCP ports such as 443,8080
    #[arg(long, value_name = "WHICH", num_args = 0..=1, default_missing_value = "true", value_parser = network)]
    pub(crate) network: Option<Network>,
}

#[derive(Subcommand)]
pub(crate) enum AuditCommand {
    /// Print every record, oldest first
    List {
        /// Only this session's records
        #[arg(short, long)]
        session: Option<String>,
    },
    /// Print the newest records
    Tail(TailArgs),
    /// Add up calls, refusals, tokens, cost and latency, by day and model
    Summary {
        /// Only this session's calls
        #[arg(short, long)]
        session: Option<String>,
        /// Only this day (in UTC) and later ones
        #[arg(long, value_name = "YYYY-MM-DD")]
        since: Option<jiff::civil::Date>,
    },
    /// Check that no record was edited, removed or moved
    Verify {
        /// Start at this record, as when older files were archived
        #[arg(long, value_name = "SEQ", default_value_t = 1)]
        from: u64,
    },
}

#[derive(Args)]
pub(crate) struct TailArgs {
    /// How many
    #[arg(short = 'n', long, default_value_t = 20)]
    pub(crate) lines: usize,
    /// Go on printing them as they are written
    #[arg(short, long)]
    pub(crate) follow: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("it must be {0}")]
struct MustBe(&'static str);

fn temperature(text: &str) -> Result<f64, MustBe> {
    text.parse()
        .ok()
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or(MustBe("a number, 0 or more"))
}

fn setting(text: &str) -> Result<(String, Value), MustBe> {
    let (key, value) = text.split_once('=').ok_or(MustBe("KEY=VALUE"))?;
    Ok((key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

fn target_or_model(text: &str) -> Result<String, MustBe> {
    text.parse::<ModelId>().map(String::from).or_else(|_| target(text))
}

fn target(text: &str) -> Result<String, MustBe> {
    let is_target = text.splitn(2, ':').all(is_segment);
    is_target.then(|| text.to_owned()).ok_or(MustBe("PLUGIN or PLUGIN:PROVIDER, with no model"))
}

fn sandbox_path(text: &str) -> Result<String, MustBe> {
    let path = paths::expand(text).unwrap_or_else(|| text.into()).canonicalize().ok();
    path.and_then(|path| path.into_os_string().into_string().ok())
        .ok_or(MustBe("a file or folder that exists"))
}

fn network(text: &str) -> Result<Network, MustBe> {
    let ports = || text.split(',').map(|port| port.trim().parse()).collect::<Result<_, _>>();
    let network = text.parse().map(Network::Any).or_else(|_| ports().map(Network::Ports));
    network.map_err(|_| MustBe("true, false, or TCP ports such as 443,8080"))
}
