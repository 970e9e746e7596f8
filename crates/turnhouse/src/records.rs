//! The store and the gate, for a command that uses them with or without a daemon.

use turnhouse_daemon::{Records, RecordsError};
use turnhouse_gate::audit::Role;
use turnhouse_home::Home;

use crate::bundled;

pub(crate) fn open(home: &Home) -> Result<Records, RecordsError> {
    Records::open(home, bundled::NAMES, Role::Command)
}
