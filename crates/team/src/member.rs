use turnhouse_gate::audit;
use turnhouse_home::Home;

use crate::{database::Database, error::TeamError};

/// This machine, as the database knows it: by its role, and the key that signs its audit log.
#[derive(Clone)]
pub struct Member {
    pub database: Database,
    /// The first argument of each of the schema's functions.
    pub id: i32,
    pub name: String,
}

impl Member {
    /// Adds the machine to the team, unless it is there.
    pub async fn join(home: &Home, database: Database) -> Result<Self, TeamError> {
        let key = audit::signer_or_create(home)?.origin();
        let host = whoami::hostname().unwrap_or("machine".into());
        let sql = "SELECT turnhouse.enrol($1, $2, $3)::text";
        let (id, name) =
            database.fetch_one(sql, &[&key, &host, &env!("CARGO_PKG_VERSION")]).await?;
        Ok(Self { database, id, name })
    }
}
