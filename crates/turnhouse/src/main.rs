//! The `turnhouse` program: the command line, the daemon and the bundled sidecars in one binary.
//!
//! This file lists the commands and hands each to its module in [`commands`]. Most are ordinary
//! clients of the daemon, which [`connect`] reaches or starts. Those that must work without one,
//! such as `trust`, `audit` and `logs`, use the home's files directly. [`ui`] does all printing
//! and asking, [`install`] fetches and builds an extension, [`check`] tests one, and a [`Failure`] decides the exit code.

mod backup;
mod bundled;
mod check;
mod commands;
mod connect;
mod failure;
mod install;
mod mcp_servers;
mod records;
mod ui;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;
use turnhouse_home::Home;
use turnhouse_process::warden;
use turnhouse_tools::script;
use turnhouse_workspace::pdf;

use crate::{
    commands::{
        acp,
        audit::{self, AuditCommand},
        backup::{BackupArgs, back_up, restore},
        budget, chat,
        completions::{self, CompletionsArgs},
        console::{self, ConsoleArgs},
        daemon::{self, DaemonArgs},
        doctor::{self, DoctorArgs},
        ext::{self, ExtCommand},
        gateway::{self, GatewayArgs},
        job::{self, JobCommand},
        key::{self, KeyCommand},
        logs::{self, TailArgs},
        mcp::{self, McpCommand},
        memory::{self, MemoryCommand},
        models::{self, ModelsArgs},
        node,
        policy::{self, PolicyCommand},
        run::{self, RunArgs},
        schema::{self, SchemaArgs},
        service::{self, ServiceCommand},
        session::{self, SessionCommand},
        task::{self, TaskArgs},
        team::{self, TeamArgs},
        tools,
        trust::{self, TrustCommand},
        turn::TurnOptions,
        worker::{self, WorkerArgs},
        workflow::{self, WorkflowCommand},
    },
    failure::Failure,
};

/// Runs model turns for every client on this machine, with a say in what runs and a record of
/// what left.
#[derive(Parser)]
#[command(name = "turnhouse", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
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
    /// Queue prompts to run in the background, on this machine or on a team's
    #[command(subcommand)]
    Job(JobCommand),
    /// Run jobs from the queue, until it is stopped
    Worker(WorkerArgs),
    /// Set up and look at a team of machines that share a queue, a policy and a record
    Team(TeamArgs),
    /// List the models that can be used, and where their keys come from
    Models(ModelsArgs),
    /// List the tools that models are offered, and how each has fared
    Tools,
    /// List and delete what models remember of a workspace
    #[command(subcommand)]
    Memory(MemoryCommand),
    /// Install, look at and manage extensions
    #[command(subcommand)]
    Ext(ExtCommand),
    /// Bring in MCP servers from another client, and sign in to them
    #[command(subcommand)]
    Mcp(McpCommand),
    /// Say which extensions and providers may run
    #[command(subcommand)]
    Trust(TrustCommand),
    /// See what the administrator's policy allows
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Show what is left of each budget
    Budget,
    /// Give applications keys of their own for the gateway
    #[command(subcommand)]
    Key(KeyCommand),
    /// Read and check the audit log
    #[command(subcommand)]
    Audit(AuditCommand),
    /// Put the whole home in one file, also while it is in use
    Backup(BackupArgs),
    /// Fill an empty home from a backup
    Restore(BackupArgs),
    /// Look for problems, and say how to mend each
    Doctor(DoctorArgs),
    /// Print the end of the daemon's log
    Logs(TailArgs),
    /// Print the script that completes commands in a shell
    Completions(CompletionsArgs),
    /// Print a JSON Schema
    Schema(SchemaArgs),
    /// Start the daemon in the background
    Start {
        /// As any other command would: it lends none of this shell's keys to other clients
        #[arg(long)]
        on_demand: bool,
    },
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
    Daemon(DaemonArgs),
    /// Serve the Agent Client Protocol on stdio, for an editor such as Zed
    #[command(mut_arg("session", |session| session.hide(true)), mut_arg("resume", |it| it.hide(true)))]
    Acp(Box<TurnOptions>),
    /// Serve OpenAI's and Anthropic's APIs on loopback, for every trusted model
    Gateway(GatewayArgs),
    /// Serve a page on loopback that shows turns, approvals, spending and the audit log
    Console(ConsoleArgs),
    /// Serve a workspace's tools on stdio, for a daemon on another machine
    Node,
    /// Serve a bundled sidecar on stdio
    #[command(hide = true)]
    Sidecar { name: String },
    /// Confine and watch one child of the daemon
    #[command(name = warden::COMMAND, hide = true)]
    Warden { lifeline: i32 },
    /// Run one script of the `code` tool
    #[command(name = script::COMMAND, hide = true)]
    RunScript,
    /// Read the text of one PDF
    #[command(name = pdf::COMMAND, hide = true)]
    PdfText,
}

fn main() -> ExitCode {
    match start(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

/// Runs the command on the kind of runtime that it needs. The hidden ones make their own, or must
/// have none: the warden forks, which is safe only while it has one thread.
fn start(cli: Cli) -> Result<(), Failure> {
    let runtime = match &cli.command {
        Command::Sidecar { name } => return bundled::serve(name),
        Command::Warden { lifeline } => return Ok(warden::run(*lifeline)?),
        Command::RunScript => return Ok(script::serve()?),
        Command::PdfText => return Ok(pdf::serve()?),
        Command::Daemon(_) => turnhouse_daemon::runtime()?,
        _ => Builder::new_current_thread().enable_all().build()?,
    };
    let result = runtime.block_on(dispatch(cli));
    // A read that is stuck on a dead disk must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn dispatch(Cli { command, json }: Cli) -> Result<(), Failure> {
    let home = &Home::locate()?;
    match command {
        Command::Run(args) => run::run(home, *args, None, json).await,
        Command::Chat(options) => chat::run(home, *options, json).await,
        Command::Completions(args) => Ok(completions::run(args, Cli::command())?),
        Command::Task(args) => task::run(home, *args, json).await,
        Command::Acp(options) => acp::run(home, *options).await,
        Command::Gateway(args) => gateway::run(home, args, json).await,
        Command::Console(args) => console::run(home, args, json).await,
        Command::Node => node::run(home).await,
        Command::Session(command) => session::run(home, command, json).await,
        Command::Workflow(command) => workflow::run(home, command, json).await,
        Command::Job(command) => job::run(home, command, json).await,
        Command::Worker(args) => worker::run(home, args, json).await,
        Command::Team(args) => team::run(home, args, json).await,
        Command::Memory(command) => memory::run(home, command, json).await,
        Command::Models(args) => models::run(home, args, json).await,
        Command::Tools => tools::run(home, json).await,
        Command::Ext(command) => ext::run(home, command, json).await,
        Command::Mcp(command) => mcp::run(home, command, json).await,
        Command::Schema(args) => Ok(schema::run(args)?),
        Command::Backup(args) => back_up(home, args, json).await,
        Command::Restore(args) => restore(home, args, json),
        Command::Doctor(args) => doctor::run(home, args, json).await,
        Command::Logs(args) => logs::run(home, args, json).await,
        Command::Trust(command) => trust::run(home, command, json).await,
        Command::Policy(command) => policy::run(home, command, json).await,
        Command::Budget => budget::run(home, json).await,
        Command::Key(command) => key::run(home, command, json).await,
        Command::Audit(command) => audit::run(home, command, json).await,
        Command::Daemon(args) => daemon::foreground(home, args).await,
        Command::Start { on_demand: false } => daemon::start(home, json).await,
        Command::Start { on_demand: true } => daemon::start_on_demand(home, json).await,
        Command::Stop => daemon::stop(home, json).await,
        Command::Restart => daemon::restart(home, json).await,
        Command::Service(command) => service::run(command, json),
        Command::Status => daemon::status(home, json).await,
        Command::Sidecar { .. }
        | Command::Warden { .. }
        | Command::RunScript
        | Command::PdfText => {
            unreachable!("these need no runtime")
        }
    }
}
