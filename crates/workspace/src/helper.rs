//! Turnhouse's own binary as a child, for work on input that cannot be trusted.

use std::path::Path;

use turnhouse_process::{
    Program, new_scratch, own_executable,
    sandbox::{self, Network, Policy},
};

/// `command` is a hidden subcommand that uses only its stdin and stdout.
pub fn program(command: &str, scratch: &Path) -> Program {
    Program {
        path: own_executable(),
        name: Some("turnhouse".into()),
        args: vec![command.into()],
        cwd: "/".into(),
        // Its input has no way to a file or a socket, so it runs where there is no sandbox too.
        sandbox: sandbox::check(&Network::None).ok().map(|()| Policy::default()),
        scratch: new_scratch(scratch),
        ..Program::default()
    }
}
