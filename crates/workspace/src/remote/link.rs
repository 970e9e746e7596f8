//! One turn's way to its remote workspace, which its child agents share.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;
use turnhouse_protocol::TurnError;

use super::{connection::Connection, wire::CallIds};
use crate::settings::{Remote, WorkspaceSettings};

/// It is opened at the first call, and again after it was lost.
#[derive(Clone, Default)]
pub struct Link {
    state: Arc<Mutex<State>>,
    commands: TaskTracker,
}

#[derive(Default)]
enum State {
    #[default]
    Unopened,
    Opened(Arc<Connection>),
    Unusable(TurnError),
}

pub enum Unreachable {
    /// It has never worked, which takes the user to mend.
    Unusable(TurnError),
    /// It was lost, and may yet come back.
    Lost(TurnError),
}

impl Link {
    /// Returns when the node has ended its commands, or has been given up on.
    pub async fn close(&self) {
        *self.state.lock().await = State::Unopened;
        self.commands.close();
        self.commands.wait().await;
    }

    pub(crate) async fn connection(
        &self,
        settings: &WorkspaceSettings,
        remote: &Remote,
        ids: &CallIds,
    ) -> Result<Arc<Connection>, Unreachable> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Opened(connection) if connection.is_open() => return Ok(connection.clone()),
            State::Unusable(error) => return Err(Unreachable::Unusable(error.clone())),
            State::Opened(_) | State::Unopened => {}
        }
        match Connection::open(settings, remote, ids, &self.commands).await.map(Arc::new) {
            Ok(connection) => {
                *state = State::Opened(connection.clone());
                Ok(connection)
            }
            Err(error) if matches!(*state, State::Opened(_)) => Err(Unreachable::Lost(error)),
            Err(error) => {
                *state = State::Unusable(error.clone());
                Err(Unreachable::Unusable(error))
            }
        }
    }
}
