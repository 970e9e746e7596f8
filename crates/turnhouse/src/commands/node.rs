//! `turnhouse node`: serves a workspace's tools on stdio, to a daemon on another machine.

use std::io::{self, IsTerminal};

use turnhouse_daemon::{DaemonError, node_config};
use turnhouse_home::Home;
use turnhouse_workspace::remote;

use crate::failure::Failure;

pub(crate) async fn run(home: &Home) -> Result<(), Failure> {
    let node = node_config(home).map_err(DaemonError::from)?;
    if io::stdin().is_terminal() {
        return Err(Failure::Usage(
            "a node is started by a daemon, through a workspace's `via`, and with no terminal (so \
             without `-t`)"
                .into(),
        ));
    }
    remote::serve(node).await;
    Ok(())
}
