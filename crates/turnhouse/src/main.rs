//! The command line. Apart from `trust` and `audit`, it is an ordinary client of the daemon.

mod approver;
mod bundled;
mod check;
mod cli;
mod commands;
mod connect;
mod failure;
mod keyboard;
mod progress;
mod prompt;
mod terminal;
mod timeline;
mod transcript;
mod upgrade;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;
use turnhouse_home::Home;
use turnhouse_process::warden;
use turnhouse_tools::{code, pdf};

use crate::{
    cli::{Cli, Command, McpCommand, WorkflowCommand},
    commands::{
        acp, audit, catalogue, chat, daemon, doctor, ext, gateway, logs, mcp, memory, node, run,
        schema, service, session, task, trust, workflow,
    },
    failure::Failure,
};

fn main() -> ExitCode {
    match start(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn start(cli: Cli) -> Result<(), Failure> {
    let mut runtime = match &cli.command {
        Command::Sidecar { name } => return bundled::serve(name),
        Command::Warden { lifeline } => return Ok(warden::run(*lifeline)?),
        Command::RunScript => return Ok(code::serve()?),
        Command::PdfText => return Ok(pdf::serve()?),
        Command::Daemon { .. } => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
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
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "turnhouse", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Task(args) => task::run(home, *args, json).await,
        Command::Acp(options) => acp::run(home, *options).await,
        Command::Gateway { port } => gateway::run(home, port, json).await,
        Command::Node => node::run(home).await,
        Command::Session(command) => session::run(home, command, json).await,
        Command::Workflow(WorkflowCommand::Run(args)) => workflow::run(home, args, json).await,
        Command::Memory(command) => memory::run(home, command, json).await,
        Command::Models { only } => catalogue::models(home, only, json).await,
        Command::Tools => catalogue::tools(home, json).await,
        Command::Ext(command) => ext::run(home, command, json).await,
        Command::Mcp(McpCommand::Import { file }) => mcp::import(home, &file, json),
        Command::Schema { of } => Ok(schema::print(of)?),
        Command::Doctor { model: None } => doctor::run(home, json).await,
        Command::Doctor { model: Some(model) } => doctor::model::run(home, &model, json).await,
        Command::Logs(args) => logs::run(home, args, json).await,
        Command::Trust(command) => trust::run(home, command, json).await,
        Command::Audit(command) => audit::run(home, command, json).await,
        Command::Daemon { on_demand } => daemon::foreground(home, on_demand).await,
        Command::Start => daemon::start(home, json).await,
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
