//! Carrying a request over to the next daemon, when this one stops before it has accepted it.

use turnhouse_client::{Client, Error as ClientError};
use turnhouse_home::Home;

use super::{ON_DEMAND, ensure, nobody_listens, wait_for_disconnect};
use crate::{failure::Failure, ui::terminal};

/// So that a request which brings every daemon down is not sent for ever.
const MAX_DAEMONS: usize = 20;

/// Runs `attempt` until one daemon sees it through. It must be safe to repeat after a lost connection.
pub(crate) async fn across_restarts<T>(
    home: &Home,
    mut client: Client,
    mut attempt: impl AsyncFnMut(&Client) -> Result<T, Failure>,
) -> Result<T, Failure> {
    for _ in 1..MAX_DAEMONS {
        match attempt(&client).await {
            Err(Failure::Client(ClientError::Stopping)) => {
                terminal::note("waiting for the daemon to stop");
                wait_for_disconnect(&client).await;
            }
            Err(Failure::Client(ClientError::Disconnected)) => {}
            Err(Failure::Client(ClientError::Connect { source, .. }))
                if nobody_listens(&source) => {}
            done => return done,
        }
        client = ensure(home, &ON_DEMAND).await?.client;
    }
    attempt(&client).await
}
