//! A session's way to its remote workspace, which its child agents share.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;
use turnhouse_protocol::{TurnError, api::ProcessInfo};

use turnhouse_undo::Author;

use super::connection::{Connection, Opener};
use crate::{
    call::CallIds,
    session::Overseer,
    settings::{Remote, WorkspaceSettings},
};

/// It is opened at a turn's first call, and again after it was lost. It ends with the turn, unless the
/// node has processes of the session.
pub(crate) struct Link {
    session_id: Arc<str>,
    state: Mutex<State>,
    commands: TaskTracker,
}

#[derive(Default)]
enum State {
    #[default]
    Unopened,
    Opened(Arc<Connection>),
    /// From an earlier turn, whose settings the node still has.
    Kept(Arc<Connection>),
    Unusable(TurnError),
}

pub enum Unreachable {
    /// It has not worked in this turn, which takes the user to mend.
    Unusable(TurnError),
    /// It was lost, and may yet come back.
    Lost(TurnError),
}

impl Link {
    pub(crate) fn new(session_id: Arc<str>) -> Self {
        Self { session_id, state: Mutex::default(), commands: TaskTracker::new() }
    }

    pub(crate) async fn end_turn(&self) {
        match self.open().await.filter(|connection| connection.has_processes()) {
            Some(connection) => *self.state.lock().await = State::Kept(connection),
            None => self.close().await,
        }
    }

    /// Returns when the node has ended its commands, or has been given up on.
    pub(crate) async fn close(&self) {
        *self.state.lock().await = State::Unopened;
        self.commands.close();
        self.commands.wait().await;
    }

    pub(crate) async fn processes(&self) -> Vec<ProcessInfo> {
        let Some(connection) = self.open().await else { return Vec::new() };
        connection.processes().await
    }

    pub(crate) async fn kill(&self, process_id: &str) -> bool {
        let Some(connection) = self.open().await else { return false };
        connection.kill(process_id).await
    }

    pub(crate) async fn connection(
        &self,
        settings: &WorkspaceSettings,
        remote: &Remote,
        ids: &CallIds,
        author: &Author,
        overseer: &Arc<Overseer>,
    ) -> Result<Arc<Connection>, Unreachable> {
        let opener = Opener { settings, remote, ids, author, session_id: &self.session_id };
        let mut state = self.state.lock().await;
        let opened = match &*state {
            State::Opened(connection) if connection.is_open() => return Ok(connection.clone()),
            State::Unusable(error) => return Err(Unreachable::Unusable(error.clone())),
            State::Kept(connection) if connection.leads_to(remote) => {
                connection.open(&opener).await.map(|()| connection.clone())
            }
            _ => Connection::start(&opener, overseer, &self.commands).await.map(Arc::new),
        };
        match opened {
            Ok(connection) => {
                *state = State::Opened(connection.clone());
                Ok(connection)
            }
            Err(error) if matches!(*state, State::Opened(_) | State::Kept(_)) => {
                Err(Unreachable::Lost(error))
            }
            Err(error) => {
                *state = State::Unusable(error.clone());
                Err(Unreachable::Unusable(error))
            }
        }
    }

    pub(crate) async fn open(&self) -> Option<Arc<Connection>> {
        match &*self.state.lock().await {
            State::Opened(connection) | State::Kept(connection) if connection.is_open() => {
                Some(connection.clone())
            }
            _ => None,
        }
    }
}
