//! `!command`: the user's own, so it runs here, unasked and with no sandbox.

use std::{
    io::{self, Write},
    time::Duration,
};

use tokio::{
    io::AsyncReadExt,
    signal::unix::{SignalKind, signal},
};
use turnhouse_home::Home;
use turnhouse_process::{Child, Program, Stdio, Tail, new_scratch};
use turnhouse_protocol::{Block, api::Environment};

use crate::{failure::Failure, ui::terminal};

const KEPT_BYTES: usize = 16 * 1024;
const GRACE: Duration = Duration::from_millis(500);

/// Shows its output as it comes, and gives the end of that for the model. Ctrl-C stops it.
pub(super) async fn run(home: &Home, command: &str) -> Result<Block, Failure> {
    if command.trim().is_empty() {
        return Err(Failure::Usage("give a command after the !, such as !git status".into()));
    }
    let env = Environment::current();
    let words = [env.get("SHELL").unwrap_or("sh"), "-c", command].map(str::to_owned);
    let variables = env.iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    let mut program = Program::on_path(&words, variables, new_scratch(&home.scratch()));
    program.cwd = std::env::current_dir()?;
    program.stdio = Stdio::OneOutput;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let (mut child, mut pipes) = Child::spawn(program).await?;
    drop(pipes.stdin);

    let mut tail = Tail::new(KEPT_BYTES);
    let shown = async {
        let mut bytes = [0; 8192];
        while let Ok(read @ 1..) = pipes.stdout.read(&mut bytes).await {
            let _ = io::stderr().write_all(&bytes[..read]);
            tail.push(&bytes[..read]);
        }
    };
    let ended = async {
        tokio::select! {
            _ = child.wait() => {}
            _ = interrupts.recv() => {}
        }
        child.terminate(GRACE).await
    };
    let ((), status) = tokio::join!(shown, ended);
    if tail.is_in_mid_line() {
        terminal::note("");
    }
    let failure = status.filter(|status| !status.success()).map(|status| format!("[{status}]"));
    failure.iter().for_each(terminal::note);
    let cut = if tail.written() > KEPT_BYTES as u64 { "[The start is left out.]\n" } else { "" };
    let output = format!("{cut}{}{}", tail.after(0).replace('\0', ""), failure.unwrap_or_default());
    Ok(Block::text(format!(
        "\n\n<user_ran command={command:?}>\n{}\n</user_ran>",
        output.trim_end()
    )))
}
