use std::io::{self, IsTerminal};

use turnhouse_daemon::{DaemonError, node_policy};
use turnhouse_home::Home;
use turnhouse_tools::remote::{self, Node};

use crate::failure::Failure;

pub(crate) async fn run(home: &Home) -> Result<(), Failure> {
    let policy = node_policy(&home.config_file()).map_err(DaemonError::from)?;
    if io::stdin().is_terminal() {
        return Err(Failure::Usage(
            "a node is started by a daemon, through a workspace's `via`, and with no terminal (so \
             without `-t`)"
                .into(),
        ));
    }
    remote::serve(Node { home: home.clone(), policy }).await;
    Ok(())
}
