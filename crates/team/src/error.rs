use std::{error::Error, io, iter, path::PathBuf};

use tokio_postgres::error::SqlState;
use turnhouse_gate::{Refusal, audit::SigningError};

/// No message has the database's password.
#[derive(Debug, thiserror::Error)]
pub enum TeamError {
    #[error("this machine is in no team; set database_url under [team] in config.toml")]
    NoTeam,
    #[error("database_url needs the variable {0}, which is not set")]
    Unset(String),
    #[error("database_url is invalid ({0}); write it as postgres://USER:PASSWORD@HOST/DATABASE")]
    Url(String),
    #[error("cannot use {}, the sslrootcert of database_url: {why}", path.display())]
    Roots { path: PathBuf, why: String },
    #[error("cannot reach the team's database at {place}: {why}")]
    Unreachable { place: String, why: String },
    #[error(
        "the team's database at {place} cannot be verified: {why}; give it a certificate for that name, and name \
         any authority of your own with ?sslrootcert=FILE in database_url"
    )]
    Unverified { place: String, why: String },
    #[error("the team's database {0}; have its administrator run `turnhouse team init`")]
    NeedsInit(&'static str),
    #[error(
        "the team's database has a schema from a later version of Turnhouse; upgrade this machine"
    )]
    Newer,
    #[error(
        "this role may not do that ({0}); a machine needs a role from `turnhouse team init --machine NAME`, and \
         `team init`, `team policy FILE` and `team retire` need the administrator's, with --url"
    )]
    Denied(String),
    /// One of the schema's functions says why.
    #[error("{0}")]
    Refused(String),
    #[error("the team's database answered with an error: {0}")]
    Database(String),
    #[error("the team's database holds something that cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Gate(#[from] Refusal),
    #[error(transparent)]
    Signing(#[from] SigningError),
    #[error("cannot use this machine's files for the team: {0}")]
    Io(#[from] io::Error),
}

impl TeamError {
    /// Whether trying again may help.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }

    pub(crate) fn of(error: &tokio_postgres::Error, place: &str) -> Self {
        let place = place.to_owned();
        let Some(answer) = error.as_db_error() else {
            let causes = iter::successors(Some(error as &dyn Error), |it| (*it).source());
            let why = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
            // The library has no other way to tell.
            let is_of_tls = why.contains("certificate") || why.contains("does not support TLS");
            return if is_of_tls {
                Self::Unverified { place, why }
            } else {
                Self::Unreachable { place, why }
            };
        };
        let why = answer.message().to_owned();
        match answer.code() {
            &SqlState::RAISE_EXCEPTION => Self::Refused(why),
            &SqlState::INSUFFICIENT_PRIVILEGE => Self::Denied(why),
            &SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME => {
                Self::NeedsInit("is not set up")
            }
            // Connections, deadlocks, resources, and a server that is starting or stopping.
            code if ["08", "40", "53", "57"].contains(&&code.code()[..2]) => {
                Self::Unreachable { place, why }
            }
            _ => Self::Database(why),
        }
    }
}
