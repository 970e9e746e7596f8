//! `turnhouse completions`: the script with which a shell completes commands.

use std::io::{self, Write};

use clap::{Args, Command};
use clap_complete::Shell;

#[derive(Args)]
pub(crate) struct CompletionsArgs {
    shell: Shell,
}

pub(crate) fn run(args: CompletionsArgs, mut program: Command) -> io::Result<()> {
    // Not straight to stdout, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "turnhouse", &mut script);
    io::stdout().write_all(&script)
}
